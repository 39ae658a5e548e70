"""Learning without forgetting (Li & Hoiem, 2017, arXiv:1606.09282)."""

import jax
import jax.numpy as jnp

from cljax import checks
from cljax.data import Spec, Task
from cljax.methods import Context, Entry, Mechanism, Step, conditions
from cljax.methods.parts import Teacher, lean_logits, tasks_in, when
from cljax.typing import Scalar


def lwf(
    strength: Scalar = 1.0, temperature: Scalar = 2.0, *, over_tasks: str = "mean"
) -> Mechanism:
    """Holds old outputs still on the new task's inputs, by strength · T² · KL(teacher ‖ student).

    The teacher is the model at the last task's end, in evaluation mode. The softmaxes are over the
    classes it had seen. In Task-IL there is one for each other task's head. `over_tasks` takes the
    "mean" or the "sum" of the old tasks' terms. A sequence's term is a mean over real tokens.
    """
    checks.choice("over_tasks", over_tasks, ("mean", "sum"))
    checks.number("strength", strength)
    checks.number("temperature", temperature, positive=True)

    def init(spec: Spec, context: Context) -> Teacher:
        return _knowing(context, jnp.zeros(spec.num_tasks, bool))

    def loss(teacher: Teacher, step: Step) -> jax.Array:
        batch, old = step.batch, teacher.classes
        logits, targets = lean_logits(step.output), lean_logits(teacher.forward(batch, step))

        def divergence(task: jax.Array) -> jax.Array:
            rows = step.layout.distillation(logits, targets, old.of(task), temperature)
            return step.mean(step.per_example(rows, batch), batch.mask)

        # Only tasks with heads of their own have different terms. Otherwise it is taken once.
        tasks = jnp.arange(len(old.table))
        values = jnp.broadcast_to(divergence(tasks[0]), tasks.shape)
        if step.problem is None or step.problem.has_classes:
            values = when(old.task_given, lambda: jax.vmap(divergence)(tasks), values, masked=True)
        return strength * teacher.over_heads(values, step, over_tasks)

    def end_task(teacher: Teacher, task: Task, context: Context) -> Teacher:
        return _knowing(context, teacher.classes.table.any(1) | tasks_in(task, context))

    return Mechanism(
        "lwf", init=init, loss=loss, end_task=end_task, needs_classes=True, takes_sequences=True
    )


def _knowing(context: Context, tasks: jax.Array) -> Teacher:
    """The teacher of these tasks alone. With no classes, a learner knows all from the start."""
    table = context.classes.table & tasks[:, None]
    return Teacher.of(context)._replace(classes=context.classes._replace(table=table))


ENTRIES = [
    Entry(
        "lwf",
        "learning without forgetting",
        lwf,
        hyperparameter="temperature",
        applies=conditions.regulariser(lwf, "strength"),
    )
]
