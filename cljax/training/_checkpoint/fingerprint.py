"""Hashes that tell one run's data, weights and method from another's."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax._constants import call_without_copying, hoist_constants
from cljax._types import PyTree
from cljax.data import Batch, Spec, Task
from cljax.data._dataset import pieces
from cljax.data._lazy import LazyImages
from cljax.data._problem import zero_labels
from cljax.methods import Method
from cljax.methods._core.frozen import join_frozen, split_frozen
from cljax.training._monitor import Monitor
from cljax.training._stage import Diagnose


def digest(*trees: PyTree) -> str:
    hashed = hashlib.sha256()
    for leaf in jax.tree.leaves(trees):
        rows: Any = leaf if isinstance(leaf, LazyImages) else np.atleast_1d(leaf)
        for piece in pieces(rows) if rows.size else ():
            hashed.update(piece.tobytes())
    return hashed.hexdigest()


def traced_method(method: Method, spec: Spec) -> str:
    """The hash of its program, which holds every number that it closes over, such as its rate.

    Frozen weights are left out. Another version of JAX or cljax may give another hash.
    """

    def calls(key: jax.Array, frozen: PyTree) -> Any:
        task, batch = _two_examples(spec)
        state = join_frozen(split_frozen(method.init(key, spec))[0], frozen)
        state = method.begin_task(state, task, key)
        state = method.end_task(method.step(state, batch, key)[0], task, key)
        return split_frozen(state)[0], method.predict(state, batch.inputs, batch.task)

    key = jax.random.key(0)
    frozen = split_frozen(jax.eval_shape(method.init, key, spec))[1]
    return _traced(calls, key, frozen)


def traced_measures(
    method: Method, spec: Spec, monitor: Monitor | None, diagnose: Diagnose | None
) -> str:
    """The same for what measures a run: its problem's score, a monitor's functions, `diagnose`."""
    monitor = monitor or Monitor()

    def calls(state: Any) -> Any:
        task, batch = _two_examples(spec)
        logits = method.predict(state, batch.inputs, batch.task)
        found = {name: metric(logits, batch) for name, metric in monitor.metrics.items()}
        recorded = monitor.record and monitor.record(state)
        diagnosis = diagnose and diagnose(state, task)
        return spec.problem.score(logits, batch, task), found, recorded, diagnosis

    return _traced(calls, jax.eval_shape(method.init, jax.random.key(0), spec))


def frozen_weights(method: Method, spec: Spec, place: Any = lambda arrays: arrays) -> PyTree:
    """Those that `method.init` gives, without making the rest of a state."""
    init, arrays = hoist_constants(lambda: split_frozen(method.init(jax.random.key(0), spec))[1])
    return call_without_copying(init, jax.tree.map(jnp.asarray, place(arrays)))


def _two_examples(spec: Spec) -> tuple[Task, Batch]:
    labels = zero_labels(spec.problem, 2, spec.num_classes)
    task = Task.from_arrays(spec.zeros(2), labels, problem=spec.problem)
    return task, task.batch(jnp.arange(2))


def _traced(function: Callable[..., Any], *arguments: Any) -> str:
    return hashlib.sha256(jax.jit(function).lower(*arguments).as_text().encode()).hexdigest()
