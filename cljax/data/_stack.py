"""Several streams in one form, so that one compiled program takes any of them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax._arrays import is_traced
from cljax._errors import InputError
from cljax.data._stream import SPLITS, Stream, Tasks


class StreamStack(NamedTuple):
    """Streams of one shape, in which what they share is kept once. One alone is a stack too."""

    first: Stream
    differing: list[jax.Array | None]  # a stream's leaves by member, or None if all are the first's
    names: jax.Array | None = None  # [member, output, 2]: hashed, if the members' classes differ

    @classmethod
    def of(cls, streams: Stream | Sequence[Stream]) -> "StreamStack":
        return cls(streams, []) if isinstance(streams, Stream) else cls.of_several(streams)

    @classmethod
    def of_several(cls, streams: Sequence[Stream]) -> "StreamStack":
        members = _aligned(streams)
        differing = _by_leaf(_stacked_if_different, *map(jax.tree.leaves, members))
        names = (own._hashed_names(own.num_classes) for own in streams)
        return cls(members[0], differing, _stacked_if_different(*names))

    def member(self, index: jax.Array) -> Stream:
        if not self.differing:
            return self.first
        shared, structure = jax.tree.flatten(self.first)
        pairs = zip(shared, self.differing, strict=True)
        leaves = [x if own is None else own[index] for x, own in pairs]
        stream = jax.tree.unflatten(structure, leaves)
        return stream if self.names is None else stream.replace(_member_names=self.names[index])


def stack(streams: Sequence[Stream]) -> Stream:
    """Joins streams along a leading axis, for `vmap`. Each member trains as it would alone.

    The streams may differ in their class order, their examples and the sizes of their tasks. They
    must have the same scenario, outputs and schedule. In the stack, `sizes` are the largest, and
    `classes` holds None where they differ. Every member brings its own copy of the data: for many
    streams over one set of examples, map `sample` over keys.

    >>> from cljax import data
    >>> digits = data.load("digits")
    >>> streams = stack([data.split(digits, class_order="shuffled", seed=s) for s in range(3)])
    >>> jax.vmap(lambda stream: stream.test[0].size)(streams).shape
    (3,)
    """
    first, differing, names = StreamStack.of_several(streams)

    def by_member(shared: jax.Array, own: jax.Array | None) -> jax.Array:
        return jnp.broadcast_to(shared, (len(streams), *shared.shape)) if own is None else own

    leaves, structure = jax.tree.flatten(first)
    stacked = jax.tree.unflatten(structure, _by_leaf(by_member, leaves, differing))
    return stacked.replace(_member_names=names)


def _by_leaf(fn: Callable[..., Any], *leaves: list[Any]) -> list[Any]:
    """Maps `fn` once over each distinct array, since training and validation share their inputs."""
    rows = list(zip(*leaves, strict=True))
    distinct = {tuple(map(id, row)): row for row in rows}
    found = {ids: fn(*row) for ids, row in distinct.items()}
    return [found[tuple(map(id, row))] for row in rows]


def _stacked_if_different(first: jax.Array, *others: jax.Array) -> jax.Array | None:
    known = not is_traced((first, others))
    same = all(x is first or (known and np.array_equal(x, first)) for x in others)
    return None if same else jnp.stack([first, *others])


def _aligned(streams: Sequence[Stream]) -> list[Stream]:
    """Pads streams to one structure and the same shapes."""
    listed = isinstance(streams, Sequence) and len(streams) > 0
    if not listed or not all(isinstance(stream, Stream) for stream in streams):
        raise InputError(f"Expected a list of streams, got {type(streams).__name__}.")
    first, expected = streams[0], _shared(streams[0])
    for number, stream in enumerate(streams):
        if stream.train.is_stacked or stream.train._member is not None:
            raise InputError(f"Stream {number} is from a stack already. Stack all of them at once.")
        if stream.anchored is not None:
            raise InputError(f"Stream {number} has anchored tasks, so all seeds must share it.")
        for name, own in _shared(stream).items():
            if own != expected[name]:
                raise InputError(
                    f"The streams must have the same {name}, but the first has {expected[name]} "
                    f"and stream {number} has {own}."
                )
    splits: dict[str, Any] = {
        name: _aligned_tasks([getattr(stream, name) for stream in streams])
        for name in SPLITS
        if getattr(first, name) is not None
    }
    classes = tuple(
        tuple(labels[0] if len(set(labels)) == 1 else None for labels in zip(*tasks, strict=True))
        for tasks in zip(*(stream.classes for stream in streams), strict=True)
    )
    members = [
        dataclasses.replace(stream, classes=classes, **{k: own[i] for k, own in splits.items()})
        for i, stream in enumerate(streams)
    ]
    forms = [(jax.tree.structure(m), [x.shape for x in jax.tree.leaves(m)]) for m in members]
    if other := next((i for i, form in enumerate(forms) if form != forms[0]), 0):
        raise InputError(
            f"Stream {other} stores its examples in another way than the first. Make all with one "
            "function and one kind of normalisation, and on the host from one data set."
        )
    return members


def _shared(stream: Stream) -> dict[str, Any]:
    """What all members must agree on, by its name in a message."""
    return {
        "scenario": stream.scenario,
        "outputs": stream.outputs,
        "schedule": stream.schedule,
        "validation split": "none" if stream.validation is None else "one",
        "spec": dataclasses.replace(stream.spec, names=()),
    }


def _aligned_tasks(every: list[Tasks]) -> list[Tasks]:
    sizes = tuple(tasks.sizes for tasks in every)
    largest = tuple(map(max, zip(*sizes, strict=True)))
    sources, first = [tasks._source for tasks in every], every[0]._source
    stored = [jax.tree.leaves(source.inputs) for source in sources]
    rows = max((len(x) for leaves in stored for x in leaves), default=0)

    def member(number: int, tasks: Tasks) -> Tasks:
        columns = tasks._labels, tasks._owners, tasks._rows
        labels, owners, places = (_padded(x, max(largest), axis=1) for x in columns)
        source = tasks._source
        pad = functools.partial(_padded, size=rows, axis=0)
        inputs, targets, weights = jax.tree.map(
            pad, (source.inputs, source.targets, source.weights)
        )
        if source.host is not None and source.host is first.host:
            inputs = first.inputs
        source = dataclasses.replace(source, inputs=inputs, targets=targets, weights=weights)
        uneven = () if len(set(sizes)) == 1 else (sizes, jnp.asarray(np.int32(number)))
        return Tasks(tasks._index, labels, owners, places, source, largest, *uneven)

    return [member(*pair) for pair in enumerate(every)]


def _padded(x: jax.Array, size: int, axis: int) -> jax.Array:
    widths = [(0, size - length if i == axis else 0) for i, length in enumerate(x.shape)]
    return x if x.shape[axis] == size else jnp.pad(x, widths, "edge")
