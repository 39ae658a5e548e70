"""Losses and scores over labels of which the negative ones are masked."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from cljax._factored_logits import Logits, log_probabilities


def mean_over_real(values: jax.Array, labels: jax.Array) -> jax.Array:
    """Each example's mean over the labels that are not negative, and 0 if it has none."""
    return jnp.sum(values, -1, where=labels >= 0) / jnp.maximum(count_real(labels), 1)


def count_real(labels: jax.Array) -> jax.Array:
    return (labels >= 0).sum(-1)


def token_loss(logits: Logits, labels: jax.Array, active: Any = None) -> jax.Array:
    # A masked label may be any negative number, which is no index.
    values = -log_probabilities(logits, jnp.maximum(labels, 0)[..., None])[..., 0]
    return mean_over_real(values, labels)


def token_accuracy(logits: jax.Array, batch: Any, task: Any) -> jax.Array:
    return mean_over_real(is_correct(logits, batch, task), batch.labels)


def binary_loss(logits: jax.Array, labels: jax.Array, active: Any = None) -> jax.Array:
    return mean_over_real(optax.sigmoid_binary_cross_entropy(logits, labels), labels)


def binary_accuracy(logits: jax.Array, batch: Any, task: Any) -> jax.Array:
    correct = jnp.where(jnp.isfinite(logits), (logits > 0) == (batch.labels > 0.5), jnp.nan)
    return mean_over_real(correct, batch.labels)


def is_correct(logits: jax.Array, batch: Any, task: Any) -> jax.Array:
    """Scores each label, masked or not. The score is NaN where a logit is."""
    return jnp.where(jnp.isfinite(logits.max(-1)), logits.argmax(-1) == batch.labels, jnp.nan)
