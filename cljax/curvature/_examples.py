"""The examples and labels over which a Fisher is a mean."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from cljax import checks
from cljax._arrays import chunked_sum, length, take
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
    ) -> None:
        checks.choice("kind of Fisher", kind, FISHER_KINDS)
        if kind == "empirical" and labels is None:
            raise InputError("The empirical Fisher needs labels.")
        if kind == "sampled" and key is None:
            raise InputError("The sampled Fisher needs a key.")
        self.size = size = length(inputs)
        self._regression = regression
        for name, values in (("labels", labels), ("mask", mask)):
            axes = 1 if regression and values is labels else None
            if values is not None and jnp.shape(values)[:axes] != (size,):
                raise InputError(f"{name} must have shape ({size},), got {jnp.shape(values)}.")
        self._counted = jnp.ones(size, bool) if mask is None else jnp.asarray(mask, bool)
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

    def mean(self, total: Callable[[jax.Array, jax.Array], PyTree], chunk_size: int) -> PyTree:
        """`total(index, counted)` sums over a chunk."""
        checks.count("chunk_size", chunk_size)
        sums = chunked_sum(
            lambda index, valid: total(index, valid & self._counted[index]), self.size, chunk_size
        )
        sums, count = sum_over_devices((sums, self._counted.sum()), self._axis_name)
        return jax.tree.map(lambda x: x / jnp.maximum(count, 1).astype(x.dtype), sums)


def chunk_for(numbers: int) -> int:
    """How many examples to take at a time, if each needs so many numbers."""
    return max(1, min(MOST_EXAMPLES, _MOST_NUMBERS // max(numbers, 1)))
