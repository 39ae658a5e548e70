"""The model as it was, to distil from."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from cljax._arrays import length
from cljax._constants import hoist_constants
from cljax._example_table import fingerprints, looked_up
from cljax.data import Batch
from cljax.methods._core.classes import Classes
from cljax.methods._core.context import Context
from cljax.models import Output
from cljax.typing import Params, PyTree


class Teacher(NamedTuple):
    """A copy of what the learner trains. Frozen weights are shared with it, not copied.

    Attributes:
      params: The learner's parameters when the copy was made.
      model_state: Its model's state then.
      classes: Those that it knew. There are none in `init`, so the first task needs no `if`.
    """

    params: Params
    model_state: PyTree
    classes: Classes

    @classmethod
    def of(cls, context: Context) -> "Teacher":
        """The learner as it stands. Call it in `init`, and again in `end_task`."""
        return cls(context.params, context.model_state, context.classes)

    def forward(self, batch: Batch, context: Context) -> Output:
        """Computes its output in evaluation mode.

        For a stage's own examples, `train` and `run` do that once, and not in each epoch.
        """

        def compute() -> Output:
            return context.forward(batch.inputs, batch.task, self.params, self.model_state)

        network, tables = context._teacher_tables
        table = next((x for own, x in tables if own is self and network is context.model), None)
        if table is None:
            return compute()
        opened, operands = hoist_constants(compute)
        program, shapes = jax.make_jaxpr(opened, return_shape=True)(operands)
        if not table.holds(shapes):
            return opened(operands)
        return looked_up(table, fingerprints_of(batch), program, operands)

    def other_heads(self, context: Context) -> jax.Array:
        """Marks the tasks that it knows, less the one being learnt if that has its own head."""
        old = self.classes
        return old.table.any(1) & ~(old.task_given & (jnp.arange(len(old.table)) == context.task))

    def over_heads(self, values: jax.Array, context: Context, how: str = "mean") -> jax.Array:
        """Takes the "mean" or the "sum" of one value a task, over `other_heads`."""
        heads = self.other_heads(context)
        return jnp.sum(values, where=heads) / (1 if how == "sum" else jnp.maximum(heads.sum(), 1))


def teachers_in(states: PyTree) -> list[Teacher]:
    """Finds those in the mechanisms' states."""
    leaves = jax.tree.leaves(states, is_leaf=lambda x: isinstance(x, Teacher))
    return [x for x in leaves if isinstance(x, Teacher)]


def fingerprints_of(batch: Batch) -> jax.Array:
    """Of what a teacher's output follows from, while the teacher stays the same."""
    task = jnp.broadcast_to(jnp.asarray(batch.task, jnp.int32), (length(batch.inputs),))
    return fingerprints((batch.inputs, task))
