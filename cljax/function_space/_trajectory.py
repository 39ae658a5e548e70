"""All the distances along a trajectory, and a picture of them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from cljax import checks
from cljax._errors import InputError
from cljax.function_space._distance import distance, safe_root
from cljax.typing import Params, PyTree


def pairwise_distances(outputs: ArrayLike, kind: str = "l2") -> jax.Array:
    """[point, point], from the outputs [point, example, ...] of each point on one sample."""
    outputs = jnp.asarray(outputs)
    if outputs.ndim < 2:
        raise InputError(f"outputs must be [point, example, ...], got {outputs.shape}.")
    return _pairs(lambda f, g: distance(f, g, kind).value, outputs)


def pairwise_parameter_distances(params: Params) -> jax.Array:
    """[point, point], Euclidean, from a pytree whose leaves have a leading axis of points."""

    def between(a: Params, b: Params) -> jax.Array:
        squares = jax.tree.map(lambda x, y: jnp.sum((1.0 * x - y) ** 2), a, b)
        return safe_root(jnp.stack(jax.tree.leaves(squares)).sum())

    return _pairs(between, params)


def mds(distances: ArrayLike, dimensions: int = 2) -> tuple[jax.Array, jax.Array]:
    """Classical multidimensional scaling, which for the L² distance is the outputs' PCA.

    Gives the coordinates, [point, dimension], and the share of the variance along each dimension.
    On each the first point is not positive, so a trajectory starts at the lower left.

    >>> line = jnp.array([0.0, 1.0, 5.0])
    >>> [round(x, 3) for x in mds(abs(line[:, None] - line[None]), 1)[0][:, 0].tolist()]
    [-2.0, -1.0, 3.0]
    """
    squares = (1.0 * jnp.asarray(distances)) ** 2
    checks.count("dimensions", dimensions)
    if squares.ndim != 2 or not dimensions <= len(squares) == len(squares.T):
        raise InputError(
            f"distances must be square, with at least {dimensions} points, got {squares.shape}."
        )
    centred = squares - squares.mean(0, keepdims=True)
    values, vectors = jnp.linalg.eigh(-0.5 * (centred - centred.mean(1, keepdims=True)))
    values = jnp.maximum(values[::-1], 0)
    points = vectors[:, ::-1][:, :dimensions] * safe_root(values[None, :dimensions])
    total = jnp.where(values.sum() > 0, values.sum(), 1)
    return points * jnp.where(points[:1] > 0, -1, 1), values[:dimensions] / total


def _pairs(between: Callable[[PyTree, PyTree], jax.Array], points: PyTree) -> jax.Array:
    """A row at a time, and from differences: a Gram matrix would lose near points to rounding."""
    return jax.lax.map(lambda a: jax.vmap(between, (None, 0))(a, points), points)
