"""A replay buffer for any pytree of arrays, as pure functions."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from cljax import checks
from cljax._arrays import concatenate, describe_examples, length, select, take, written
from cljax._batch import real_examples
from cljax._devices import count_devices, example_positions, gather_examples
from cljax._errors import InputError
from cljax._meshes import explicit_mesh, specs_of, with_auto_axes
from cljax.typing import PyTree

__all__ = ["Reservoir"]


class Reservoir(NamedTuple):
    """Holds every example offered to it with the same probability (Vitter, 1985).

    A batch is any pytree of arrays with a leading axis of examples. Under `pmap` or `shard_map`,
    give the `axis_name`, and the same key on all devices: each then holds the same examples.

    >>> batch = {"x": jnp.arange(3.0), "y": jnp.arange(3)}
    >>> buffer = Reservoir.empty(100, batch).add(batch, jax.random.key(0))
    >>> examples, real = buffer.sample(jax.random.key(1), 5)
    >>> examples["x"].shape, bool(real.all())
    ((5,), True)

    Attributes:
      examples: A slot for each stored example. The filled ones come first.
      offered: How many examples it has been offered, kept or not.
    """

    examples: PyTree
    offered: jax.Array

    @classmethod
    def empty(cls, capacity: int, batch: PyTree) -> "Reservoir":
        """Makes room for `capacity` examples like those of `batch`, which may be shapes alone."""
        checks.count("capacity", capacity)
        shapes = jax.eval_shape(lambda batch: (batch, real_examples(batch)), batch)[0]
        slots = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape[1:]), x.dtype), shapes)
        return cls(slots, jnp.int32(0))

    def add(self, batch: PyTree, key: jax.Array, axis_name: str | None = None) -> "Reservoir":
        """Offers the examples as if one after another, but for the padding of a `data.Batch`."""
        _check_fit(batch, self.examples)
        if explicit_mesh((self, batch)):
            add = functools.partial(Reservoir.add, axis_name=axis_name)
            return with_auto_axes(add, self, batch, key, specs=lambda: specs_of(self))
        batch, real = gather_examples((batch, real_examples(batch)), axis_name)
        capacity = length(self.examples)
        number = self.offered + jnp.cumsum(real, dtype=jnp.int32) - 1
        drawn = jax.random.randint(key, number.shape, 0, number + 1, jnp.int32)
        slots = jnp.where(real, jnp.where(number < capacity, number, drawn), capacity)
        return Reservoir(written(self.examples, batch, slots), number[-1] + 1)

    def sample(
        self, key: jax.Array, size: int, axis_name: str | None = None
    ) -> tuple[PyTree, jax.Array]:
        """Draws `size` examples over all devices, with replacement, and marks those that are real.

        None is, while the buffer is empty. A `size` of the capacity or more gives the capacity,
        with every stored example marked once.
        """
        checks.count("size", size)
        if explicit_mesh(self):
            sample = functools.partial(Reservoir.sample, size=size, axis_name=axis_name)
            return with_auto_axes(sample, self, key)
        capacity = length(self.examples)
        filled = jnp.minimum(self.offered, capacity)
        whole, size = size >= capacity, min(size, capacity)
        place = example_positions(-(-size // count_devices(axis_name)), axis_name)
        if whole:
            slot, real = place % jnp.maximum(filled, 1), place < filled
        else:
            slots = jax.random.randint(key, (size,), 0, jnp.maximum(filled, 1), jnp.int32)
            slot, real = slots[place % size], (place < size) & (filled > 0)
        return take(self.examples, slot), real

    def replay(
        self, batch: PyTree, key: jax.Array, axis_name: str | None = None
    ) -> tuple[PyTree, "Reservoir"]:
        """Gives the batch joined to as many stored examples, and the buffer that was offered it.

        While the buffer is empty, the batch stands in for those. So a mean loss needs no mask.
        """
        if explicit_mesh((self, batch)):
            replay = functools.partial(Reservoir.replay, axis_name=axis_name)
            return with_auto_axes(replay, self, batch, key, specs=lambda: specs_of((batch, self)))
        batch, (for_draw, for_offer) = jax.tree.map(jnp.asarray, batch), jax.random.split(key)
        after, size = self.add(batch, for_offer, axis_name), length(batch)
        filled = jnp.clip(self.offered, 1, length(self.examples))
        slots = jax.random.randint(for_draw, (size * count_devices(axis_name),), 0, filled)
        stored = take(self.examples, slots[example_positions(size, axis_name)])
        return concatenate(batch, select(self.offered > 0, stored, batch)), after


def _check_fit(batch: PyTree, stored: PyTree) -> None:
    """A scatter would broadcast a smaller example, and round a float to an integer."""

    def fits(new: jax.Array, old: jax.Array) -> bool:
        new_is_real, old_is_real = (jnp.issubdtype(x.dtype, jnp.inexact) for x in (new, old))
        return new.shape[1:] == old.shape[1:] and old_is_real >= new_is_real

    alike = jax.tree.structure(batch) == jax.tree.structure(stored)  # type: ignore[operator]
    if not alike or not jax.tree.all(jax.tree.map(fits, batch, stored)):
        came, held = describe_examples(batch), describe_examples(stored)
        raise InputError(f"The buffer holds examples of {held}, and was offered {came}.")
