"""What methods that replay stored examples share."""

import jax
import jax.numpy as jnp

from cljax._arrays import length, over_positions, select, take
from cljax._devices import count_devices
from cljax.data import Batch
from cljax.methods._core import Step
from cljax.methods.parts._reservoir import Reservoir


def sample_or_current_batch(buffer: Reservoir, step: Step, size: int | None = None) -> Batch:
    """A `sample` hook that draws `size` stored examples, by default as many as are new.

    While the buffer is empty it gives the new ones, masked, since its zeros would otherwise reach
    the batch's statistics.
    """
    new = step.original._replace(extras=None)
    count = length(new.inputs)
    batch = buffer.sample(step.key, size or count * count_devices(step.axis_name), step.axis_name)
    lent = take(new, jnp.arange(len(batch.mask)) % count)._replace(mask=batch.mask)
    return select(buffer.offered > 0, batch._replace(extras=None), lent)._replace(
        extras=batch.extras
    )


def logit_error(logits: jax.Array, stored: jax.Array, active: jax.Array) -> jax.Array:
    """Each example's mean squared error over its active outputs."""
    errors = jnp.sum((logits - stored) ** 2, -1, where=over_positions(active, logits))
    errors = errors.reshape(len(errors), -1).mean(1) if errors.ndim > 1 else errors
    return errors / jnp.maximum(active.sum(-1), 1)
