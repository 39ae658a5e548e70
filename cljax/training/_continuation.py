"""Fits a stream to a state that has learnt other streams, and gives that state more room."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax._arrays import is_traced
from cljax._errors import InputError
from cljax.data import Spec, Stream, Tasks
from cljax.data._stream import SPLITS
from cljax.methods import Method, State, grow, outputs_of
from cljax.methods._core.made_from import learner_of
from cljax.methods._core.names import contradicts, has_names, is_named


def with_same_room(
    method: Method, stream: Stream, state: Any, keys: jax.Array
) -> tuple[Stream, Any]:
    """Gives an `aligned` stream and the state, both with the method's capacity.

    `keys` are the runs', with a leading axis if the state has one.
    """
    if not isinstance(state, State):
        return stream, state
    spec, room = stream.spec, state.classes.table.shape[-2:]
    if (spec.num_tasks, spec.num_classes) == room:
        return stream, state
    classes = max(spec.num_classes, room[1])
    if (outputs := count_outputs(method, spec) or classes) < classes:
        raise InputError(
            f"The state's classes and the stream's need {classes} outputs, and the model has "
            f"{outputs}. Make the method on a larger model, and the state will grow to it."
        )
    stream = stream.with_room(num_tasks=max(spec.num_tasks, room[0]), num_classes=outputs)
    if ((spec := stream.spec).num_tasks, spec.num_classes) == room:
        return stream, state

    def grown(state: State, key: jax.Array) -> State:
        return grow(method, state, spec, jax.random.fold_in(key, 0))

    bare = state._replace(frozen=None)
    bare = jax.vmap(grown)(bare, keys) if keys.ndim else grown(bare, keys)
    return stream, bare._replace(frozen=state.frozen)


def aligned(stream: Stream, state: Any, seed: int | None = None) -> Stream:
    """Gives each class the output that the state has for its name, or else a free one.

    A task whose number the state has for other classes gets another too, or it would replace that
    task's stored examples. Under a trace nothing is known, and `is_misaligned` must be asked.
    `seed` is a place along the state's axis of seeds, if it has one.
    """
    if not _may_differ(stream, state) or _is_unread(stream, state):
        return stream
    with jax.ensure_compile_time_eval():
        names, classes = jax.device_get((state.names, state.classes))
        if seed is not None:
            names, classes = jax.tree.map(lambda x: x[seed], (names, classes))
        known = outputs_of(state._replace(names=names, classes=classes), stream._names)
        taken = _of_any_seed(is_named(state), 1)
    if not taken.any():
        return stream
    table = _of_any_seed(state.classes.table, 2)
    known = [None if name is None else own for name, own in zip(stream._names, known, strict=True)]
    places = _numbered(known, taken, table.any(0))
    outputs = tuple(tuple(places[output] for output in own) for own in stream.outputs)
    tasks = list(range(len(outputs))) if stream.scenario == "domain" else _tasks(outputs, table)
    if outputs == stream.outputs and tasks == list(range(len(tasks))):
        return stream

    def renumbered(own: Tasks) -> Tasks:
        by_output, by_task = jnp.asarray(places, jnp.int32), jnp.asarray(tasks, jnp.int32)
        numbers: Any = {"_index": by_task[own._index], "_owners": by_task[own._owners]}
        return dataclasses.replace(own, _labels=by_output[own._labels], **numbers)

    splits: Any = {k: renumbered(x) for k in (*SPLITS, "anchored") if (x := getattr(stream, k))}
    room = max(stream._room[0], max(tasks) + 1), stream._room[1]
    return dataclasses.replace(stream, outputs=outputs, _room=room, _numbers=tuple(tasks), **splits)


def is_misaligned(stream: Stream, state: Any) -> Any:
    """Whether an `aligned` stream still contradicts the state, since one was traced."""
    unread = _may_differ(stream, state) and _is_unread(stream, state)
    return contradicts(state, stream._hashed_names(len(state.names))) if unread else False


def count_outputs(method: Method, spec: Spec) -> int | None:
    """Counts those of a learner's own model, if that has a head."""
    if (learner := learner_of(method)) is None:
        return None

    def logits(key: jax.Array) -> jax.Array:
        model, task = learner.model, jnp.zeros(1, jnp.int32)
        return model.apply(*model.init(key, spec), spec.zeros(1), task, None)[0].logits

    replaces_head = any(m.model for m in learner.mechanisms) and not learner.model.layers
    return None if replaces_head else jax.eval_shape(logits, jax.random.key(0)).shape[-1]


def _may_differ(stream: Stream, state: Any) -> bool:
    return has_names(state) and (any(stream._names) or stream._member_names is not None)


def _is_unread(stream: Stream, state: State) -> bool:
    return stream._member_names is not None or is_traced((state.names, state.classes))


def _of_any_seed(marks: Any, axes: int) -> Any:
    return np.reshape(np.asarray(marks), (-1, *marks.shape[-axes:])).any(0)


def _tasks(outputs: Sequence[Sequence[int]], table: Any) -> list[int]:
    """A task is known by its classes. In a blurry stream the state may have only some of them."""
    rows = [frozenset(np.flatnonzero(row).tolist()) for row in table]
    by_classes = {row: number for number, row in reversed([*enumerate(rows)])}
    known = [
        task if task < len(rows) and rows[task] and rows[task] <= own else by_classes.get(own)
        for task, own in enumerate(map(frozenset, outputs))
    ]
    return _numbered(known, table.any(1), table.any(1))


def _numbered(known: Sequence[int | None], taken: np.ndarray, used: np.ndarray) -> list[int]:
    """What is not `known` keeps its own number, or if that is `taken` gets an unused one."""
    closed = set(np.flatnonzero(taken).tolist())
    numbers = [i if own is None and i not in closed else own for i, own in enumerate(known)]
    given = {*numbers, *np.flatnonzero(used).tolist()}
    free = (number for number in itertools.count() if number not in given)
    return [next(free) if number is None else number for number in numbers]
