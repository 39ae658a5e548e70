"""Synaptic intelligence (Zenke, Poole & Ganguli, 2017, arXiv:1703.04200), for optax."""

from typing import NamedTuple

import jax
import optax

from cljax import checks
from cljax._arrays import widened_copy, widened_zeros
from cljax.optim._consolidate import TaskEnd, stored_setting
from cljax.optim._penalty import add_penalty
from cljax.optim._quadratic import Quadratic
from cljax.typing import Params, Scalar


class PathIntegral(NamedTuple):
    """What synaptic intelligence keeps: how far each weight's moves have lowered the loss.

    Attributes:
      path: ω, for the task in progress.
      importance: Ω, for the finished ones.
      anchor: Where the task in progress began.
    """

    path: Params
    importance: Params
    anchor: Params

    def distance(self, params: Params) -> jax.Array:
        """Σ_i Ω_i (θ_i − anchor_i)²."""
        return Quadratic(self.importance, self.anchor).distance(params)

    def add(self, gradient: Params, update: Params) -> "PathIntegral":
        """Adds −g ⊙ Δθ to ω, for one step."""
        path = jax.tree.map(lambda w, g, d: w - g * d, self.path, gradient, update)
        return self._replace(path=path)

    def close(self, params: Params, damping: Scalar) -> "PathIntegral":
        """Ends a task at `params`: adds ω / ((θ − anchor)² + damping) to Ω, and begins anew."""
        moved = optax.tree.sub(params, self.anchor)
        gained = jax.tree.map(lambda w, d: w / (d**2 + damping), self.path, moved)
        importance = optax.tree.add(self.importance, gained)
        return PathIntegral(widened_zeros(params), importance, widened_copy(params))


class SIState(NamedTuple):
    """A step's move shows only in the next call's parameters, so its gradient waits for that."""

    integral: PathIntegral
    gradient: Params  # of the latest step
    params: Params  # before it
    damping: jax.Array

    def until(self, params: Params) -> PathIntegral:
        return self.integral.add(self.gradient, optax.tree.sub(params, self.params))

    def end_task(self, end: TaskEnd) -> "SIState":
        return self.closed(end.params_like(self.params), *end.settings(self.damping))

    @jax.jit
    def closed(self, params: Params, damping: jax.Array) -> "SIState":
        integral = self.until(params).close(params, damping)
        ended = SIState(integral, widened_zeros(params), widened_copy(params), self.damping)
        return optax.tree.cast_like(ended, self)


def si(strength: Scalar = 1.0, damping: Scalar = 0.1) -> optax.GradientTransformation:
    """Synaptic intelligence: adds 2 · strength · Ω ⊙ (θ − θ*) to the gradient.

    It goes first in a chain, since it must see the gradient of the task's own loss. It learns Ω
    from the steps, as `PathIntegral` says, so `consolidate` needs no statistics. The state is five
    copies of the parameters.
    """
    checks.number("strength", strength)
    checks.number("damping", damping, positive=True)

    def init(params: Params) -> SIState:
        integral = PathIntegral(widened_zeros(params), *Quadratic.zeros(params))
        return SIState(integral, *Quadratic.zeros(params), stored_setting(damping))  # type: ignore[call-arg]

    def observe(state: SIState, gradients: Params, params: Params) -> SIState:
        latest = widened_copy(gradients), widened_copy(params), stored_setting(damping)
        return optax.tree.cast_like(SIState(state.until(params), *latest), state)

    return add_penalty(
        "si", init, lambda state, params: strength * state.integral.distance(params), observe
    )
