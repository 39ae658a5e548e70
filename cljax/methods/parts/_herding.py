"""Herding: keeps the examples whose mean feature stays nearest to their class's (Welling, 2009)."""

import jax
import jax.numpy as jnp

from cljax._arrays import MAX_INT32, exact_matmul, unit_rows
from cljax._errors import InputError
from cljax.data import Spec, Task
from cljax.methods._core import Context
from cljax.methods.parts._balanced_buffer import BalancedBuffer, fetch_examples
from cljax.methods.parts._features import Features, task_features
from cljax.methods.parts._storage import Storage


def empty_exemplars(name: str, storage: Storage, spec: Spec, least_a_class: int) -> BalancedBuffer:
    """Makes an empty memory, and refuses one with no room for so many examples a class."""
    if (size := storage.size) < (least := least_a_class * spec.num_classes):
        raise InputError(
            f"{name} needs {least_a_class} or more examples of each of {spec.num_classes} classes: "
            f"a buffer_size of {least}, not {size}."
        )
    return storage.cache(spec)


def herd_exemplars(
    name: str, memory: BalancedBuffer, task: Task, context: Context
) -> BalancedBuffer:
    """Adds a task's herded examples. Classes share the memory, and each keeps its lowest ranks."""
    examples, size = task_features(name, task, context), len(memory.ranks)
    examples = examples._replace(features=unit_rows(examples.features))
    ranks = herd(examples, len(context.classes.seen), size)
    front = jnp.lexsort((examples.labels, ranks))[:size]
    return memory.merge(BalancedBuffer(fetch_examples(task, front, context), ranks[front]))


def herd(examples: Features, num_classes: int, size: int) -> jax.Array:
    """Ranks examples within their classes, until `size` have a rank. The rest get `MAX_INT32`.

    In each round every class adds the example that brings the chosen ones' mean closest to its own.
    """
    z, labels, mask = examples
    places, counts = jnp.arange(len(z)), examples.members(num_classes).sum(0)
    means = examples.sums(num_classes) / jnp.maximum(counts, 1)[:, None]

    def add_round(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        turn, ranks = carry  # no float is carried, so gradients can pass the loop by
        free = mask & (ranks == MAX_INT32)
        taken = exact_matmul(examples._replace(mask=ranks < MAX_INT32).members(num_classes).T, z)
        wanted = (turn + 1) * means - taken
        errors = jnp.where(free, jnp.sum((z - wanted[labels]) ** 2, 1), jnp.inf)
        least = jax.ops.segment_min(errors, labels, num_classes)[labels]
        # An error that is NaN ties too, so that the loop ends.
        tied = jnp.where(free & ~(errors > least), places, len(z))
        first = jax.ops.segment_min(tied, labels, num_classes)[labels]
        return turn + 1, jnp.where(places == first, turn, ranks)

    def goes_on(carry: tuple[jax.Array, jax.Array]) -> jax.Array:
        return jnp.sum(carry[1] < MAX_INT32) < jnp.minimum(size, mask.sum())

    start = jnp.int32(0), jnp.full(len(z), MAX_INT32, jnp.int32)
    return jax.lax.while_loop(goes_on, add_round, start)[1]
