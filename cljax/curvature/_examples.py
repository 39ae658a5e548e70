"""The examples and labels over which a Fisher is a mean."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from cljax import checks
from cljax._arrays import chunked_sum, expand_like, length, take
from cljax._devices import example_positions, sum_over_devices
from cljax._errors import InputError
from cljax.typing import PyTree

FISHER_KINDS = ("empirical", "sampled", "exact")
MOST_EXAMPLES = 1024  # in a chunk, by default
_MOST_NUMBERS = 2**24  # in a chunk's per-example gradients, by default


class Examples:
    def __init__(
        self,
        inputs: PyTree,
        labels: jax.Array | None,
        kind: str,
        key: jax.Array | None,
        mask: jax.Array | None,
        axis_name: str | None,
        regression: bool = False,
        weights: jax.Array | None = None,
    ) -> None:
        checks.choice("kind of Fisher", kind, FISHER_KINDS)
        if kind == "empirical" and labels is None:
            raise InputError("The empirical Fisher needs labels.")
        if kind == "sampled" and key is None:
            raise InputError("The sampled Fisher needs a key.")
        self.size = size = length(inputs)
        self._regression = regression
        for name, values in (("labels", labels), ("mask", mask), ("weights", weights)):
            axes = 1 if regression and values is labels else None
            if values is not None and jnp.shape(values)[:axes] != (size,):
                raise InputError(f"{name} must have shape ({size},), got {jnp.shape(values)}.")
        self._counted = jnp.ones(size, bool) if mask is None else jnp.asarray(mask, bool)
        self._weights = None if weights is None else jnp.asarray(weights)
        self._labels, self._axis_name = labels, axis_name
        self._key = key if kind == "sampled" else None

    def label(self, index: jax.Array, logits: jax.Array) -> jax.Array:
        """Gives one example's label, for an empirical or a sampled Fisher."""
        if self._key is None:
            return take(self._labels, index)
        place = example_positions(self.size, self._axis_name)[index]
        key = jax.random.fold_in(self._key, place)
        if self._regression:
            return logits + jax.random.normal(key, logits.shape, logits.dtype)
        return jax.random.categorical(key, logits)

    def weighted(self, index: jax.Array, values: jax.Array) -> jax.Array:
        """Multiplies a chunk's values by their examples' weights."""
        if self._weights is None:
            return values
        return (values * expand_like(self._weights[index], values)).astype(values.dtype)

    def mean(self, total: Callable[[jax.Array, jax.Array], PyTree], chunk_size: int) -> PyTree:
        """`total(index, counted)` sums `weighted` values over a chunk."""
        checks.count("chunk_size", chunk_size)
        sums = chunked_sum(
            lambda index, valid: total(index, valid & self._counted[index]), self.size, chunk_size
        )
        weights = self._counted if self._weights is None else self._weights
        sums, count = sum_over_devices((sums, weights.sum(where=self._counted)), self._axis_name)
        return jax.tree.map(lambda x: x / jnp.where(count == 0, 1, count).astype(x.dtype), sums)


def chunk_for(numbers: int) -> int:
    """How many examples to take at a time, if each needs so many numbers."""
    return max(1, min(MOST_EXAMPLES, _MOST_NUMBERS // max(numbers, 1)))
