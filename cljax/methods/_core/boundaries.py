"""Task boundaries: who needs them, and how a learner does without.

A state's `task` is −1 while it gets batches and nothing else. Its classes then come from those.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from cljax._batching import any_under_vmap
from cljax.data import Batch, Spec, Task
from cljax.methods._core.classes import with_classes_in
from cljax.methods._core.interface import Mechanism, Method, State

_NO_TASK = -1


def why_boundaries(mechanisms: Sequence[Mechanism], active_classes: str = "seen") -> str | None:
    """Says in a sentence what needs task boundaries, if anything does."""
    if active_classes == "task":
        return "active_classes=task needs task boundaries."
    for mechanism in mechanisms:
        needs = mechanism.needs_boundaries
        if needs or (needs is None and (mechanism.begin_task or mechanism.end_task)):
            why = needs if isinstance(needs, str) else "it acts where a task begins or ends"
            return f"{mechanism.name} needs task boundaries: {why}."
    return None


def without_boundaries(method: Method) -> Method:
    """Wraps a method so that it learns nothing of tasks. Its `init` refuses one that needs them."""

    def init(key: jax.Array, spec: Spec) -> Any:
        return method.init(key, dataclasses.replace(spec, boundaries=False))

    def begin_task(state: Any, task: Task, key: jax.Array) -> Any:
        """A given state may come from a run that had boundaries."""
        return state._replace(task=jnp.int32(_NO_TASK)) if isinstance(state, State) else state

    return method._replace(init=init, begin_task=begin_task, end_task=lambda state, *_: state)


def current_task(state: State) -> jax.Array:
    """Gives the task that hooks see: 0 where there is none."""
    return jnp.maximum(state.task, 0)


def with_classes_unless_begun(state: State, batch: Batch, axis_name: str | None) -> State:
    """Adds a batch's classes to the state's, unless a task has begun and brought its own."""
    # Classes come from a seed's own batches, but the task must stay the same for all seeds.
    task = jnp.where(any_under_vmap(state.classes.seen.any()), state.task, _NO_TASK)
    batch = batch._replace(mask=batch.mask & (task == _NO_TASK))
    return state._replace(task=task, classes=with_classes_in(batch, state.classes, axis_name))
