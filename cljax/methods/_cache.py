"""A cache of examples that finished tasks share equally."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax import _devices
from cljax._arrays import LAST, concatenate, length, ranks_within, select, take
from cljax.data import Batch, Task
from cljax.methods._reservoir import Reservoir


class Cache(NamedTuple):
    """Each task's examples stand in a random order, and the cache keeps the front of every line.

    So shares differ by at most one, unless a task has too few examples, and each is a uniform
    sample of its task. It is the same on all devices.
    """

    examples: Batch  # the filled slots come first
    ranks: jax.Array  # each one's place in its task's line

    @classmethod
    def like(cls, empty: Reservoir) -> "Cache":
        return cls(empty.examples, jnp.full(length(empty.examples), LAST, jnp.int32))

    def sample(self, key: jax.Array, size: int, axis_name: str | None) -> Batch:
        return Reservoir(self.examples, self.examples.mask.sum()).sample(key, size, axis_name)

    def merge(self, new: "Cache") -> "Cache":
        """Thins both to this one's capacity. A task that has come back replaces its old entries."""
        old = self.examples
        returned = jnp.isin(old.task, jnp.where(new.examples.mask, new.examples.task, -1))
        both = concatenate(self, new)
        ranks = jnp.concatenate([jnp.where(returned, LAST, self.ranks), new.ranks])
        kept = jnp.argsort(ranks, stable=True)[: len(self.ranks)]
        examples = take(both.examples, kept)
        examples = select(ranks[kept] < LAST, examples, optax.tree.zeros_like(examples))
        return Cache(examples, ranks[kept])


def candidates(
    task: Task, size: int, key: jax.Array, axis_name: str | None, by: str = "owners"
) -> Cache:
    """At most `size` of a stage's examples, the same however they are spread over devices.

    The lines are those of tasks, or with `by="labels"` those of classes.
    """
    places = _devices.positions(task.capacity, axis_name)
    noise = jax.vmap(lambda k: jax.random.bits(k, (), jnp.uint32))(
        _devices.example_keys(key, places)
    )
    owners = jnp.where(task.mask, getattr(task, by), LAST)
    noise, owners = _devices.gather((noise, owners), axis_name)
    ranks = jnp.where(owners < LAST, ranks_within(owners, noise), LAST)
    front = jnp.lexsort((owners, ranks))[:size]
    return Cache(fetch(task, front, axis_name), ranks[front])


def fetch(task: Task, places: jax.Array, axis_name: str | None) -> Batch:
    """The examples at `places` among all devices'. Where there is none, they are 0 and masked."""
    own = places - _devices.positions(task.capacity, axis_name)[0]
    here = (own >= 0) & (own < task.size)
    batch = task.batch(jnp.where(here, own, 0))
    found = _devices.total(select(here, batch, optax.tree.zeros_like(batch)), axis_name)
    return optax.tree.cast_like(found, batch)
