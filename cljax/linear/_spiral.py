"""The union of the numerical ranges of all products of T orthogonal projections. Here n = T + 1."""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from cljax import checks
from cljax.linear._numerics import argmax


def spiral(num_tasks: int, lam: ArrayLike) -> jax.Array:
    """The boundary point z(λ) = (1 + λ (e^{2πi/n} − 1))ⁿ, for λ from 0 to 1.

    >>> round(float(spiral(2, 0.5).real), 5)
    -0.125
    """
    checks.count("num_tasks", num_tasks)
    angle = 2 * math.pi / (int(num_tasks) + 1)
    chord = complex(-2 * math.sin(angle / 2) ** 2, math.sin(angle))
    return (1 + jnp.asarray(lam) * chord) ** (int(num_tasks) + 1)


def in_spiral(num_tasks: int, z: ArrayLike, tol: float | None = None) -> jax.Array:
    """Whether `|z|` ≤ (cos(π/n) / cos((θ − π)/n))ⁿ at z's angle θ, to within `tol`.

    By default that is a hundred rounding units, so the boundary is inside. For one task the spiral
    is the segment from 0 to 1.
    """
    checks.count("num_tasks", num_tasks)
    z, n = jnp.asarray(z) * 1.0, num_tasks + 1
    tol = 100 * float(jnp.finfo(z.dtype).eps) if tol is None else tol
    # The n-th root of the spiral is the triangle with corners 0, 1 and e^{2πi/n}.
    root = jnp.maximum(abs(z) - tol, 0) ** (1 / n)
    height = root * jnp.cos((abs(jnp.angle(z)) - math.pi) / n)
    return (height <= math.cos(math.pi / n) + tol) & (root <= 1)


def extremal_projections(
    num_tasks: int, lam: ArrayLike, *, real: bool = False
) -> tuple[jax.Array, jax.Array]:
    """P_1, …, P_T and a unit vector u with ⟨u, P_T ⋯ P_1 u⟩ = z(λ), for one λ.

    They project onto lines in ℂ², or if `real` onto planes in ℝ⁴, with u in ℂ⁴.
    """
    checks.count("num_tasks", num_tasks)
    checks.number("lam", lam, most=1)
    lam = jnp.asarray(lam) * 1.0
    angles = 2 * math.pi * jnp.arange(num_tasks + 1, dtype=lam.dtype) / (num_tasks + 1)
    second = jnp.sqrt(lam) * jnp.exp(-1j * angles)
    lines = jnp.stack([jnp.full_like(second, jnp.sqrt(1 - lam)), second], -1)
    p, u = lines[1:, :, None] * lines[1:, None].conj(), lines[0]
    if not real:
        return p, u
    return jnp.block([[p.real, -p.imag], [p.imag, p.real]]), jnp.append(u, -1j * u) / math.sqrt(2)


def spiral_supremum(num_tasks: int, cycles: ArrayLike) -> jax.Array:
    """sup `|zᵐ (1 − z)|` over the spiral, for each m > 0 of `cycles`.

    m times it rises to 1 / (e sin(π/n)).

    >>> round(float(spiral_supremum(3, 10)), 5)
    0.05016
    """
    checks.count("num_tasks", num_tasks)
    return _supremum(math.pi / (num_tasks + 1), num_tasks + 1.0, jnp.asarray(cycles, float))


@jax.jit
def _supremum(half: float, n: float, cycles: jax.Array) -> jax.Array:
    def one(m: jax.Array) -> jax.Array:
        def size(lam: jax.Array) -> jax.Array:
            """Works in polar form, since the peak lies within about 1/m of z = 1."""
            log = n / 2 * jnp.log1p(-jnp.minimum(4 * lam * (1 - lam) * jnp.sin(half) ** 2, 1))
            angle = n * jnp.arctan2(lam * jnp.sin(2 * half), 1 - 2 * lam * jnp.sin(half) ** 2)
            return jnp.exp(m * log) * jnp.hypot(
                jnp.expm1(log), 2 * jnp.exp(log / 2) * jnp.sin(angle / 2)
            )

        # The maximum is on the boundary, whose two halves mirror each other.
        return jnp.where(m > 0, size(argmax(size, 0.01 / jnp.maximum(m, 1), 0.5)), jnp.nan)

    return jnp.vectorize(one)(cycles)
