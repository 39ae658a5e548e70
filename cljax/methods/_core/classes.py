"""How a learner comes to know of classes: from a task that begins, or from batches as they come."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax._devices import gather_examples, sum_over_devices
from cljax._errors import InputError
from cljax.data import Batch, Task


class Classes(NamedTuple):
    """Which outputs belong to which task, as far as the tasks have begun.

    Attributes:
      table: [task, output]: True where the output is one of that task's.
      task_given: Whether prediction may use the task's index, as in Task-IL.
    """

    table: jax.Array
    task_given: jax.Array

    @property
    def seen(self) -> jax.Array:
        """[output]: whether it belongs to any task so far."""
        return self.table.any(0)

    def of(self, task: jax.Array) -> jax.Array:
        """The outputs among which to predict: the task's own in Task-IL, else all those seen."""
        own = self.table[task]
        return jnp.where(self.task_given, own, jnp.broadcast_to(self.seen, own.shape))


def visible_task_ids(classes: Classes, task: jax.Array) -> jax.Array:
    """Gives the tasks' indices as a model may see them: zeros outside Task-IL."""
    return jnp.where(classes.task_given, task, 0)


def with_classes_of(task: Task, classes: Classes, axis_name: str | None) -> Classes:
    """Adds a task's classes. In a problem without classes, a task has all the outputs."""
    table = jnp.asarray(classes.table)
    _check_capacity("task", task.owners, len(table))
    if task.problem.has_classes:
        _check_capacity("class", task.labels, table.shape[1])
    columns, outputs = (table.shape[1], task.labels) if task.problem.has_classes else (1, 0)
    counts = jnp.zeros((len(table), columns), jnp.int32).at[task.owners, outputs].add(task.mask)
    return classes._replace(table=table | (sum_over_devices(counts, axis_name) > 0))


def with_classes_in(batch: Batch, classes: Classes, axis_name: str | None) -> Classes:
    """Adds each class that no task has brought to its example's task, outside Task-IL."""
    if batch.labels.ndim > 1 or not jnp.issubdtype(batch.labels.dtype, jnp.integer):
        return classes
    new = batch.mask & (batch.labels >= 0) & ~classes.task_given & ~classes.seen[batch.labels]
    task, labels, new = gather_examples((batch.task, batch.labels, new), axis_name)
    return classes._replace(table=classes.table.at[task, labels].max(new))


def _check_capacity(what: str, values: jax.Array, limit: int) -> None:
    """Traced values cannot be checked. There, a label beyond the capacity makes the loss NaN."""
    if isinstance(values, jax.core.Tracer):
        return
    if len(outside := np.setdiff1d(values, np.arange(limit))):
        raise InputError(
            f"There is no {what} {outside[0]}: the state was made for 0 to {limit - 1}."
        )
