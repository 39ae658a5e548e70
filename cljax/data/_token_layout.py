"""The layout of a sequence's logits: [example, position, token], with every token active."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import losses
from cljax._devices import data_axis, shards_of
from cljax._factored_logits import (
    FactoredLogits,
    Logits,
    distillation,
    log_probabilities,
    sum_of_squares,
    top_tokens,
    whole,
)
from cljax.data._layout import Layout
from cljax.data._masked import count_real, mean_over_real
from cljax.typing import Scalar

_KEPT = 8  # tokens a position
_TOKENS_AT_ONCE, _LOGITS_AT_ONCE = 2**12, 2**26


class TopTokens(NamedTuple):
    """The likeliest tokens at each position, which a buffer keeps in place of a vocabulary."""

    tokens: jax.Array
    log_probabilities: jax.Array

    @classmethod
    def of(cls, logits: Logits) -> "TopTokens":
        return cls(*top_tokens(logits, _KEPT))

    def read(self, logits: Logits) -> jax.Array:
        """Gives the same tokens' log-probabilities by other logits."""
        return log_probabilities(logits, self.tokens)


@dataclasses.dataclass(frozen=True)
class TokenLayout(Layout):
    """A row for each position. One whose label is negative is padding."""

    length: int
    vocabulary: int

    def rows(self, x: jax.Array) -> jax.Array:
        return jax.lax.collapse(x, 0, 2)

    def real_rows(self, batch: Any) -> jax.Array:
        return (batch.mask[:, None] & (batch.labels >= 0)).ravel()

    def count_rows(self, batch: Any) -> jax.Array:
        return jnp.where(batch.mask, count_real(batch.labels), 0)

    def per_example(self, values: jax.Array, labels: jax.Array) -> jax.Array:
        return mean_over_real(values, labels)

    def examples_at_once(self, most: int) -> int:
        tokens = min(_TOKENS_AT_ONCE, _LOGITS_AT_ONCE // self.vocabulary)
        return min(most, max(tokens // self.length, shards_of(data_axis())))

    def distillation(
        self, student: Logits, teacher: Logits, active: jax.Array, temperature: Scalar
    ) -> jax.Array:
        if isinstance(student, FactoredLogits) and isinstance(teacher, FactoredLogits):
            return distillation(student, teacher, temperature)
        return losses.distillation(whole(student), whole(teacher), None, temperature)

    def sum_of_squares(self, logits: Logits, active: jax.Array) -> jax.Array:
        return sum_of_squares(logits)

    def store_logits(self, logits: Logits) -> TopTokens:
        return TopTokens.of(logits)

    def logit_error(self, logits: Logits, stored: TopTokens, active: jax.Array) -> jax.Array:
        return jnp.mean((stored.read(logits) - stored.log_probabilities) ** 2, -1)

    def store_probabilities(self, logits: Logits, active: jax.Array) -> TopTokens:
        return TopTokens.of(logits)

    def stored_probabilities(self, stored: TopTokens) -> jax.Array:
        """Gives the kept tokens' probabilities, and that of all others as one."""
        kept = jnp.exp(self.rows(stored.log_probabilities))
        return jnp.concatenate([kept, 1 - kept.sum(1, keepdims=True)], 1)

    def probabilities_like(self, stored: TopTokens, logits: Logits, active: jax.Array) -> jax.Array:
        return self.stored_probabilities(stored._replace(log_probabilities=stored.read(logits)))
