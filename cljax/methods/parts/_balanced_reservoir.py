"""A sample of a stream in which classes have equal shares (Chrysakis and Moens, 2020)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax._arrays import MAX_INT32, length, sizes_of_groups, written
from cljax._batch import completed
from cljax._batching import when
from cljax._devices import gather_examples
from cljax._errors import InputError
from cljax.data import Batch, Spec
from cljax.methods.parts._bytes import pack_bytes
from cljax.methods.parts._reservoir import Reservoir
from cljax.typing import PyTree


class BalancedReservoir(NamedTuple):
    """A reservoir in which the largest class makes room, so that a rare one keeps all it has.

    Each example gets a random priority, and a class evicts its highest. A class that has lost an
    example never grows again, so each holds a uniform sample of its own. Where tasks share a class,
    as in Domain-IL, they divide its room in the same way.

    Attributes:
      examples: A slot for each stored example. The filled ones come first.
      offered: How many examples it has been offered, kept or not.
      lots: [slot]: its example's priority.
      counts: [class]: how many are stored.
    """

    examples: Batch
    offered: jax.Array
    lots: jax.Array
    counts: jax.Array

    @classmethod
    def empty(
        cls, capacity: int, spec: Spec, extras: PyTree = None, *, store_bytes: bool = False
    ) -> "BalancedReservoir":
        """Makes an empty buffer, with the arguments of `methods.Reservoir.empty`."""
        if not spec.problem.has_classes:
            raise InputError(f"A balanced buffer needs classes, and {spec.problem.name} has none.")
        examples, offered = Reservoir.empty(capacity, spec, extras, store_bytes=store_bytes)
        priorities, counts = jnp.zeros(capacity, jnp.int32), jnp.zeros(spec.num_classes, jnp.int32)
        return cls(examples, offered, priorities, counts)

    def add(
        self, batch: Batch, key: jax.Array, axis_name: str | None = None, *, greedy: bool = False
    ) -> "BalancedReservoir":
        """As `methods.Reservoir.add`. If `greedy`, a full class keeps what it has."""
        batch, capacity = gather_examples(completed(batch), axis_name), length(self.examples)
        numbers = self.offered + jnp.cumsum(batch.mask, dtype=jnp.int32) - 1
        drawn = (jax.random.bits(key, numbers.shape, jnp.uint32) >> 1).astype(jnp.int32)
        classes, places = len(self.counts), jnp.arange(capacity)

        def groups_of(examples: Batch) -> jax.Array:
            """A group is a class within a task."""
            groups = examples.labels.astype(jnp.int32) + classes * examples.task
            return jnp.where(examples.mask, groups, -1)

        def offer(held: tuple[jax.Array, ...], example: tuple[jax.Array, ...]) -> tuple[Any, Any]:
            labels, groups, sizes, priorities, counts = held
            label, group, priority, number = example
            has_room, size = number < capacity, jnp.sum(groups == group, dtype=jnp.int32)
            loser = jnp.where(counts[label] + 1 >= counts.max(), label, counts.argmax())
            rivals = jnp.where(labels == loser, sizes, -1)
            within = (loser == label) & (size + 1 >= rivals.max())
            own = jnp.where(
                jnp.where(within, groups == group, rivals == rivals.max()), priorities, -1
            )
            slot = jnp.where(own == own.max(), places, capacity).min()
            enters = (group >= 0) & (has_room | ~within | ((priority < own.max()) & (not greedy)))
            slot = jnp.where(enters, jnp.where(has_room, number, slot), capacity)
            evicts, stays = enters & ~has_room, places != slot
            left = jnp.where(evicts, groups[jnp.minimum(slot, capacity - 1)], MAX_INT32)
            groups = jnp.where(stays, groups, group)
            sizes = jnp.where(groups == group, size + enters, sizes) - (groups == left)
            counts += enters & (jnp.arange(classes) == label)
            counts -= evicts & (jnp.arange(classes) == loser)
            labels = jnp.where(stays, labels, label)
            priorities = jnp.where(stays, priorities, priority)
            return (labels, groups, sizes, priorities, counts), slot

        labels, groups = self.examples.labels, groups_of(self.examples)
        latest = jnp.full_like(self.counts, -1).at[labels].max(groups)[labels]
        shared = (self.examples.mask & (groups != latest)).any()  # or else no sort is needed
        counted = jnp.asarray(self.counts)[labels]
        sizes = when(shared, lambda: sizes_of_groups(groups), counted, masked=True)
        held = labels, groups, sizes, self.lots, self.counts
        new = batch.labels.astype(jnp.int32), groups_of(batch), drawn, numbers
        (*_, priorities, counts), slots = jax.lax.scan(offer, jax.tree.map(jnp.asarray, held), new)
        examples = written(self.examples, pack_bytes(batch, self.examples), slots)
        return BalancedReservoir(examples, numbers[-1] + 1, priorities, counts)

    def sample(self, key: jax.Array, size: int, axis_name: str | None = None) -> Batch:
        """Draws a batch, as `methods.Reservoir.sample` does."""
        return Reservoir(self.examples, self.offered).sample(key, size, axis_name)
