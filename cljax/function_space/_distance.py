"""The distance between two networks, estimated on a sample."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from cljax import checks
from cljax._arrays import select
from cljax._devices import sum_over_devices
from cljax._errors import InputError
from cljax.typing import Params

KINDS = ("l2", "squared", "mean")
MEASURES = ("jvp", "exact")


class Distance(NamedTuple):
    """A distance between two networks, as estimated on a sample.

    Attributes:
      value: The estimate.
      standard_error: Its error, for examples drawn independently. It is NaN with fewer than two.
    """

    value: jax.Array
    standard_error: jax.Array


def distance(
    f: ArrayLike,
    g: ArrayLike,
    kind: str = "l2",
    *,
    mask: ArrayLike | None = None,
    axis_name: str | None = None,
) -> Distance:
    """The distance between the outputs `f` and `g`. Where it is 0, so is its gradient.

    >>> f, g = jnp.array([[3.0, 4.0], [0.0, 0.0]]), jnp.zeros((2, 2))
    >>> [float(x) for x in distance(f, g, "mean")], float(distance(f, g, "squared").value)
    ([2.5, 2.5], 12.5)

    Args:
      f, g: [example, ...], of one shape.
      kind: "l2", "squared" or "mean". The first takes its error from the second's, to first order.
      mask: [example]: which count. With none, the distance is 0.
      axis_name: The mapped axis over which the examples are spread, if any.
    """
    return size(_difference(f, g), kind, mask, axis_name)


def memory_penalty(
    now: jax.Array,
    stored: jax.Array,
    kind: str = "mean",
    *,
    mask: ArrayLike | None = None,
    axis_name: str | None = None,
) -> jax.Array:
    """Working memory's term: half the `distance` of some inputs' probabilities from stored ones.

    An example that has moved by no more than rounding adds no gradient: see `beyond_rounding`.

    >>> float(memory_penalty(jnp.array([[0.3, 0.7, 0.0]]), jnp.array([[0.3, 0.7, 0.0]])))
    0.0
    """
    change = beyond_rounding(_difference(now, stored), jnp.asarray(stored), kind)
    return 0.5 * size(change, kind, mask, axis_name).value


def linearized_distance(
    outputs: Callable[[Params], jax.Array],
    params: Params,
    step: Params,
    kind: str = "l2",
    *,
    mask: ArrayLike | None = None,
    axis_name: str | None = None,
) -> Distance:
    """The size of J·step, with J the Jacobian of `outputs` at `params`, which is never built.

    It differs from the `distance` between `outputs(params)` and `outputs(params + step)` at second
    order. Since it subtracts nothing, it stays accurate for a step that rounding would hide.
    """
    return size(jax.jvp(outputs, (params,), (step,))[1], kind, mask, axis_name)


def size(change: jax.Array, kind: str, mask: ArrayLike | None, axis_name: str | None) -> Distance:
    """The distance that a change of outputs makes."""
    checks.choice("distance", kind, KINDS)
    mask = jnp.ones(len(change), bool) if mask is None else jnp.asarray(mask, bool)
    if mask.shape != change.shape[:1]:
        raise InputError(f"{len(change)} examples cannot take a mask of shape {mask.shape}.")
    squares = _squares(select(mask, change, 0))
    values = safe_root(squares) if kind == "mean" else squares
    total, count = sum_over_devices((values.sum(), mask.sum()), axis_name)
    mean = total / jnp.maximum(count, 1)
    spread = sum_over_devices(jnp.sum((values - mean) ** 2, where=mask), axis_name)
    error = safe_root(spread / jnp.maximum(count * (count - 1.0), 1)).astype(mean.dtype)
    if kind == "l2":
        mean = safe_root(mean)
        error = error / (2 * jnp.where(mean > 0, mean, 1))
    return Distance(mean, jnp.where(count > 1, error, jnp.nan))


def beyond_rounding(change: jax.Array, outputs: jax.Array, kind: str) -> jax.Array:
    """Zeroes the `change` of an example whose `outputs` it moves by no more than rounding does.

    The gradient of a norm does not shrink with it. Two passes over the same weights may round
    apart, and would otherwise give a gradient of full size in an arbitrary direction. That of a
    square does shrink, so it needs no floor.
    """
    if kind == "squared":
        return change
    floor = 32 * min(float(jnp.finfo(outputs.dtype).eps), float(jnp.finfo("float32").eps))
    return select(_squares(change) <= floor**2 * _squares(outputs), jnp.zeros_like(change), change)


def safe_root(x: jax.Array) -> jax.Array:
    """√x, with a derivative of 0 at 0 in place of NaN. A NaN stays one."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def _difference(f: ArrayLike, g: ArrayLike) -> jax.Array:
    f, g = jnp.asarray(f), jnp.asarray(g)
    if f.shape != g.shape or not f.ndim:
        raise InputError(
            f"The outputs must be [example, ...] of one shape, got {f.shape} and {g.shape}."
        )
    return 1.0 * f - g


def _squares(x: jax.Array) -> jax.Array:
    x = x.astype(jnp.promote_types(x.dtype, "float32"))
    return jnp.sum(x**2, tuple(range(1, x.ndim)))
