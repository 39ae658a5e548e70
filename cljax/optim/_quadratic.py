"""A penalty that holds weights near their old values, and how a task's end changes it."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

from cljax import checks
from cljax._arrays import widened_copy, widened_zeros
from cljax.typing import Params, Scalar


class Quadratic(NamedTuple):
    """Old parameters, and how much each one matters. EWC, MAS and EFC keep one.

    >>> two_tasks = Quadratic.zeros(0.0).merge(0.0, fisher=1.0).merge(4.0, fisher=3.0)
    >>> float(two_tasks.fisher), float(two_tasks.anchor), float(two_tasks.distance(1.0))
    (4.0, 3.0, 16.0)

    Attributes:
      fisher: Each weight's importance, shaped like the parameters. It need not be a Fisher.
      anchor: The old values.
    """

    fisher: Params
    anchor: Params

    @classmethod
    def zeros(cls, params: Params) -> Self:
        """Makes one with every importance 0, in float32 at least. It shares no array."""
        return cls(widened_zeros(params), widened_copy(params))

    def distance(self, params: Params) -> jax.Array:
        """Σ_i fisher_i (θ_i − anchor_i)²."""
        terms = jax.tree.map(lambda w, a, p: w * (p - a) ** 2, self.fisher, self.anchor, params)
        return jnp.asarray(optax.tree.sum(terms))

    def merge(self, params: Params, fisher: Params) -> Self:
        """Adds a quadratic about `params`, as EWC does. The sum is exact, but for a constant."""

        def between(old: jax.Array, now: jax.Array, new: jax.Array, total: jax.Array) -> jax.Array:
            # The derivative of the quotient has total² below the line, which must not underflow.
            known = total > jnp.finfo(total.dtype).tiny ** 0.5
            return old + (now - old) * jnp.where(known, new / jnp.where(known, total, 1), 1)

        total = optax.tree.add(self.fisher, fisher)
        anchor = jax.tree.map(between, self.anchor, params, fisher, total)
        return self._replace(fisher=total, anchor=anchor)

    def move(self, params: Params, fisher: Params, decay: Scalar = 1.0) -> Self:
        """Anchors at `params`, with F ← decay · F + `fisher`, as online EWC and MAS do."""
        checks.number("decay", decay, most=1)
        total = optax.tree.add_scale(fisher, decay, self.fisher)
        return self._replace(fisher=total, anchor=jax.tree.map(jnp.copy, params))


def direction_and_norm(fisher: Params) -> tuple[Params, jax.Array]:
    """Splits a Fisher into its direction and its Euclidean norm, with finite gradients at 0."""
    largest = jax.lax.stop_gradient(optax.tree.max(fisher))  # squares of tiny entries underflow
    some = largest > 0
    scaled = jax.tree.map(lambda f: f / jnp.where(some, largest, 1), fisher)
    norm = jnp.sqrt(jnp.where(some, optax.tree.sum(optax.tree.mul(scaled, scaled)), 1))
    return optax.tree.scale(1 / norm, scaled), norm * largest
