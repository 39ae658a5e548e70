"""Old parameters, and how much each one matters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax.methods._core import Context
from cljax.typing import Params


class Anchor(NamedTuple):
    """The state of a quadratic penalty that holds weights near their old values.

    Attributes:
      fisher: Each weight's importance, shaped like the parameters. It need not be a Fisher.
      anchor: The old values.
    """

    fisher: Params
    anchor: Params

    @classmethod
    def empty(cls, context: Context) -> "Anchor":
        """Makes one with every importance 0, so the first task needs no `if`."""
        return cls(optax.tree.zeros_like(context.params), context.params)

    def distance(self, params: Params) -> jax.Array:
        """Σ_i fisher_i (θ_i − anchor_i)²."""
        terms = jax.tree.map(lambda w, a, p: w * (p - a) ** 2, self.fisher, self.anchor, params)
        return jnp.asarray(optax.tree.sum(terms))


def direction_and_norm(fisher: Params) -> tuple[Params, jax.Array]:
    """Splits a Fisher into its direction and its Euclidean norm, with finite gradients at 0."""
    largest = jax.lax.stop_gradient(optax.tree.max(fisher))  # squares of tiny entries underflow
    some = largest > 0
    scaled = jax.tree.map(lambda f: f / jnp.where(some, largest, 1), fisher)
    norm = jnp.sqrt(jnp.where(some, optax.tree.norm(scaled, squared=True), 1))
    return optax.tree.scale(1 / norm, scaled), norm * largest
