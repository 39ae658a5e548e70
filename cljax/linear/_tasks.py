"""A user's tasks as two arrays, and their common solution."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax._errors import InputError
from cljax.linear._numerics import adjoint, precise, rank_cutoff

_FLOAT32_ROUNDING = 1e-6


def stacked(xs: Any, ys: Any) -> tuple[jax.Array, jax.Array]:
    """[T, rows, d] and [T, rows] of one type. Short tasks get rows of zeros, which ask nothing."""
    if isinstance(xs, list | tuple) or isinstance(ys, list | tuple):
        xs, ys = _padded([jnp.asarray(x) for x in xs], [jnp.asarray(y) for y in ys])
    xs, ys = jnp.asarray(xs), jnp.asarray(ys)
    if xs.ndim != 3 or ys.shape != xs.shape[:2] or not xs.size:
        raise InputError(
            f"xs must be [T, rows, d] and ys [T, rows], got {xs.shape} and {ys.shape}."
        )
    dtype = jnp.promote_types(jnp.result_type(xs, ys, 1.0), "float32")
    return xs.astype(dtype), ys.astype(dtype)


def solution(xs: jax.Array, ys: jax.Array, advice: str = "") -> tuple[jax.Array, jax.Array, int]:
    """The common solution of least norm, or an error that gives the residual.

    Beside it are orthonormal rows, and how many of the first span all the tasks' own.
    """
    *found, basis = _least_squares(xs, ys)
    finite, w, residual, rank = jax.device_get(found)
    if not finite.all():
        raise InputError(f"Task {finite.argmin()} holds a NaN or an infinity.")
    size, miss = float(np.linalg.norm(ys)), float(np.linalg.norm(residual))
    if miss > max(1e-6, float(jnp.finfo(xs.dtype).eps) ** 0.5) * size:
        worst = np.linalg.norm(residual, axis=1).argmax()
        raise InputError(
            f"The tasks have no common solution: the least residual ‖Xw − y‖ is {miss:.3g}, "
            f"against ‖y‖ = {size:.3g}, and is largest on task {worst}.{advice}"
        )
    return w, basis, int(rank)


def checked(xs: Any, ys: Any, check: bool, rtol: float | None) -> tuple[jax.Array, jax.Array]:
    """Traced tasks have no values yet, and pass."""
    xs, ys = stacked(xs, ys)
    if check and not any(isinstance(a, jax.core.Tracer) for a in (xs, ys)):
        with jax.ensure_compile_time_eval():  # they may be constants within a `jit`
            solution(xs, ys, " Pass check=False to run them all the same.")
    if rtol is None and not isinstance(xs, jax.core.Tracer):
        _warn_of_unclear_rank(np.asarray(xs))
    return xs, ys


def _warn_of_unclear_rank(xs: np.ndarray) -> None:
    """Rounding to a narrower type, or to a few digits, leaves singular values beyond a gap."""
    if min(xs.shape[1:]) < 2 or not np.isfinite(xs).all():
        return
    values = np.linalg.svd(xs, compute_uv=False)
    above, below, top = values[:, :-1], values[:, 1:], values[:, :1]
    coarse = np.isrealobj(xs) and (xs.astype(jnp.bfloat16) == xs).all()
    small = below < np.maximum(above * (1e-2 if coarse else 1e-3), _FLOAT32_ROUNDING * top)
    if len(doubtful := np.argwhere(small & (below > rank_cutoff(xs) * top))):
        task, i = doubtful[0]
        share, last = below[task, i] / top[task, 0], above[task, i] / top[task, 0]
        warnings.warn(
            f"Task {task} has a singular value of {share:.1g} times its largest, which counts as "
            f"rank but may be rounding. Pass rtol={(share * last) ** 0.5:.1g} to drop it, or a "
            "smaller rtol than it to keep it.",
            stacklevel=4,
        )


@jax.jit
@precise
def _least_squares(xs: jax.Array, ys: jax.Array) -> tuple[jax.Array, ...]:
    finite = jnp.isfinite(xs).all((1, 2)) & jnp.isfinite(ys).all(1)
    # Each task is solved at its own scale, so a small one must not look like rounding.
    sizes = abs(xs).max((1, 2))
    sizes = jnp.where(sizes > 0, sizes, 1)[:, None]
    rows = jnp.where(finite[:, None, None], xs / sizes[..., None], 0).reshape(ys.size, -1)
    left, values, basis = jnp.linalg.svd(rows, full_matrices=False)
    kept = values > rank_cutoff(rows) * values[0]
    along = adjoint(left) @ (ys / sizes).ravel()
    w = adjoint(basis) @ jnp.where(kept, along / jnp.where(kept, values, 1), 0)
    return finite, w, xs @ w - ys, kept.sum(), basis


def _padded(xs: list[jax.Array], ys: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
    if len(xs) != len(ys) or not xs:
        raise InputError(
            f"Each of at least one task needs an X and a y, got {len(xs)} and {len(ys)}."
        )
    for t, (x, y) in enumerate(zip(xs, ys, strict=True)):
        if x.ndim != 2 or x.shape[1:] != xs[0].shape[1:] or y.shape != x.shape[:1]:
            raise InputError(
                f"Task {t} has an X of shape {x.shape} and a y of shape {y.shape}. Each needs "
                "[rows, d] and [rows], with the same d."
            )
    rows = max(map(len, xs))
    return (
        jnp.stack([jnp.pad(x, ((0, rows - len(x)), (0, 0))) for x in xs]),
        jnp.stack([jnp.pad(y, (0, rows - len(y))) for y in ys]),
    )
