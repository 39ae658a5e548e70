"""Synaptic intelligence (Zenke, Poole & Ganguli, 2017, arXiv:1703.04200)."""

import jax
import optax

from cljax import checks
from cljax.data import Spec, Task
from cljax.methods import Context, Entry, Mechanism, Step, conditions
from cljax.methods.parts import warn_of_idle_anchor
from cljax.optim import PathIntegral
from cljax.typing import Params, Scalar


def si(strength: Scalar = 1.0, damping: Scalar = 0.1) -> Mechanism:
    """Holds weights near their old values with strength · Σ_i Ω_i (θ_i − θ*_i)².

    Each step adds −g ⊙ Δθ to ω, where g is the gradient of the task's own loss, with no penalty.
    A task's end adds ω / ((θ − θ*)² + damping) to Ω. As in the paper, ω is not clipped at 0.

    Args:
      strength: c.
      damping: ξ.
    """
    checks.number("strength", strength)
    checks.number("damping", damping, positive=True)

    def init(spec: Spec, context: Context) -> PathIntegral:
        zeros = optax.tree.zeros_like(context.params)
        return PathIntegral(zeros, zeros, context.params)

    def begin_task(state: PathIntegral, task: Task, context: Context) -> PathIntegral:
        return state._replace(anchor=context.params)

    def penalty(state: PathIntegral, params: Params) -> jax.Array:
        return strength * state.distance(params)

    def observe(state: PathIntegral, step: Step) -> PathIntegral:
        return state.add(step.gradient, step.update)

    def end_task(state: PathIntegral, task: Task, context: Context) -> PathIntegral:
        if task.anchored:
            warn_of_idle_anchor("si")
        return state.close(context.params, damping)

    return Mechanism(
        "si", init=init, begin_task=begin_task, penalty=penalty, observe=observe, end_task=end_task
    )


ENTRIES = [
    Entry(
        "si",
        "synaptic intelligence",
        si,
        hyperparameter="damping",
        applies=conditions.regulariser(si, "strength"),
    )
]
