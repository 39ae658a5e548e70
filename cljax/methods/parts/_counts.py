"""Which tasks and classes a stage has examples of, on all devices."""

import jax
import jax.numpy as jnp

from cljax.data import Task
from cljax.methods._core import Context


def tasks_in(task: Task, context: Context) -> jax.Array:
    """[task]: whether the stage has an example of it. Joined tasks share a stage."""
    counts = jnp.zeros(len(context.classes.table), jnp.int32).at[task.owners].add(task.mask)
    return context.sum(counts) > 0


def class_counts(task: Task, context: Context) -> jax.Array:
    """[class]: the stage's examples of it."""
    counts = jnp.zeros(len(context.classes.seen), jnp.int32).at[task.labels].add(task.mask)
    return context.sum(counts)
