"""Synaptic intelligence (Zenke, Poole & Ganguli, 2017, arXiv:1703.04200)."""

from typing import NamedTuple

import jax
import optax

from cljax import checks
from cljax.data import Spec, Task
from cljax.methods import Context, Entry, Mechanism, Step, conditions
from cljax.methods.parts import Anchor, warn_of_idle_anchor
from cljax.typing import Params, Scalar


class SIState(NamedTuple):
    path: Params  # ω, for the task in progress
    importance: Params  # Ω
    anchor: Params  # where that task began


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

    def init(spec: Spec, context: Context) -> SIState:
        zeros = optax.tree.zeros_like(context.params)
        return SIState(zeros, zeros, context.params)

    def begin_task(state: SIState, task: Task, context: Context) -> SIState:
        return state._replace(anchor=context.params)

    def penalty(state: SIState, params: Params) -> jax.Array:
        return strength * Anchor(state.importance, state.anchor).distance(params)

    def observe(state: SIState, step: Step) -> SIState:
        path = jax.tree.map(lambda w, g, d: w - g * d, state.path, step.gradient, step.update)
        return state._replace(path=path)

    def end_task(state: SIState, task: Task, context: Context) -> SIState:
        if task.anchored:
            warn_of_idle_anchor("si")
        moved = optax.tree.sub(context.params, state.anchor)
        gained = jax.tree.map(lambda w, d: w / (d**2 + damping), state.path, moved)
        importance = optax.tree.add(state.importance, gained)
        return SIState(optax.tree.zeros_like(gained), importance, context.params)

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
