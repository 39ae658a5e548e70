"""The cosine between two curvatures."""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from cljax._errors import InputError
from cljax.typing import PyTree


def alignment(first: PyTree, second: PyTree) -> jax.Array:
    """⟨A, B⟩ / (‖A‖ ‖B‖) in the Frobenius norm: 1 if one is a multiple of the other, NaN at 0.

    A bare array with two axes is a matrix. Any other pytree is a diagonal, in the order of
    `ravel_pytree`. So for two gradients or updates this is their cosine.

    >>> round(float(alignment(jnp.ones((4, 4)), jnp.ones(4))), 4)  # against the identity
    0.5
    """
    a, b = _unit(first), _unit(second)
    if len(a) != len(b):
        raise InputError(f"The curvatures are of {len(a)} and of {len(b)} parameters.")
    if a.ndim != b.ndim:
        a, b = (jnp.diagonal(x) if x.ndim == 2 else x for x in (a, b))
    return jnp.sum(a * b)


def _unit(curvature: PyTree) -> jax.Array:
    matrix = getattr(curvature, "ndim", None) == 2
    x = jnp.asarray(curvature) if matrix else ravel_pytree(curvature)[0]
    if matrix and x.shape[0] != x.shape[1]:
        raise InputError(f"A matrix must be square, got {x.shape}. Ravel a diagonal.")
    x = x / jax.lax.stop_gradient(abs(x).max())  # squares of tiny entries underflow
    return x / jnp.sqrt(jnp.sum(x * x))
