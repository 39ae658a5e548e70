"""Experience replay, and dark experience replay (Buzzega et al., 2020).

All three keep a reservoir that is offered every example at every step, the first task's included.
"""

import functools

import jax
import jax.numpy as jnp

from cljax import _checks
from cljax._types import Scalar
from cljax.data import Spec
from cljax.methods._core import Context, Entry, Mechanism, Step
from cljax.methods.parts import (
    sample_or_current_batch,
)
from cljax.methods.parts._replaying import logit_error
from cljax.methods.parts._storage import AnyReservoir, Storage, offer_batch


def er(
    buffer_size: int = 200,
    strength: Scalar = 1.0,
    *,
    replay_size: int | None = None,
    buffer: str = "reservoir",
    store_bytes: bool = False,
) -> Mechanism:
    """Adds strength × the learner's mean loss on stored examples.

    Args:
      buffer_size: How many examples are kept.
      strength: The replayed batch's weight, against 1 for the new batch.
      replay_size: How many are replayed in a step. By default, as many as the batch holds.
      buffer: "reservoir" keeps a uniform sample of all examples, and "balanced" one of each class,
        in equal shares.
      store_bytes: Whether images are kept as bytes, as in `Reservoir.empty`.
    """
    _checks.number("strength", strength)
    return _replay("er", Storage.of(buffer_size, buffer, store_bytes), replay_size, None, strength)


def der(
    buffer_size: int = 200,
    alpha: Scalar = 0.5,
    *,
    replay_size: int | None = None,
    buffer: str = "reservoir",
    store_bytes: bool = False,
) -> Mechanism:
    """Adds alpha × the squared error between stored examples' logits now and when they were stored.

    The error is a mean over examples and their active outputs. The rest is as in `er`.
    """
    _checks.number("alpha", alpha)
    return _replay("der", Storage.of(buffer_size, buffer, store_bytes), replay_size, alpha, None)


def derpp(
    buffer_size: int = 200,
    alpha: Scalar = 0.5,
    beta: Scalar = 0.5,
    *,
    replay_size: int | None = None,
    buffer: str = "reservoir",
    store_bytes: bool = False,
) -> Mechanism:
    """DER++: `der`'s term, and `er`'s with weight `beta`.

    One replayed batch serves both terms. The paper draws two, for the same expected gradient.
    """
    _checks.number("alpha", alpha)
    _checks.number("beta", beta)
    return _replay("derpp", Storage.of(buffer_size, buffer, store_bytes), replay_size, alpha, beta)


def _replay(
    name: str, storage: Storage, replay_size: int | None, on_logits: Scalar, on_labels: Scalar
) -> Mechanism:
    if replay_size is not None:
        _checks.count("replay_size", replay_size)

    def init(spec: Spec, context: Context) -> AnyReservoir:
        logits = jax.eval_shape(lambda: context.forward(spec.zeros(1), context.task).logits[0])
        return storage.reservoir(spec, None if on_logits is None else logits)

    def loss(buffer: AnyReservoir, step: Step) -> jax.Array:
        batch, logits = step.sampled, step.sampled_output.logits
        values = jnp.zeros(len(logits), logits.dtype)
        if on_labels is not None:
            values += on_labels * step.loss(logits, batch)
        if on_logits is not None:
            values += on_logits * logit_error(logits, batch.extras, step.active(batch.task))
        return step.mean(values, batch.mask)

    def observe(buffer: AnyReservoir, step: Step) -> AnyReservoir:
        return offer_batch(buffer, step, None if on_logits is None else step.output.logits)

    sample = functools.partial(sample_or_current_batch, size=replay_size)
    return Mechanism(name, init=init, sample=sample, loss=loss, observe=observe)


ENTRIES = [
    Entry("er", "experience replay", er, hyperparameter="strength"),
    Entry("der", "dark experience replay", der, hyperparameter="alpha"),
    Entry("derpp", "DER++: replay of logits and labels", derpp, hyperparameter="beta"),
]
