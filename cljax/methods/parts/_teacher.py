"""The model as it was, to distil from."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from cljax.data import Batch
from cljax.methods._core import Classes, Context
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
        """Computes its output in evaluation mode."""
        return context.forward(batch.inputs, batch.task, self.params, self.model_state)

    def other_heads(self, context: Context) -> jax.Array:
        """Marks the tasks that it knows, less the one being learnt if that has its own head."""
        old = self.classes
        return old.table.any(1) & ~(old.task_given & (jnp.arange(len(old.table)) == context.task))

    def over_heads(self, values: jax.Array, context: Context, how: str = "mean") -> jax.Array:
        """Takes the "mean" or the "sum" of one value a task, over `other_heads`."""
        heads = self.other_heads(context)
        return jnp.sum(values, where=heads) / (1 if how == "sum" else jnp.maximum(heads.sum(), 1))
