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


def lwf(strength: Scalar = 1.0, temperature: Scalar = 2.0) -> Mechanism:
    """Adds strength · T² · KL(teacher ‖ student) on the new task's inputs.

    The teacher is the model at the last task's end, in evaluation mode. The softmaxes are over the
    classes it had seen. In Task-IL there is one for each other task's head, and they are averaged.
    """
    _checks.number("strength", strength)
    _checks.number("temperature", temperature, positive=True)

    def init(spec: Spec, context: Context) -> Teacher:
        return Teacher(context.params, context.model_state, context.classes)

    def loss(teacher: Teacher, step: Step) -> jax.Array:
        batch, old = step.batch, teacher.classes
        targets = step.forward(batch.inputs, batch.task, teacher.params, teacher.model_state).logits

        def divergence(task: jax.Array) -> jax.Array:
            values = losses.distillation(step.output.logits, targets, old.of(task), temperature)
            return step.mean(values, batch.mask)

        tasks = jnp.arange(len(old.table))
        heads = old.table.any(1) & ~(old.task_given & (tasks == step.task))
        total = jnp.sum(jax.vmap(divergence)(tasks), where=heads)
        return strength * total / jnp.maximum(heads.sum(), 1)

    def end_task(teacher: Teacher, task: Task, context: Context) -> tuple[Teacher, Params]:
        return Teacher(context.params, context.model_state, context.classes), context.params

    return Mechanism("lwf", init=init, loss=loss, end_task=end_task)
