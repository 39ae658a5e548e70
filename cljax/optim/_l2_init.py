"""Regenerative regularisation (Kumar, Marklund and Van Roy, 2023, arXiv:2308.11958), for optax."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax import checks
from cljax.optim._penalty import add_penalty
from cljax.typing import Params, Scalar


class L2InitState(NamedTuple):
    first: Params


def l2_init(strength: Scalar = 1e-2) -> optax.GradientTransformation:
    """Adds strength · (θ − θ₀) to the gradient, where θ₀ are the parameters that `init` got.

    It goes before the optimiser in a chain, and keeps a network able to learn. It knows no tasks.
    """
    checks.number("strength", strength)
    return add_penalty(
        "l2_init",
        lambda params: L2InitState(jax.tree.map(jnp.copy, params)),
        lambda state, params: l2_init_penalty(params, state.first, strength),
    )


def l2_init_penalty(params: Params, first: Params, strength: Scalar) -> jax.Array:
    """(strength / 2) ‖θ − θ₀‖², whose gradient `l2_init` adds."""
    return 0.5 * strength * optax.tree.norm(optax.tree.sub(params, first), squared=True)
