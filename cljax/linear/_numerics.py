"""Powers, pseudo-inverses and one-dimensional maxima."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax._errors import InputError

# A million cycles multiply one cycle's error by a million, so every product is of full precision.
precise = jax.default_matmul_precision("highest")


def rank_cutoff(x: jax.Array | np.ndarray, rtol: float | None = None) -> float:
    """JAX's own grows with d: at 100,000 in float32 it drops all under an eighth of the top."""
    default = 10 * math.sqrt(max(x.shape[-2:])) * float(jnp.finfo(x.dtype).eps)
    return default if rtol is None else rtol


def squared_norm(x: jax.Array) -> jax.Array:
    """Over the last axis. Unlike that of `abs(x) ** 2`, its second derivative is right at 0."""
    return jnp.sum((x * x.conj()).real, -1)


def adjoint(x: jax.Array) -> jax.Array:
    return x.conj().swapaxes(-1, -2)


def cycle_matrix(bases: jax.Array) -> jax.Array:
    """A = P_T ⋯ P_1, from [T, rows, d] whose rows are orthonormal within a task, or 0."""
    start = jnp.eye(bases.shape[-1], dtype=bases.dtype)
    return jax.lax.scan(lambda a, v: (a - adjoint(v) @ (v @ a), None), start, bases)[0]


def as_cycles(cycles: Any, least: int = 0) -> tuple[jax.Array, int]:
    """Whole numbers as an array, and how many binary digits the largest can have."""
    if isinstance(cycles, jax.core.Tracer):
        if jnp.issubdtype(cycles.dtype, jnp.integer):
            return jnp.asarray(cycles), jnp.iinfo(cycles.dtype).bits - 1
    elif (given := np.asarray(cycles)).dtype.kind in "iuf" and given.size:
        most = int(jnp.iinfo(jax.dtypes.canonicalize_dtype(int)).max)
        if ((given >= least) & (given < most) & (given == np.round(given))).all():
            return jnp.asarray(given.astype(int)), int(given.max()).bit_length()
    raise InputError(
        f"cycles must be whole numbers from {least} up to the largest integer, got {cycles!r}."
    )


@precise
def power(matrix: jax.Array, vector: jax.Array, exponents: jax.Array, digits: int) -> jax.Array:
    """matrix^m · vector for each m of `exponents`, as [..., n], by repeated squaring."""

    def digit(carry: Any, _: None) -> tuple[Any, None]:
        square, vectors, left = carry
        vectors = jnp.where((left % 2 == 1)[..., None], vectors @ square.T, vectors)
        # A square that is not needed could overflow, and its gradient of 0 would become NaN.
        square = jax.lax.cond((left > 1).any(), lambda x: x @ x, lambda x: x, square)
        return (square, vectors, left // 2), None

    vectors = jnp.broadcast_to(vector, (*exponents.shape, len(vector)))
    return jax.lax.scan(digit, (matrix, vectors, exponents), length=digits)[0][1]


def argmax(f: Callable[[jax.Array], jax.Array], low: Any, high: Any) -> jax.Array:
    """Where `f` is greatest between two positive numbers, by ever finer logarithmic grids."""

    def zoom(ends: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        grid = jnp.linspace(ends[0], ends[1], 257)
        best = f(jnp.exp(grid)).argmax()
        return grid[jnp.clip(best + jnp.array([-1, 1]), 0, 256)], grid[best]

    ends = jax.lax.stop_gradient(jnp.log(jnp.array([low, high], float)))
    return jnp.exp(jax.lax.scan(zoom, ends, length=5)[1][-1])
