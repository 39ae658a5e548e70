"""Experience replay (Chaudhry et al., 2019, arXiv:1902.10486), and dark experience replay (Buzzega
et al., 2020, arXiv:2004.07211).

All three keep a reservoir that is offered every example at every step, the first task's included.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from cljax import checks
from cljax.data import Batch, Spec, Task
from cljax.methods import Context, Entry, Mechanism, Step
from cljax.methods.parts import (
    AnyReservoir,
    Storage,
    lean_logits,
    offer_batch,
    offer_task,
    sample_or_current_batch,
    take,
    widened_logits,
)
from cljax.typing import Scalar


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
      store_bytes: Whether images are kept as bytes, as in `methods.Reservoir.empty`.
    """
    checks.number("strength", strength)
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

    The error is a mean over examples and their active outputs. For a sequence it is of the
    log-probabilities of the 8 tokens that were likeliest at each position, and only those are
    stored. The rest is as in `er`.
    """
    checks.number("alpha", alpha)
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
    checks.number("alpha", alpha)
    checks.number("beta", beta)
    return _replay("derpp", Storage.of(buffer_size, buffer, store_bytes), replay_size, alpha, beta)


def _replay(
    name: str, storage: Storage, replay_size: int | None, on_logits: Scalar, on_labels: Scalar
) -> Mechanism:
    checks.count("replay_size", replay_size, optional=True)

    def extras(logits: Any, context: Context) -> Any:
        return None if on_logits is None else context.layout.store_logits(logits)

    def init(spec: Spec, context: Context) -> AnyReservoir:
        def of_one() -> Any:
            return take(
                extras(lean_logits(context.forward(spec.zeros(1), context.task)), context), 0
            )

        return storage.reservoir(spec, jax.eval_shape(of_one))

    def loss(buffer: AnyReservoir, step: Step) -> jax.Array:
        batch, logits = step.sampled, lean_logits(step.sampled_output)
        values = jnp.zeros(len(batch.mask), step.output.logits.dtype)
        if on_labels is not None:
            values += on_labels * step.loss(logits, batch)
        if on_logits is not None:
            errors = step.layout.logit_error(logits, batch.extras, step.active(batch.task))
            values += on_logits * step.per_example(errors, batch)
        return step.mean(values, batch.mask)

    def observe(buffer: AnyReservoir, step: Step) -> AnyReservoir:
        return offer_batch(buffer, step, extras(lean_logits(step.output), step))

    def end_task(buffer: AnyReservoir, task: Task, context: Context) -> AnyReservoir:
        """No step has offered an anchored task's examples."""

        def of_batch(batch: Batch) -> Any:
            return extras(lean_logits(context.forward(batch.inputs, batch.task)), context)

        return offer_task(buffer, task, context, of_batch) if task.anchored else buffer

    def grow(buffer: AnyReservoir, fresh: AnyReservoir, params: Any, context: Context) -> Any:
        if context.is_sequence:  # whose vocabulary stays
            return buffer
        logits = widened_logits(buffer.examples.extras, fresh.examples.extras.shape[1])
        return buffer._replace(examples=buffer.examples._replace(extras=logits))

    sample = functools.partial(sample_or_current_batch, size=replay_size)
    return Mechanism(
        name,
        init=init,
        sample=sample,
        loss=loss,
        observe=observe,
        end_task=end_task,
        needs_boundaries=False,
        grow=None if on_logits is None else grow,
    )


ENTRIES = [
    Entry("er", "experience replay", er, hyperparameter="strength"),
    Entry("der", "dark experience replay", der, hyperparameter="alpha"),
    Entry("derpp", "DER++: replay of logits and labels", derpp, hyperparameter="beta"),
]
