"""The shape of a stability gap (De Lange et al., 2023, arXiv:2205.13452; Sobocińska, 2025)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from cljax import checks
from cljax._errors import InputError
from cljax.metrics._curve import as_curve, neighbours


class Gap(NamedTuple):
    """Times are in steps, and accuracies in the curve's own unit.

    A curve that never falls below its baseline has no gap: its height is 0 or negative, it counts
    as recovered, and the rest is 0. A curve that holds a NaN gives NaN, and has not recovered.

    Attributes:
      height: The baseline less the accuracy at the bottom.
      time_to_minimum: From the switch to the bottom.
      time_to_recover: From the bottom to the first return to the baseline. NaN if there is none.
      width: From the switch to that return. NaN if there is none.
      area: Between the baseline and the curve where it lies below, over the whole window.
      slope_down: The mean change in a step, from the baseline to the bottom.
      slope_up: The same from the bottom to the return. NaN if there is none.
      recovered: Whether the curve returns to its baseline within the window.
    """

    height: jax.Array
    time_to_minimum: jax.Array
    time_to_recover: jax.Array
    width: jax.Array
    area: jax.Array
    slope_down: jax.Array
    slope_up: jax.Array
    recovered: jax.Array


def gap(
    curve: ArrayLike,
    switch: int,
    *,
    steps: ArrayLike | None = None,
    window: int | None = None,
    smoothing: int = 1,
) -> Gap:
    """The dip in an old task's accuracy after a switch. Measure each run, and then average.

    >>> shape = gap([90, 90, 60, 80, 90], switch=1)
    >>> float(shape.height), float(shape.width), float(shape.area)
    (30.0, 3.0, 40.0)

    Args:
      curve: [..., evaluation]: one task's accuracy.
      switch: The number of steps taken before the new task. It must be among `steps`.
      steps: After how many steps each evaluation was made. By default 0, 1, 2, …
      window: How many steps after the switch to look at. By default, all that the curve has.
      smoothing: An odd number of steps. The baseline is the mean over so many up to the switch.
        The bottom, the return and the slopes are read from a centred mean over so many, which stays
        within the window. The height and the area are read from the curve itself.
    """
    curve, steps = as_curve(curve, steps)
    check_options(window, smoothing)
    after = (steps > switch) & (steps <= switch + (window or np.inf))
    if switch not in steps or not after.any():
        within = f" within {window} steps" if window else ""
        raise InputError(
            f"A gap needs an evaluation at the switch, step {switch}, and one{within} after it."
        )
    before = np.flatnonzero((steps > switch - smoothing) & (steps <= switch))
    baseline = curve[..., before].mean(-1, keepdims=True)
    # Accuracies are counts, so ties are common and must survive rounding.
    rounding = 4 * jnp.finfo(curve.dtype).eps * abs(baseline)

    def snap(change: jax.Array) -> jax.Array:
        return jnp.where(abs(change) <= rounding, 0, change)

    from_switch = snap(curve[..., before[-1] : before[-1] + 1 + after.sum()] - baseline)
    change, times = from_switch[..., 1:], steps[after] - switch
    smooth = snap(_centred_mean(change, times, smoothing // 2))

    def like_change(values: np.ndarray) -> jax.Array:
        return jnp.broadcast_to(values, change.shape)

    def at(values: jax.Array, index: jax.Array) -> jax.Array:
        return jnp.take_along_axis(values, index[..., None], -1)[..., 0].astype(curve.dtype)

    bottom = (smooth <= smooth.min(-1, keepdims=True) + rounding).argmax(-1)
    back = (smooth >= 0) & (like_change(np.arange(len(times))) >= bottom[..., None])
    end, recovered, depth = back.argmax(-1), back.any(-1), at(smooth, bottom)
    fall, width = at(like_change(times), bottom), at(like_change(times), end)
    below = jnp.maximum(-from_switch, 0)
    area = (below[..., 1:] + below[..., :-1]) * like_change(np.diff(times, prepend=0)) / 2
    finite = jnp.isfinite(from_switch).all(-1)

    def of_a_dip(value: jax.Array, known: ArrayLike = True) -> jax.Array:
        return jnp.where(finite & known, jnp.where(depth < 0, value, 0), jnp.nan)

    return Gap(
        height=jnp.where(finite, 0 - at(change, bottom), jnp.nan),
        time_to_minimum=of_a_dip(fall),
        time_to_recover=of_a_dip(width - fall, recovered),
        width=of_a_dip(width, recovered),
        area=of_a_dip(area.sum(-1)),
        slope_down=of_a_dip(depth / fall),
        slope_up=of_a_dip((at(smooth, end) - depth) / jnp.maximum(width - fall, 1), recovered),
        recovered=recovered & finite,
    )


def check_options(window: int | None, smoothing: int) -> None:
    checks.count("The gap's window", window, optional=True)
    checks.count("The gap's smoothing", smoothing)
    if smoothing % 2 == 0:
        raise InputError(f"The gap's smoothing must be odd, got {smoothing}.")


def _centred_mean(values: jax.Array, steps: np.ndarray, reach: int) -> jax.Array:
    index, real = map(np.stack, zip(*neighbours(steps, reach, reach), strict=True))
    near = values[..., index]
    return near.mean(-2, where=jnp.broadcast_to(real, near.shape))
