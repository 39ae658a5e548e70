"""Memory aware synapses (Aljundi et al., 2018, arXiv:1711.09601)."""

import jax

from cljax import checks, curvature
from cljax.data import Task
from cljax.methods import Context, Entry, Mechanism, conditions
from cljax.methods.parts import Anchor, lean_logits
from cljax.typing import Params, Scalar


def mas(strength: Scalar = 1.0) -> Mechanism:
    """Holds weights near their old values with strength · Σ_i Ω_i (θ_i − θ*_i)². It reads no label.

    A task's end adds to Ω the mean over its examples of `|∂‖f(x)‖² / ∂θ|`, where f is the active
    logits. The absolute value is of each example's gradient, and not of a batch's. For a sequence,
    the square is a mean over its real tokens.
    """
    checks.number("strength", strength)

    def end_task(state: Anchor, task: Task, context: Context) -> Anchor:
        def square(params: Params, places: jax.Array) -> jax.Array:
            batch = task.batch(places)
            logits = lean_logits(context.forward(batch.inputs, batch.task, params))
            rows = context.layout.sum_of_squares(logits, context.active(batch.task))
            return context.layout.per_example(rows, batch.labels).sum()

        new = curvature.mean_absolute_gradient(
            square,
            context.params,
            task.mask,
            context.axis_name,
            weights=task.weights,
            most_examples=context.layout.examples_at_once(task.capacity),
        )
        return state.move(context.params, new)

    return Mechanism(
        "mas",
        init=lambda spec, context: Anchor.empty(context),
        penalty=lambda state, params: strength * state.distance(params),
        end_task=end_task,
    )


ENTRIES = [
    Entry(
        "mas",
        "memory aware synapses",
        mas,
        hyperparameter="strength",
        applies=conditions.regulariser(mas, "strength"),
        small={"strength": 0.05},
    )
]
