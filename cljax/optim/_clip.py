"""Limits a gradient's length."""

import jax.numpy as jnp
import optax

from cljax.typing import Params, Scalar


def clip_by_norm(gradient: Params, most: Scalar) -> Params:
    """Limits a gradient's norm. Unlike optax's clip, it has a finite derivative at 0."""
    square = optax.tree.norm(gradient, squared=True)
    return optax.tree.scale(most / jnp.sqrt(jnp.maximum(square, most**2)), gradient)
