"""Losses and scores over labels of which the negative ones are masked."""

from typing import Any

import jax
import jax.numpy as jnp
import optax


def real_tokens(batch: Any) -> jax.Array:
    """[example, position], for a sequence."""
    return batch.mask[:, None] & (batch.labels >= 0)


def mean_over_real(values: jax.Array, labels: jax.Array) -> jax.Array:
    """Each example's mean over the labels that are not negative, and 0 if it has none."""
    return jnp.sum(values, -1, where=labels >= 0) / jnp.maximum(count_real(labels), 1)


def count_real(labels: jax.Array) -> jax.Array:
    return (labels >= 0).sum(-1)


def token_loss(logits: jax.Array, labels: jax.Array, active: Any = None) -> jax.Array:
    return mean_over_real(_cross_entropy(logits, labels), labels)


@jax.custom_jvp
def _cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Its derivative is written out, to pass over a vocabulary's logits as seldom as it can."""
    return jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, labels[..., None], -1)[..., 0]


@_cross_entropy.defjvp
def _cross_entropy_jvp(primals: Any, tangents: Any) -> Any:
    (logits, labels), (change, _) = primals, tangents
    chosen = jax.nn.one_hot(labels, logits.shape[-1], dtype=logits.dtype)
    slope = jnp.exp(logits - jax.nn.logsumexp(logits, -1, keepdims=True)) - chosen
    return _cross_entropy(logits, labels), jnp.sum(slope * change, -1)


def token_accuracy(logits: jax.Array, batch: Any, task: Any) -> jax.Array:
    return mean_over_real(is_correct(logits, batch, task), batch.labels)


def binary_loss(logits: jax.Array, labels: jax.Array, active: Any = None) -> jax.Array:
    return mean_over_real(optax.sigmoid_binary_cross_entropy(logits, labels), labels)


def binary_accuracy(logits: jax.Array, batch: Any, task: Any) -> jax.Array:
    correct = jnp.where(jnp.isfinite(logits), (logits > 0) == (batch.labels > 0.5), jnp.nan)
    return mean_over_real(correct, batch.labels)


def is_correct(logits: jax.Array, batch: Any, task: Any) -> jax.Array:
    """For each label, masked or not. It is NaN where a logit is."""
    return jnp.where(jnp.isfinite(logits.max(-1)), logits.argmax(-1) == batch.labels, jnp.nan)
