"""Maximally interfered retrieval (Aljundi et al., 2019, arXiv:1908.04742)."""

import functools

import jax
import jax.numpy as jnp
import optax

from cljax import checks
from cljax.data import Batch
from cljax.methods import Entry, Mechanism, Step
from cljax.methods.parts import (
    AnyReservoir,
    Storage,
    as_reservoir,
    lean_logits,
    loss_gradient,
    offer_batch,
    replayed_loss,
    sample_or_current_batch,
    take,
    unpack_bytes,
)
from cljax.typing import Params, Scalar


def mir(
    buffer_size: int = 200,
    strength: Scalar = 1.0,
    virtual_rate: Scalar = 0.1,
    *,
    replay_size: int | None = None,
    candidates: int | None = None,
    buffer: str = "reservoir",
    store_bytes: bool = False,
) -> Mechanism:
    """`er` on the stored examples whose loss a step on the new batch alone would raise most.

    That step is virtual, and is plain SGD whatever the optimiser. Candidates are scored in
    evaluation mode. The authors' code leaves the current task's out, which needs boundaries, and
    this does not.

    Args:
      virtual_rate: Of that step. The paper's is its learning rate.
      candidates: How many different stored examples are scored. By default, five for each that is
        replayed.

    The other arguments are those of `er`.
    """
    storage = Storage.of(buffer_size, buffer, store_bytes)
    checks.number("strength", strength)
    checks.number("virtual_rate", virtual_rate, positive=True)
    checks.count("replay_size", replay_size, optional=True)
    checks.count("candidates", candidates, optional=True)

    def sample(stored: AnyReservoir, step: Step) -> Batch:
        size = replay_size or step.batch_size
        checks.count("With this batch or replay_size, candidates", candidates or size, least=size)
        draw, dropout = jax.random.split(step.key)
        noise = jnp.where(stored.examples.mask, jax.random.uniform(draw, (buffer_size,), "f"), -1)
        slots = jax.lax.top_k(noise, min(candidates or 5 * size, buffer_size))[1]
        pool = unpack_bytes(take(stored.examples, slots))

        def loss_at(params: Params) -> jax.Array:
            # A step moves the loss by less than a default product on an accelerator resolves.
            with jax.default_matmul_precision("highest"):
                return step.loss(lean_logits(step.forward(pool.inputs, pool.task, params)), pool)

        gradient = loss_gradient(step, step.batch, dropout)
        ahead = optax.tree.add_scale(step.params, -virtual_rate, gradient)
        rise = jnp.where(pool.mask, loss_at(ahead) - loss_at(step.params), -jnp.inf)
        chosen = take(pool, jax.lax.top_k(rise, min(size, len(rise)))[1])
        return sample_or_current_batch(as_reservoir(chosen), step, size)

    return Mechanism(
        "mir",
        init=lambda spec, context: storage.reservoir(spec),
        sample=sample,
        loss=functools.partial(replayed_loss, strength=strength),
        observe=offer_batch,
    )


ENTRIES = [
    Entry(
        "mir",
        "replay of the examples that the next step would harm most",
        mir,
        hyperparameter="strength",
        small={"replay_size": 3},
    )
]
