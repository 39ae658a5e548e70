"""Losses on logits, one value an example. Outputs that are not `active` have no effect at all."""

import jax
import jax.numpy as jnp

from cljax._errors import InputError
from cljax.typing import Scalar

__all__ = ["cross_entropy", "distillation", "mask_logits", "squared_error"]


def mask_logits(logits: jax.Array, active: jax.Array | None) -> jax.Array:
    """Gives inactive classes a probability of exactly 0.

    They are set to −1e30 and not to −∞, whose product with a gradient of 0 would be NaN.
    """
    if active is None:
        return logits
    low = max(-1e30, float(jnp.finfo(logits.dtype).min) / 2)
    return jnp.where(jnp.broadcast_to(active, logits.shape), logits, low)


def cross_entropy(
    logits: jax.Array, labels: jax.Array, active: jax.Array | None = None
) -> jax.Array:
    """The usual loss for classes: −log softmax(logits)[label], over the active ones.

    A label outside them gives NaN.

    >>> logits, active = jnp.array([0.0, 0.0, 5.0]), jnp.array([True, True, False])
    >>> round(float(cross_entropy(logits, jnp.array(0), active)), 4)
    0.6931
    """
    if jnp.ndim(labels) >= logits.ndim > 1:
        raise InputError(
            f"Logits of shape {logits.shape} need labels of shape {logits.shape[:-1]}, not "
            f"{jnp.shape(labels)}. A regression needs a loss such as losses.squared_error."
        )
    classes = jnp.broadcast_to(jnp.arange(logits.shape[-1]), logits.shape)
    hit = classes == jnp.asarray(labels)[..., None]
    if active is not None:
        hit &= jnp.broadcast_to(active, logits.shape)
    loss = -jnp.sum(jax.nn.log_softmax(mask_logits(logits, active)), -1, where=hit)
    return jnp.where(hit.any(-1), loss, jnp.nan)


def squared_error(
    outputs: jax.Array, targets: jax.Array, active: jax.Array | None = None
) -> jax.Array:
    """The usual loss for regression: ½ Σ (output − target)², over the active outputs.

    It is a Gaussian's −log p, up to a constant.
    """
    if outputs.shape != targets.shape:
        raise InputError(f"Outputs of shape {outputs.shape} have targets of {targets.shape}.")
    error = outputs - targets
    if active is not None:
        error = jnp.where(jnp.broadcast_to(active, error.shape), error, 0)
    return 0.5 * jnp.sum(error**2, -1)


def distillation(
    student: jax.Array,
    teacher: jax.Array,
    active: jax.Array | None = None,
    temperature: Scalar = 1.0,
) -> jax.Array:
    """How far a student's predictions are from a teacher's.

    It is T² · KL(softmax(teacher / T) ‖ softmax(student / T)), each over the active classes alone.
    Both arguments are logits and both get gradients. With no active class the loss is 0.
    """
    log_p = jax.nn.log_softmax(mask_logits(teacher / temperature, active))
    log_q = jax.nn.log_softmax(mask_logits(student / temperature, active))
    return temperature**2 * jnp.sum(jnp.exp(log_p) * (log_p - log_q), -1)
