"""Experience replay with an asymmetric cross-entropy (Caccia et al., 2022, arXiv:2104.05025)."""

import functools

import jax
import jax.numpy as jnp

from cljax import checks, losses
from cljax.methods import Entry, Mechanism, Step
from cljax.methods.parts import (
    AnyReservoir,
    Storage,
    offer_batch,
    replayed_loss,
    sample_or_current_batch,
)
from cljax.typing import Scalar


def er_ace(
    buffer_size: int = 200,
    strength: Scalar = 1.0,
    *,
    replay_size: int | None = None,
    buffer: str = "reservoir",
    store_bytes: bool = False,
) -> Mechanism:
    """`er`, in which new examples compete only among the classes that their batch has.

    So a new class pushes no old one down, and only the replayed batch sets the two apart. A batch
    of one class teaches nothing until it is replayed. The arguments are those of `er`.
    """
    storage = Storage.of(buffer_size, buffer, store_bytes)
    checks.number("strength", strength)
    checks.count("replay_size", replay_size, optional=True)

    def objective(_: AnyReservoir, step: Step) -> jax.Array:
        batch, logits = step.batch, step.output.logits
        counts = jnp.zeros(logits.shape[1], jnp.int32).at[batch.labels].add(batch.mask)
        active = step.active(batch.task) & (step.sum(counts) > 0)[None]
        values = losses.cross_entropy(logits, batch.labels, active)
        return step.mean(step.weighted(values, batch), batch.mask)

    return Mechanism(
        "er_ace",
        init=lambda spec, context: storage.reservoir(spec),
        sample=functools.partial(sample_or_current_batch, size=replay_size),
        objective=objective,
        loss=functools.partial(replayed_loss, strength=strength),
        observe=offer_batch,
        needs_classes=True,
    )


ENTRIES = [
    Entry(
        "er-ace",
        "replay, with new examples scored among their batch's classes alone",
        er_ace,
        hyperparameter="strength",
    )
]
