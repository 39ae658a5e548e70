"""Judges an iterate by the error that its residual implies, from values of f alone.

The error is the residual times a gain, which is 1 / (1 − ρ) for a map of slope ρ. Successive
residuals differ by too little to show a ρ near 1 through rounding. So the gain is measured over a
window that lasts until the residual has halved: it is the distance covered, over that fall.

A slow direction can hide behind a quick one. So the iteration goes on until the residual is down to
rounding, or until its mean over a window is: rounding cancels in a mean, and a drift does not.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from cljax._arrays import select
from cljax.typing import PyTree, Scalar

_FIRST_PATIENCE = 4  # steps
_NEGLIGIBLE = 1e-13  # a relative residual, in a type that could go lower


def norm(tree: PyTree, batch_ndim: int) -> jax.Array:
    """The Euclidean norm over all but the first `batch_ndim` axes."""
    squares = [
        jnp.sum(abs(x) ** 2, tuple(range(batch_ndim, x.ndim))) for x in jax.tree.leaves(tree)
    ]
    return jnp.sqrt(sum(squares))


def negligible(eps: float) -> float:
    """The relative residual behind which no slow direction is looked for."""
    return max(eps, _NEGLIGIBLE)


class Trend(NamedTuple):
    """How the residual has gone, with one entry an example."""

    total: PyTree  # Σ (f(x) − x) over the window
    first: jax.Array  # ‖f(x) − x‖ at its start
    length: jax.Array
    patience: jax.Array  # the length at which it is overdue
    gain: jax.Array  # the most that any window has shown
    doubt: jax.Array  # the most that an overdue window left possible, and 0 after a halving
    unit: jax.Array  # the scale of an x that goes to 0


def no_trend(x0: PyTree, batch_ndim: int) -> Trend:
    size = _wide(norm(x0, batch_ndim))
    zero = jnp.zeros_like(size)
    total = jax.tree.map(lambda x: jnp.zeros_like(_wide(x)), x0)
    return Trend(
        total, zero, zero, zero + _FIRST_PATIENCE, zero + 1, zero + jnp.inf, jnp.minimum(size, 1)
    )


def judge(
    old: Trend,
    change: PyTree,
    size: jax.Array,
    x_size: jax.Array,
    stride: jax.Array | None,
    *,
    tol: Scalar,
    eps: float,
    damping: Scalar,
) -> tuple[Trend, jax.Array, jax.Array]:
    """The trend, whether the implied error is small enough, and whether more steps are of no use.

    Args:
      old: The trend so far.
      change: f(x) − x.
      size: Its norm.
      x_size: That of x.
      stride: The length of an accelerated step, which is that method's own estimate of the error.
      tol: The relative error to aim for. Up to ε^0.4 will do, where rounding or the steps end it.
      eps: Of the type of x.
      damping: As in `fixed_point`.
    """
    size, x_size = _wide(size), _wide(x_size)
    scale = jnp.maximum(x_size, old.unit)
    rounding = eps * scale * jnp.maximum(1, 0.5 / (1 - damping))
    total = norm(old.total, size.ndim)
    moved, fall = (1 - damping) * total, old.first - size

    halved = size <= old.first / 2
    overdue = ~halved & (old.length >= old.patience)
    # A mean just within rounding may be a drift of a last digit a step, unless halvings led there.
    level = overdue & (total <= old.length * rounding * jnp.where(old.doubt == 0, 1, 0.25))
    least = _ratio(moved, jnp.where(halved, fall, abs(fall) + rounding))
    gain = jnp.maximum(old.gain, jnp.where(halved | overdue, least, 0))
    if stride is not None:
        gain = jnp.maximum(gain, _ratio(stride, size + rounding))
    most = jnp.where(fall > rounding, _ratio(moved, fall - rounding), jnp.inf)
    doubt = jnp.where(halved | level, 0, jnp.where(overdue, most, old.doubt))

    aim = tol * jnp.maximum(1, x_size)
    error = jnp.maximum(gain, doubt) * (size + eps / 2 * x_size)
    enough = (size <= aim) & (error <= jnp.maximum(aim, eps**0.4 * scale))
    tiny = size <= jnp.maximum(rounding, negligible(eps) * scale)
    done = (size == 0) | (enough & (level | (tiny & (doubt == 0) & (gain * size <= aim))))

    ends = halved | overdue | (size > 2 * old.first)
    patience = jnp.where(halved | overdue, 2 * old.length + 2, old.patience)
    new = Trend(
        total=select(ends, change, jax.tree.map(jnp.add, old.total, change)),
        first=jnp.where(ends, size, old.first),
        length=jnp.where(ends, 1, old.length + 1),
        patience=patience,
        gain=gain,
        doubt=doubt,
        unit=old.unit,
    )
    return jax.tree.map(lambda x, like: x.astype(like.dtype), new, old), enough, done


def _ratio(a: jax.Array, b: jax.Array) -> jax.Array:
    return a / jnp.where(b > 0, b, 1)


def _wide(x: jax.Array) -> jax.Array:
    return x.astype(jnp.promote_types(x.dtype, "float32"))
