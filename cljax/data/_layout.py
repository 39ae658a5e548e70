"""The layout of logits that have one row for each example."""

from typing import Any

import jax
import jax.numpy as jnp

from cljax import losses
from cljax._arrays import over_positions
from cljax._factored_logits import Logits, whole
from cljax.typing import PyTree, Scalar


class Layout:
    """Reduces, distils and stores logits, which have a row for each example or for each token.

    A hook gets it as `Context.layout`, and so needs no code of its own for text. Functions of
    logits give one value a row, which `Context.per_example` turns into one value an example. They
    take what `methods.parts.lean_logits` gives too, and then never hold a whole vocabulary.
    """

    def rows(self, x: jax.Array) -> jax.Array:
        """Flattens logits or probabilities to [row, output]."""
        return x

    def real_rows(self, batch: Any) -> jax.Array:
        """Marks the `rows` that are no padding."""
        return batch.mask

    def count_rows(self, batch: Any) -> jax.Array | None:
        """Counts each example's real rows. It gives None where an example is one row."""
        return None

    def per_example(self, values: jax.Array, labels: jax.Array) -> jax.Array:
        """Averages one value a row over each example's real rows."""
        return values

    def examples_at_once(self, most: int) -> int:
        """Says how many examples a pass over a task should take together: `most`, or fewer."""
        return most

    def distillation(
        self, student: Logits, teacher: Logits, active: jax.Array, temperature: Scalar
    ) -> jax.Array:
        """Computes `losses.distillation` for each row."""
        return losses.distillation(whole(student), whole(teacher), active, temperature)

    def sum_of_squares(self, logits: Logits, active: jax.Array) -> jax.Array:
        """Sums each row's squared logits, over the active outputs."""
        logits = whole(logits)
        return jnp.sum(logits**2, -1, where=over_positions(active, logits))

    def store_logits(self, logits: Logits) -> PyTree:
        """Gives what a buffer keeps of the logits, for `logit_error`."""
        return whole(logits)

    def logit_error(self, logits: Logits, stored: PyTree, active: jax.Array) -> jax.Array:
        """Computes each row's mean squared error from `stored`, over the active outputs."""
        logits = whole(logits)
        errors = jnp.sum((logits - stored) ** 2, -1, where=over_positions(active, logits))
        errors = errors.reshape(len(errors), -1).mean(1) if errors.ndim > 1 else errors
        return errors / jnp.maximum(active.sum(-1), 1)

    def store_probabilities(self, logits: Logits, active: jax.Array) -> PyTree:
        """Gives what a buffer keeps of the softmax, for `stored_probabilities`."""
        return jax.nn.softmax(losses.mask_logits(whole(logits), active))

    def stored_probabilities(self, stored: PyTree) -> jax.Array:
        """Gives the probabilities that were kept, as `rows`."""
        return stored

    def probabilities_like(self, stored: PyTree, logits: Logits, active: jax.Array) -> jax.Array:
        """Gives the same probabilities as `stored_probabilities`, by other logits."""
        return self.store_probabilities(logits, active)
