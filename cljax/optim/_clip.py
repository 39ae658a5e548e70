"""Limits a gradient's length."""

import jax.numpy as jnp
import optax

from cljax._types import Params, Scalar


def clipped(gradient: Params, most: Scalar) -> Params:
    """Its derivative is finite at a gradient of 0, unlike that of optax's clip."""
    square = optax.tree.norm(gradient, squared=True)
    return optax.tree.scale(most / jnp.sqrt(jnp.maximum(square, most**2)), gradient)
