"""Cyclical learning rates (Smith, 2017, arXiv:1506.01186)."""

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from cljax import checks
from cljax._errors import InputError
from cljax.typing import Scalar

MODES = ("triangular", "triangular2", "exp_range")


def cyclic(
    base: Scalar,
    peak: Scalar,
    steps_up: Scalar,
    mode: str = "triangular",
    *,
    steps_down: Scalar | None = None,
    gamma: Scalar = 1.0,
) -> optax.Schedule:
    """PyTorch's `CyclicLR`, without the momentum that it cycles by default (`cyclic_momentum`).

    >>> schedule = cyclic(0.1, 0.5, steps_up=2, mode="triangular2")
    >>> [round(float(schedule(step)), 4) for step in range(9)]
    [0.1, 0.3, 0.5, 0.3, 0.1, 0.2, 0.3, 0.2, 0.1]

    Args:
      base: The rate at step 0 and at the end of each cycle.
      peak: The rate after `steps_up` steps, before any decay.
      steps_up: The length of the rise. Like every number here, it may be traced.
      mode: How the height above `base` decays: "triangular" not at all, "triangular2" by half in
        each cycle, and "exp_range" by `gamma` in each step.
      steps_down: The length of the fall. By default, that of the rise.
    """
    steps_down = steps_up if steps_down is None else steps_down
    checks.number("base", base)
    checks.number("peak", peak)
    checks.number("steps_up", steps_up, positive=True)
    checks.number("steps_down", steps_down)
    checks.choice("mode", mode, MODES)
    checks.number("gamma", gamma, positive=True, most=1)
    if mode != "exp_range" and not isinstance(gamma, jax.core.Tracer) and gamma != 1:
        raise InputError(f"gamma is for the mode exp_range, not {mode}.")

    def schedule(count: ArrayLike) -> jax.Array:
        cycle, place = (x.astype(float) for x in jnp.divmod(count, steps_up + steps_down))
        falling = 1.0 - (place - steps_up) / jnp.where(steps_down > 0, steps_down, 1)
        height = jnp.where(place <= steps_up, place / steps_up, falling)
        if mode == "triangular2":
            height *= jnp.exp2(-cycle)
        elif mode == "exp_range":
            height *= jnp.power(gamma, jnp.asarray(count, float))
        return base + (peak - base) * height

    return schedule


def cyclic_momentum(
    steps_up: Scalar,
    mode: str = "triangular",
    *,
    low: Scalar = 0.8,
    high: Scalar = 0.9,
    steps_down: Scalar | None = None,
    gamma: Scalar = 1.0,
) -> optax.Schedule:
    """The momentum of `CyclicLR`: `high` where the rate is lowest, and `low` at its peak.

    >>> sgd = optax.inject_hyperparams(optax.sgd)
    >>> optimizer = sgd(cyclic(0.01, 0.1, 50), momentum=cyclic_momentum(50))
    """
    checks.number("low", low, most=1)
    checks.number("high", high, most=1)
    return cyclic(high, low, steps_up, mode, steps_down=steps_down, gamma=gamma)
