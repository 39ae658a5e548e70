"""The spiral as a problem on unit quaternions, held as (1, i, j, k) parts along a last axis."""

import functools
import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from cljax import checks
from cljax._errors import InputError


def quaternion_form(steps: ArrayLike) -> jax.Array:
    """ℭq_T ⋯ ℭq_1 ℭq_0, where ℭ is the complex part and q_0 = (q_T ⋯ q_1)⁻¹.

    `steps` is q_1, …, q_T as [T, 4], and each is scaled to length 1. With q_t ⋯ q_1 = a + b j, let
    P_t project onto the line through (ā, b̄) in ℂ². Then this is ⟨u, P_T ⋯ P_1 u⟩ at u = (1, 0), so
    its values fill the spiral.
    """
    q = jnp.asarray(steps)
    if q.ndim != 2 or q.shape[1] != 4 or not len(q):
        raise InputError(f"steps must be [T, 4], got shape {q.shape}.")
    q = q / jnp.linalg.norm(q, axis=1, keepdims=True)
    a, b = q[:, 0] + 1j * q[:, 1], q[:, 2] + 1j * q[:, 3]  # q = a + b j
    whole, _ = functools.reduce(_then, zip(a, b, strict=True))
    return a.prod() * whole.conj()


def critical_quaternions(num_tasks: int, lam: ArrayLike, winding: int = 1) -> jax.Array:
    """[T, 4]: equal steps at which `quaternion_form` is critical, for one λ from 0 to 1.

    With n = T + 1, each is an n-th root of unity if n is odd, and a 2n-th one if n is even. The
    form is then (1 + λ (e^{2πi · winding/n} − 1))ⁿ: the spiral's boundary for `winding` 1, and
    a curve within the spiral for the others.
    """
    checks.count("num_tasks", num_tasks)
    checks.count("winding", winding, least=0)
    checks.number("lam", lam, most=1)
    lam, angle = jnp.asarray(lam) * 1.0, math.pi * winding / (num_tasks + 1)
    axis = jnp.stack([2 * lam - 1, 2 * jnp.sqrt(lam * (1 - lam)), 0 * lam])
    step = jnp.append(math.cos(angle), math.sin(angle) * axis)
    return jnp.tile((-1) ** (winding * (num_tasks + 1)) * step, (num_tasks, 1))


def _then(
    first: tuple[jax.Array, ...], second: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    """The product second · first."""
    (c, d), (a, b) = first, second
    return a * c - b * d.conj(), a * d + b * c.conj()
