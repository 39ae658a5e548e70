"""Experience replay, and dark experience replay (Buzzega et al., 2020).

All three keep a reservoir that is offered every example at every step, the first task's included.
"""

import functools

import jax
import jax.numpy as jnp

from cljax import _checks, _devices
from cljax._arrays import length, select, take
from cljax._types import Scalar
from cljax.data import Batch, Spec
from cljax.methods._context import Context, Step
from cljax.methods._interface import Mechanism
from cljax.methods._reservoir import Reservoir


def er(
    buffer_size: int = 200, strength: Scalar = 1.0, *, replay_size: int | None = None
) -> Mechanism:
    """Adds strength × the learner's mean loss on stored examples.

    Args:
      buffer_size: How many examples are kept.
      strength: The replayed batch's weight, against 1 for the new batch.
      replay_size: How many are replayed in a step. By default, as many as the batch holds.
    """
    _checks.number("strength", strength)
    return _replay("er", buffer_size, replay_size, None, strength)


def der(
    buffer_size: int = 200, alpha: Scalar = 0.5, *, replay_size: int | None = None
) -> Mechanism:
    """Adds alpha × the squared error between stored examples' logits now and when they were stored.

    The error is a mean over examples and their active outputs. The sizes are as in `er`.
    """
    _checks.number("alpha", alpha)
    return _replay("der", buffer_size, replay_size, alpha, None)


def derpp(
    buffer_size: int = 200,
    alpha: Scalar = 0.5,
    beta: Scalar = 0.5,
    *,
    replay_size: int | None = None,
) -> Mechanism:
    """DER++: `der`'s term, and `er`'s with weight `beta`.

    One replayed batch serves both terms. The paper draws two, for the same expected gradient.
    """
    _checks.number("alpha", alpha)
    _checks.number("beta", beta)
    return _replay("derpp", buffer_size, replay_size, alpha, beta)


def _replay(
    name: str, buffer_size: int, replay_size: int | None, on_logits: Scalar, on_labels: Scalar
) -> Mechanism:
    _checks.count("buffer_size", buffer_size)
    if replay_size is not None:
        _checks.count("replay_size", replay_size)

    def init(spec: Spec, context: Context) -> Reservoir:
        logits = jax.eval_shape(lambda: context.forward(spec.zeros(1), context.task).logits[0])
        return Reservoir.empty(buffer_size, spec, None if on_logits is None else logits)

    def loss(buffer: Reservoir, step: Step) -> jax.Array:
        batch, logits = step.sampled, step.sampled_output.logits
        values = jnp.zeros(len(logits), logits.dtype)
        if on_labels is not None:
            values += on_labels * step.loss(logits, batch)
        if on_logits is not None:
            values += on_logits * logit_error(logits, batch.extras, step.active(batch.task))
        return step.mean(values, batch.mask)

    def observe(buffer: Reservoir, step: Step) -> Reservoir:
        extras = None if on_logits is None else step.output.logits
        return buffer.add(step.original._replace(extras=extras), step.key, step.axis_name)

    sample = functools.partial(drawn_or_lent, size=replay_size)
    return Mechanism(name, init=init, sample=sample, loss=loss, observe=observe)


def logit_error(logits: jax.Array, stored: jax.Array, active: jax.Array) -> jax.Array:
    """Each example's mean squared error over its active outputs."""
    return jnp.sum((logits - stored) ** 2, -1, where=active) / jnp.maximum(active.sum(-1), 1)


def drawn_or_lent(
    buffer: Reservoir, step: Step, size: int | None, count_lent: bool = False
) -> Batch:
    """`size` stored examples, by default as many as are new.

    An empty buffer lends the new ones, or its zeros would reach batch statistics. They are masked,
    unless `count_lent`.
    """
    own = step.original._replace(extras=None)
    new = length(own.inputs)
    size = size or new * _devices.count(step.axis_name)
    batch = buffer.sample(step.key, size, step.axis_name)
    if count_lent:  # so which they are must not depend on the devices
        own = _devices.gather(own, step.axis_name)
        places = _devices.positions(len(batch.mask), step.axis_name)
        lent = take(own, places % length(own))
        lent = lent._replace(
            mask=lent.mask & (places < min(size, length(own), length(buffer.examples)))
        )
    else:
        lent = take(own, jnp.arange(len(batch.mask)) % new)._replace(mask=batch.mask)
    stored = select(buffer.offered > 0, batch._replace(extras=None), lent)
    return stored._replace(extras=batch.extras)
