"""Learning without forgetting (Li & Hoiem, 2017)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from cljax import _checks, losses
from cljax._types import Params, PyTree, Scalar
from cljax.data import Spec, Task
from cljax.methods._context import Classes, Context, Step
from cljax.methods._interface import Mechanism


class Teacher(NamedTuple):
    params: Params
    model_state: PyTree
    classes: Classes  # none at first, so the first task needs no `if`


def teacher_of(context: Context) -> Teacher:
    return Teacher(context.params, context.model_state, context.classes)


def other_heads(teacher: Teacher, context: Context) -> jax.Array:
    """[task]: those that the teacher knows, less the one being learnt if it has its own head."""
    old = teacher.classes
    return old.table.any(1) & ~(old.task_given & (jnp.arange(len(old.table)) == context.task))


def over_heads(values: jax.Array, heads: jax.Array, how: str) -> jax.Array:
    return jnp.sum(values, where=heads) / (1 if how == "sum" else jnp.maximum(heads.sum(), 1))


def lwf(
    strength: Scalar = 1.0, temperature: Scalar = 2.0, *, over_tasks: str = "mean"
) -> Mechanism:
    """Adds strength · T² · KL(teacher ‖ student) on the new task's inputs.

    The teacher is the model at the last task's end, in evaluation mode. The softmaxes are over the
    classes it had seen. In Task-IL there is one for each other task's head. `over_tasks` takes the
    "mean" or the "sum" of the old tasks' terms.
    """
    _checks.choice("over_tasks", over_tasks, ("mean", "sum"))
    _checks.number("strength", strength)
    _checks.number("temperature", temperature, positive=True)

    def init(spec: Spec, context: Context) -> Teacher:
        return teacher_of(context)

    def loss(teacher: Teacher, step: Step) -> jax.Array:
        batch, old = step.batch, teacher.classes
        targets = step.forward(batch.inputs, batch.task, teacher.params, teacher.model_state).logits

        def divergence(task: jax.Array) -> jax.Array:
            values = losses.distillation(step.output.logits, targets, old.of(task), temperature)
            return step.mean(values, batch.mask)

        values = jax.vmap(divergence)(jnp.arange(len(old.table)))
        return strength * over_heads(values, other_heads(teacher, step), over_tasks)

    def end_task(teacher: Teacher, task: Task, context: Context) -> tuple[Teacher, Params]:
        return teacher_of(context), context.params

    return Mechanism("lwf", init=init, loss=loss, end_task=end_task, needs_classes=True)
