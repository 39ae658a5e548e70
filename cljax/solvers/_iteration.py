"""The loop that looks for a fixed point."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from cljax._arrays import select, take
from cljax._devices import sum_over_devices
from cljax.solvers._anderson import accelerate, empty_history
from cljax.solvers._verdict import judge, no_trend, norm
from cljax.typing import PyTree, Scalar


class Solution(NamedTuple):
    """What `fixed_point` found. With `per_example`, the last three have one entry an example.

    Attributes:
      value: The last x, shaped like `x0`.
      converged: Whether the error that the residual implies is small, or with a `tol` whether the
        residual came within it.
      steps: How often `f` was evaluated.
      residual: ‖f(x) − x‖ / max(1, ‖x‖) at the last evaluation.
    """

    value: PyTree
    converged: jax.Array
    steps: jax.Array
    residual: jax.Array


class _Loop(NamedTuple):
    solution: Solution
    active: jax.Array
    history: PyTree
    trend: PyTree


def iterate(
    f_on: Callable[[jax.Array | None], Callable[[PyTree], PyTree]],
    x0: PyTree,
    *,
    tol: Scalar,
    eps: float,
    by_error: bool,
    max_steps: int,
    damping: Scalar,
    anderson: int,
    batch_ndim: int,
    axis_name: str | None,
    quorum: Scalar = 1.0,
    mask: jax.Array | None = None,
    watch: Callable[[PyTree], PyTree] | None = None,
    narrow: Sequence[int] = (),
) -> Solution:
    """The loop. An example that has stopped keeps its value, so others do not affect it.

    `f_on(rows)` gives f for some rows alone, or with None for all. Once no more examples are left
    than the next number of `narrow`, the loop goes on with so many rows. With `by_error`, `tol`
    is for the error that the residual implies.
    """
    watched = watch or (lambda x: x)
    zero = jnp.zeros_like(norm(x0, batch_ndim))
    counted = (zero == 0) if mask is None else (zero == 0) & jnp.asarray(mask, bool)
    examples = sum_over_devices(counted.sum(), axis_name)
    plain = anderson == 0 and isinstance(damping, float | int) and damping == 0

    def until(fewest: int, f: Callable[[PyTree], PyTree], loop: _Loop) -> _Loop:
        """Goes on to the quorum, or until no device has more than `fewest` examples left."""

        def counted_up(loop: _Loop) -> tuple[_Loop, jax.Array]:
            left = loop.active.sum()
            counts = left, jnp.sum(loop.solution.steps >= max_steps), jnp.int32(left > fewest)
            left, late, crowded = sum_over_devices(counts, axis_name)
            return loop, (left > (1 - quorum) * examples) & (late == 0) & (crowded > 0)

        # The verdict is carried, since a condition under `vmap` may hold no collective.
        return jax.lax.while_loop(
            lambda c: c[1], lambda c: counted_up(body(f, c[0])), counted_up(loop)
        )[0]

    def body(f: Callable[[PyTree], PyTree], loop: _Loop) -> _Loop:
        old, history, trend = loop.solution, loop.history, loop.trend
        x = old.value
        fx = jax.tree.map(lambda y, x: jnp.asarray(y, x.dtype), f(x), x)
        change = jax.tree.map(jnp.subtract, fx, x)
        size, x_size = norm(watched(change), batch_ndim), norm(watched(x), batch_ndim)
        residual = size / jnp.maximum(1, x_size)
        finite = jnp.isfinite(residual) & jnp.isfinite(norm(watched(fx), batch_ndim))
        residual = jnp.where(finite, residual, jnp.inf).astype(zero.dtype)
        close = done = residual <= tol
        step, stride = fx, None
        if not plain:
            step = jax.tree.map(lambda y, d: (y - damping * d).astype(y.dtype), fx, change)
        if anderson:
            step, history = accelerate(step, change, history, old.steps > 0)
            stride = norm(watched(jax.tree.map(jnp.subtract, step, x)), batch_ndim)
        if by_error:
            trend, close, done = judge(
                trend, watched(change), size, x_size, stride, tol=tol, eps=eps, damping=damping
            )
            close &= finite
        new = Solution(
            value=select(loop.active & finite, fx if plain else select(close & done, fx, step), x),
            converged=jnp.where(loop.active, close, old.converged),
            steps=old.steps + loop.active,
            residual=jnp.where(loop.active, residual, old.residual),
        )
        return _Loop(new, loop.active & finite & ~done, history, trend)

    start = Solution(x0, zero != 0, zero.astype(jnp.int32), zero + jnp.inf)
    history = empty_history(x0, anderson, batch_ndim) if anderson else ()
    loop = _Loop(start, counted, history, no_trend(watched(x0), batch_ndim) if by_error else ())

    def finish(loop: _Loop, rows: jax.Array | None, sizes: Sequence[int]) -> Solution:
        loop = until(sizes[0] if sizes else 0, f_on(rows), loop)
        if not sizes:
            return loop.solution
        kept = jnp.argsort(~loop.active)[: sizes[0]]
        rest = finish(take(loop, kept), kept if rows is None else rows[kept], sizes[1:])
        return jax.tree.map(lambda x, few: x.at[kept].set(few), loop.solution, rest)

    return finish(loop, None, narrow)
