"""What a buffer keeps of a sequence's logits, in place of a whole vocabulary for each token."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

_KEPT = 8


class Likeliest(NamedTuple):
    """The few tokens that a model found likeliest at each position, along a last axis."""

    tokens: jax.Array
    log_probabilities: jax.Array

    @classmethod
    def of(cls, logits: jax.Array) -> "Likeliest":
        highest, tokens = jax.lax.top_k(logits, min(_KEPT, logits.shape[-1]))
        return cls(tokens, highest - jax.nn.logsumexp(logits, -1, keepdims=True))

    def read(self, logits: jax.Array) -> jax.Array:
        """The same tokens' log-probabilities by other logits. They fall if any other's rises."""
        own = jnp.take_along_axis(logits, self.tokens, -1)
        return own - jax.nn.logsumexp(logits, -1, keepdims=True)
