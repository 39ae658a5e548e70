"""A cache of examples that finished tasks share equally."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax import _devices
from cljax._arrays import length, select, take
from cljax.data import Batch, Task
from cljax.methods._reservoir import Reservoir

_EMPTY = 2**31 - 1


class Cache(NamedTuple):
    """Each task's examples stand in a random order, and the cache keeps the front of every line.

    So shares differ by at most one, unless a task has too few examples, and each is a uniform
    sample of its task. It is the same on all devices.
    """

    examples: Batch  # the filled slots come first
    ranks: jax.Array  # each one's place in its task's line

    @classmethod
    def like(cls, empty: Reservoir) -> "Cache":
        return cls(empty.examples, jnp.full(length(empty.examples), _EMPTY, jnp.int32))

    def sample(self, key: jax.Array, size: int, axis_name: str | None) -> Batch:
        return Reservoir(self.examples, self.examples.mask.sum()).sample(key, size, axis_name)

    def merge(self, new: "Cache") -> "Cache":
        """Thins both to this one's capacity. A task that has come back replaces its old entries."""
        old = self.examples
        returned = jnp.isin(old.task, jnp.where(new.examples.mask, new.examples.task, -1))
        both = jax.tree.map(lambda a, b: jnp.concatenate([a, b.astype(a.dtype)]), self, new)
        ranks = jnp.concatenate([jnp.where(returned, _EMPTY, self.ranks), new.ranks])
        kept = jnp.argsort(ranks, stable=True)[: len(self.ranks)]
        examples = take(both.examples, kept)
        examples = select(ranks[kept] < _EMPTY, examples, optax.tree.zeros_like(examples))
        return Cache(examples, ranks[kept])


def candidates(task: Task, size: int, key: jax.Array, axis_name: str | None) -> Cache:
    """At most `size` of a stage's examples, the same however they are spread over devices."""
    places = _devices.positions(task.capacity, axis_name)
    noise = jax.vmap(lambda k: jax.random.bits(k, (), jnp.uint32))(
        _devices.example_keys(key, places)
    )
    owners = jnp.where(task.mask, task.owners, _EMPTY)
    noise, owners = _devices.gather((noise, owners), axis_name)
    order = jnp.lexsort((noise, owners))
    owners = owners[order]
    ranks = jnp.arange(len(order), dtype=jnp.int32) - jnp.searchsorted(owners, owners)
    ranks = jnp.where(owners < _EMPTY, ranks, _EMPTY).astype(jnp.int32)
    front = jnp.argsort(ranks, stable=True)[:size]

    own = order[front] - places[0]
    here = (own >= 0) & (own < task.size)
    batch = task.batch(jnp.where(here, own, 0))
    found = _devices.total(select(here, batch, optax.tree.zeros_like(batch)), axis_name)
    return Cache(optax.tree.cast_like(found, batch), ranks[front])
