"""A uniform sample of a stream of examples (Vitter, 1985)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax._arrays import length, take
from cljax._devices import count_devices, example_positions, gather_examples
from cljax.data import Batch, Spec
from cljax.data._problem import zero_labels
from cljax.data._task import completed
from cljax.methods.parts._bytes import empty_bytes, pack_bytes, unpack_bytes
from cljax.typing import PyTree


class Reservoir(NamedTuple):
    """A buffer that holds every example offered to it with the same probability.

    It is the same on all devices, provided that they pass the same key.

    Attributes:
      examples: A slot for each stored example. Its mask says which are filled.
      offered: How many examples it has been offered, kept or not.
    """

    examples: Batch
    offered: jax.Array

    @classmethod
    def empty(
        cls, capacity: int, spec: Spec, extras: PyTree = None, *, store_bytes: bool = False
    ) -> "Reservoir":
        """A buffer with `capacity` slots, none of them filled.

        `extras` shows what is stored with one example, each leaf an array or a `ShapeDtypeStruct`.
        `store_bytes` keeps images in a quarter of the room, each pixel within half a grey level.
        `add` and `sample` then convert them.
        """
        extras = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), extras)
        zeros = jnp.zeros(capacity, jnp.int32)
        labels = (
            zeros
            if spec.problem.has_classes
            else zero_labels(spec.problem, capacity, spec.num_classes)
        )
        inputs = empty_bytes(spec.zeros(capacity)) if store_bytes else spec.zeros(capacity)
        return cls(Batch(inputs, labels, zeros, zeros > 0, extras), jnp.int32(0))

    def add(self, batch: Batch, key: jax.Array, axis_name: str | None = None) -> "Reservoir":
        """Offers the unmasked examples of `batch`, as if one after another."""
        batch = gather_examples(completed(batch), axis_name)
        capacity = length(self.examples)
        number = self.offered + jnp.cumsum(batch.mask, dtype=jnp.int32) - 1
        drawn = jax.random.randint(key, number.shape, 0, number + 1, jnp.int32)
        slot = jnp.where(batch.mask, jnp.where(number < capacity, number, drawn), capacity)
        return Reservoir(written(self.examples, batch, slot), number[-1] + 1)

    def sample(self, key: Any, size: int, axis_name: str | None = None) -> Batch:
        """`size` examples over all devices, with replacement, all masked if there is none yet.

        A `size` of the capacity or more gives every stored example once.
        """
        capacity = length(self.examples)
        filled = jnp.minimum(self.offered, capacity)
        whole, size = size >= capacity, min(size, capacity)
        place = example_positions(-(-size // count_devices(axis_name)), axis_name)
        if whole:
            slot, mask = place % jnp.maximum(filled, 1), place < filled
        else:
            slots = jax.random.randint(key, (size,), 0, jnp.maximum(filled, 1), jnp.int32)
            slot, mask = slots[place % size], (place < size) & (filled > 0)
        return unpack_bytes(take(self.examples, slot))._replace(mask=mask)


def as_reservoir(examples: Batch) -> Reservoir:
    """Wraps a batch whose real examples come first, so that it can be sampled."""
    return Reservoir(examples, examples.mask.sum())


def written(stored: Batch, batch: Batch, slots: jax.Array) -> Batch:
    """Writes each example of `batch` to its slot, in turn. A slot past the end drops it."""
    # A scatter's order is undefined, so of two examples that drew one slot, pick the later.
    capacity, place = length(stored), jnp.arange(len(slots), dtype=jnp.int32)
    last = jnp.zeros(capacity, jnp.int32).at[slots].max(place, mode="drop")
    slots = jnp.where(last.at[slots].get(mode="clip") == place, slots, capacity)

    def store(old: jax.Array, new: jax.Array) -> jax.Array:
        return jnp.asarray(old).at[slots].set(new.astype(old.dtype), mode="drop")

    return jax.tree.map(store, stored, pack_bytes(batch, stored))
