"""Shrink and perturb (Ash and Adams, 2020, arXiv:1910.08475), as Kumar et al. (2023) apply it."""

import jax
import jax.numpy as jnp

from cljax import checks, optim
from cljax.methods import Entry, Mechanism, Step
from cljax.methods.parts import random_params, when
from cljax.typing import Params, Scalar


def shrink_perturb(shrink: Scalar = 1e-4, perturb: Scalar = 1e-3, every: int = 1) -> Mechanism:
    """Keeps a network able to learn, by shrinking its weights and adding a little of fresh ones.

    After `every` steps, θ ← (1 − shrink) θ + perturb · ξ, with ξ from the model's initialiser.
    Drawing ξ takes several times as long as a small step. Every n steps, with n times the
    shrinking and √n times the perturbation, does much the same.
    """
    checks.number("shrink", shrink, most=1)
    checks.number("perturb", perturb)
    checks.count("every", every)

    def correct(steps: jax.Array, step: Step) -> tuple[jax.Array, Params]:
        def shaken() -> Params:
            fresh = random_params(step, step.batch.inputs, step.key)
            return optim.shrunk_and_perturbed(step.params, fresh, shrink, perturb)

        steps = (steps + 1) % every
        return steps, when(steps == 0, shaken, step.params, masked=True)

    return Mechanism("shrink_perturb", init=lambda spec, context: jnp.int32(0), correct=correct)


ENTRIES = [
    Entry(
        "shrink-perturb",
        "shrinks the weights, and adds fresh ones",
        shrink_perturb,
        hyperparameter="shrink",
        small={"shrink": 0.02, "perturb": 0.02},
    )
]
