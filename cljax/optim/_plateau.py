"""IncreaseLRonPlateau (Sobocińska, 2025): the mirror of PyTorch's `ReduceLROnPlateau`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax import checks
from cljax.typing import Params, Scalar


class PlateauState(NamedTuple):
    scale: jax.Array  # of the next update
    best: jax.Array
    bad_steps: jax.Array
    cooldown: jax.Array


def increase_on_plateau(
    factor: Scalar = 1.5,
    patience: Scalar = 10,
    *,
    max_scale: Scalar,
    threshold: Scalar = 1e-4,
    cooldown: Scalar = 0,
) -> optax.GradientTransformationExtraArgs:
    """Scales the updates up whenever `value`, a loss, has stopped falling.

    Chain it after the optimiser, and give `update` the loss as `value=`, as a learner does. As in
    PyTorch, and unlike `optax.contrib.reduce_on_plateau`, the count must exceed `patience`, and a
    new scale first acts on the next update. To watch an accuracy, pass its negative.

    >>> optimizer = optax.chain(optax.sgd(0.01), increase_on_plateau(1.5, 10, max_scale=50))

    Args:
      factor: Multiplies the scale, which starts at 1.
      patience: How many steps in a row may fail to improve on the best value so far.
      max_scale: The ceiling. A noisy loss always plateaus, so the scale will reach it.
      threshold: The share of the best value's size by which a value must be lower to count.
      cooldown: How many steps after an increase are not counted.
    """
    checks.number("factor", factor, least=1)
    checks.number("patience", patience)
    checks.number("max_scale", max_scale, least=1)
    checks.number("threshold", threshold, most=1)
    checks.number("cooldown", cooldown)

    def init(params: Params) -> PlateauState:
        one = jnp.ones((), float)
        return PlateauState(one, jnp.inf * one, jnp.int32(0), jnp.int32(0))

    def update(
        updates: Params, state: PlateauState, params: Params = None, *, value: Scalar, **extra: Any
    ) -> tuple[Params, PlateauState]:
        better = value < state.best * (1 - jnp.sign(state.best) * threshold)
        bad_steps = jnp.where(better | (state.cooldown > 0), 0, state.bad_steps + 1)
        due = bad_steps > patience
        new = PlateauState(
            jnp.where(due, jnp.minimum(state.scale * factor, max_scale), state.scale),
            jnp.where(better, value, state.best),
            jnp.where(due, 0, bad_steps),
            jnp.where(due, cooldown, jnp.maximum(state.cooldown - 1, 0)),
        )
        scaled = jax.tree.map(lambda u: u * state.scale.astype(u.dtype), updates)
        return scaled, optax.tree.cast_like(new, state)

    return optax.GradientTransformationExtraArgs(init, update)
