"""Regenerative regularisation (Kumar, Marklund and Van Roy, 2023, arXiv:2308.11958)."""

import jax

from cljax import checks, optim
from cljax.methods import Entry, Mechanism
from cljax.typing import Params, Scalar


def l2_init(strength: Scalar = 1e-2) -> Mechanism:
    """Pulls the weights towards their first values θ₀, by adding (strength / 2) ‖θ − θ₀‖².

    It covers every parameter, and unlike a decoupled decay it passes through the optimiser.
    """
    checks.number("strength", strength)

    def penalty(first: Params, params: Params) -> jax.Array:
        return optim.l2_init_penalty(params, first, strength)

    return Mechanism("l2_init", init=lambda spec, context: context.params, penalty=penalty)


ENTRIES = [
    Entry(
        "l2-init",
        "pulls the weights towards their first values",
        l2_init,
        hyperparameter="strength",
        small={"strength": 0.3},
    )
]
