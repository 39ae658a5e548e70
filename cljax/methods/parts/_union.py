"""Training on the union of a task and a memory, from a batch of each."""

from typing import Any

import jax

from cljax.data import Batch, Task
from cljax.methods._core import Context, Step
from cljax.methods.parts._balanced_buffer import BalancedBuffer
from cljax.methods.parts._replaying import sample_or_current_batch
from cljax.methods.parts._reservoir import as_reservoir


def sample_exemplars(memory: BalancedBuffer, step: Step, size: int | None) -> Batch:
    """Draws from a memory, as `sample_or_current_batch` does from a reservoir."""
    return sample_or_current_batch(as_reservoir(memory.examples), step, size)


def memory_share(
    memory: BalancedBuffer, task: Task, context: Context, without: Any = 0
) -> jax.Array:
    """Gives the memory's share of its union with a task, less `without` of the task's examples."""
    stored = memory.examples.mask.sum()
    return stored / (stored + context.sum(task.size) - without)


def union_mean(
    step: Step, share: jax.Array, new: jax.Array, old: jax.Array, mask: Any
) -> jax.Array:
    """Estimates the mean over the union, from the values of the new and the replayed examples."""
    return (1 - share) * step.mean(new, mask) + share * step.mean(old, step.sampled.mask)
