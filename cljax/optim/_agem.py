"""A-GEM's projection (Chaudhry et al., 2019, arXiv:1812.00420), for optax."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from cljax._arrays import widened_copy
from cljax._errors import InputError
from cljax._trees import leaves_like
from cljax.typing import Params


def agem() -> optax.GradientTransformationExtraArgs:
    """Takes out of the gradient g what would raise the loss on stored examples.

    It goes before the optimiser in a chain. Pass their gradient r as `reference=` to `update`. Then
    g becomes g − (g·r / r·r) r if g·r < 0. While nothing is stored, pass zeros.

    >>> g, r = jnp.array([1.0, -1.0]), jnp.array([0.0, 2.0])
    >>> agem().update(g, optax.EmptyState(), reference=r)[0].tolist()
    [1.0, 0.0]
    """

    def update(
        updates: Params,
        state: optax.EmptyState,
        params: Params = None,
        *,
        reference: Params = None,
        **extra: Any,
    ) -> tuple[Params, optax.EmptyState]:
        if reference is None:
            raise InputError(
                "agem needs the gradient on stored examples: update(gradients, opt_state, params, "
                "reference=...)."
            )
        gradient = widened_copy(updates)
        reference = leaves_like(gradient, reference, "reference")
        overlap, square = (_inner_product(x, reference) for x in (gradient, reference))
        # The derivative of the quotient has square² below the line, which must not underflow.
        conflict = (overlap < 0) & (square > jnp.finfo(square.dtype).tiny ** 0.5)
        share = jnp.where(conflict, overlap / jnp.where(conflict, square, 1), 0)
        projected = optax.tree.add_scale(gradient, -share, reference)
        return optax.tree.cast_like(projected, updates), state

    return optax.GradientTransformationExtraArgs(optax.init_empty_state, update)


def _inner_product(first: Params, second: Params) -> jax.Array:
    """`optax.tree.vdot` would be refused on an explicit mesh."""
    return 1.0 * jnp.asarray(optax.tree.sum(optax.tree.mul(first, second)))
