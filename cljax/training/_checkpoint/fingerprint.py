"""Hashes that tell one run's data, weights and method from another's."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax.data import Batch, Spec, Task
from cljax.data._dataset import pieces
from cljax.data._lazy import LazyImages
from cljax.data._problem import zero_labels
from cljax.methods import Method
from cljax.training._frozen import join_frozen, split_frozen, state_shapes
from cljax.training._monitor import Monitor
from cljax.training._options import Options
from cljax.typing import PyTree


def digest(*trees: PyTree) -> str:
    hashed = hashlib.sha256()
    for leaf in jax.tree.leaves(trees):
        rows: Any = leaf if isinstance(leaf, LazyImages) else np.atleast_1d(leaf)
        for piece in pieces(rows) if rows.size else ():
            hashed.update(piece.tobytes())
    return hashed.hexdigest()


def traced_method(method: Method, spec: Spec) -> str:
    """Hashes a method's program, which holds every number that it closes over, such as its rate.

    Frozen weights are left out. Another version of JAX or cljax may give another hash.
    """

    def calls(key: jax.Array, frozen: PyTree) -> Any:
        task, batch = _two_examples(spec)
        state = join_frozen(split_frozen(method.init(key, spec))[0], frozen)
        state = method.begin_task(state, task, key)
        state = method.end_task(method.step(state, batch, key)[0], task, key)
        return split_frozen(state)[0], method.predict(state, batch.inputs, batch.task)

    return _traced(calls, jax.random.key(0), state_shapes(method, spec)[1])


def traced_measures(method: Method, spec: Spec, options: Options) -> str:
    """Hashes what measures a run: its problem's score, a monitor's functions and `diagnose`."""
    monitor, diagnose = options.monitor or Monitor(), options.diagnose

    def calls(state: Any) -> Any:
        task, batch = _two_examples(spec)
        logits = method.predict(state, batch.inputs, batch.task)
        found = {name: metric(logits, batch) for name, metric in monitor.metrics.items()}
        recorded = monitor.record and monitor.record(state)
        diagnosis = diagnose and diagnose(state, task)
        return spec.problem.score(logits, batch, task), found, recorded, diagnosis

    return _traced(calls, jax.eval_shape(method.init, jax.random.key(0), spec))


def _two_examples(spec: Spec) -> tuple[Task, Batch]:
    labels = zero_labels(spec.problem, 2, spec.num_classes)
    task = Task.from_arrays(spec.zeros(2), labels, problem=spec.problem)
    return task, task.batch(jnp.arange(2))


def _traced(function: Callable[..., Any], *arguments: Any) -> str:
    return hashlib.sha256(jax.jit(function).lower(*arguments).as_text().encode()).hexdigest()
