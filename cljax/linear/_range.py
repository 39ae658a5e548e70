"""The numerical range W(A) = {⟨u, A u⟩ : ‖u‖ = 1}, which is convex."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from cljax import checks
from cljax._errors import InputError
from cljax.linear._numerics import adjoint, precise

CROUZEIX = 1 + math.sqrt(2)


@precise
def numerical_range(matrix: ArrayLike, points: int = 64) -> jax.Array:
    """The boundary of W(matrix), anticlockwise. Point k lies furthest toward e^{2πik/points}.

    >>> circle = numerical_range(jnp.array([[0.0, 2.0], [0.0, 0.0]]), 4)
    >>> [round(radius, 4) for radius in abs(circle).tolist()]
    [1.0, 1.0, 1.0, 1.0]

    The first derivative is finite, and is right wherever the furthest point is unique.
    """
    matrix, turns = _square(matrix), _turns(points)

    def furthest(turn: jax.Array) -> jax.Array:
        part = _hermitian_part(matrix, turn)
        fixed = jax.lax.stop_gradient(part)
        values, vectors = jnp.linalg.eigh(fixed)
        # The derivative of `eigh` divides by every gap, and a projection has many that are 0.
        gaps, top = values[-1] - values, vectors[:, -1]
        apart = gaps > 100 * jnp.finfo(values.dtype).eps * abs(values).max()
        nudges = adjoint(vectors) @ ((part - fixed) @ top)
        top += vectors @ jnp.where(apart, nudges / jnp.where(apart, gaps, 1), 0)
        return jnp.vdot(top, matrix @ top)

    return jax.lax.map(furthest, turns.astype(matrix.dtype))


def crouzeix_bound(
    matrix: ArrayLike, f: Callable[[jax.Array], jax.Array], points: int = 64
) -> jax.Array:
    """(1 + √2) sup `|f|` over W(matrix), which bounds ‖f(matrix)‖ (Crouzeix & Palencia, 2017).

    `f` is a polynomial, or analytic, and acts on an array elementwise. The supremum is taken along
    a polygon of `points` sides that encloses the range, so more sides give a tighter bound.
    """
    return CROUZEIX * abs(f(enclosure(matrix, points))).max()


def enclosure(matrix: ArrayLike, points: int) -> jax.Array:
    """Samples of a polygon around W(matrix), dense near its corners, where zᵐ changes fastest."""
    matrix = _square(matrix)
    turns = _turns(points).astype(matrix.dtype)
    reach = jax.lax.map(lambda turn: jnp.linalg.eigvalsh(_hermitian_part(matrix, turn))[-1], turns)
    angle = 2 * math.pi / points
    corners = turns * (
        reach + 1j * (jnp.roll(reach, -1) - reach * math.cos(angle)) / math.sin(angle)
    )
    half = jnp.append(jnp.geomspace(1e-12, 0.01, 400), jnp.linspace(0, 0.5, 100))
    shares = jnp.append(half, 1 - half).astype(reach.dtype)[:, None]
    return ((1 - shares) * corners[None] + shares * jnp.roll(corners, -1)[None]).ravel()


def _hermitian_part(matrix: jax.Array, turn: jax.Array) -> jax.Array:
    turned = matrix * turn.conj()
    return (turned + adjoint(turned)) / 2


def _turns(points: int) -> jax.Array:
    checks.count("points", points, least=3)
    return jnp.exp(2j * math.pi * jnp.arange(points) / points)


def _square(matrix: ArrayLike) -> jax.Array:
    matrix = jnp.asarray(matrix)
    if matrix.ndim != 2 or not 0 < len(matrix) == len(matrix.T):
        raise InputError(f"The matrix must be square, got shape {matrix.shape}.")
    return matrix.astype(jnp.result_type(matrix, 1j))
