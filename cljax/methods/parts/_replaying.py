"""What methods that replay stored examples share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from cljax._arrays import length, select, take
from cljax.data import Batch
from cljax.methods._core import Step
from cljax.methods.parts._storage import AnyReservoir
from cljax.models._model import lean_logits
from cljax.typing import Params, Scalar


def sample_or_current_batch(buffer: AnyReservoir, step: Step, size: int | None = None) -> Batch:
    """A `sample` hook that draws `size` stored examples, by default as many as are new.

    While the buffer is empty it gives the new ones, masked, since its zeros would otherwise reach
    the batch's statistics.
    """
    new = step.original._replace(extras=None)
    batch = step.draw(buffer, size or step.batch_size)
    lent = take(new, jnp.arange(len(batch.mask)) % length(new.inputs))._replace(mask=batch.mask)
    return select(buffer.offered > 0, batch._replace(extras=None), lent)._replace(
        extras=batch.extras
    )


def widened_logits(stored: jax.Array, outputs: int) -> jax.Array:
    """Gives stored [example, output] logits more outputs, for a `grow` hook.

    An old example is of no new class, so each gets its lowest logit there.
    """
    return jnp.pad(stored, ((0, 0), (0, outputs - stored.shape[1])), "minimum")


def training_loss(step: Step, batch: Batch, keys: jax.Array) -> Callable[[Params], jax.Array]:
    """Makes the learner's mean loss a function of the parameters, in training mode.

    `keys` are the examples', for dropout. The pass moves no running statistic.
    """

    def loss(params: Params) -> jax.Array:
        output = step._apply(params, step.model_state, batch.inputs, batch.task, keys)
        return step.mean(step.loss(lean_logits(output), batch), batch.mask)

    return loss


def loss_gradient(step: Step, batch: Batch, key: jax.Array) -> Params:
    """Computes the gradient of `training_loss`, over all devices."""
    keys = step.example_keys(key, len(batch.mask))
    gradient = jax.grad(training_loss(step, batch, keys))(step.varying(step.params))
    return step.average(gradient)


def replayed_loss(buffer: AnyReservoir, step: Step, strength: Scalar) -> jax.Array:
    """A `loss` hook: the learner's mean loss on what was sampled, times `strength`."""
    values = step.loss(lean_logits(step.sampled_output), step.sampled)
    return strength * step.mean(values, step.sampled.mask)
