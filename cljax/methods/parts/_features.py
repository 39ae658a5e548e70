"""A model's features, for the methods that classify by them and not by its head."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax._arrays import chunked_sum, exact_matmul, take
from cljax._devices import (
    count_devices,
    example_positions,
    gather_examples,
    shard_batch,
    sum_over_devices,
)
from cljax._errors import InputError
from cljax._types import PyTree
from cljax.data import Batch, Spec, Task
from cljax.methods._core import Context
from cljax.methods.parts._balanced_buffer import fetch_examples
from cljax.models import Output

CHUNK = 256  # examples in one pass


class Examples(NamedTuple):
    """Those of all devices, as the model sees them."""

    features: jax.Array  # [example, feature], and 0 where there is none
    labels: jax.Array
    mask: jax.Array

    def members(self, num_classes: int) -> jax.Array:
        """[example, class]: 1 where it belongs."""
        one_hot = jax.nn.one_hot(self.labels, num_classes, dtype=self.features.dtype)
        return jnp.where(self.mask[:, None], one_hot, 0)

    def sums(self, num_classes: int) -> jax.Array:
        """[class, feature]."""
        return exact_matmul(self.members(num_classes).T, self.features)


def features_of(name: str, output: Output) -> jax.Array:
    """[example, feature], in float32 at least. `name` is the method's."""
    if output.features is None:
        raise InputError(f"{name} needs a model that returns (logits, features).")
    z = output.features.reshape(len(output.features), -1)
    return z.astype(jnp.promote_types(z.dtype, jnp.float32))


def zero_means(name: str, spec: Spec, context: Context) -> jax.Array:
    """[class, feature]."""
    z = jax.eval_shape(lambda: features_of(name, context.forward(spec.zeros(1), context.task)))
    return jnp.zeros((spec.num_classes, z.shape[1]), z.dtype)


def task_examples(name: str, task: Task, context: Context) -> Examples:
    """From one pass over a task in evaluation mode, with no augmentation."""
    features = features_in_chunks(name, task.batch, task.capacity, context)
    return Examples(*gather_examples((features, task.labels, task.mask), context.axis_name))


def sum_over_task(name: str, fn: Callable[[Examples], PyTree], task: Task, context: Context) -> Any:
    """The sum of `fn` over the pieces of `task_examples`, with one piece in memory at a time."""

    def term(places: jax.Array, valid: jax.Array) -> PyTree:
        batch = task.batch(places)
        return fn(_examples(name, batch._replace(mask=batch.mask & valid), context))

    return sum_over_devices(chunked_sum(term, task.capacity, CHUNK), context.axis_name)


def features_at(name: str, task: Task, places: jax.Array, context: Context) -> jax.Array:
    """Those at a few `places` among all devices' examples. The devices share the pass."""
    axis_name = context.axis_name
    own = example_positions(-(-len(places) // count_devices(axis_name)), axis_name)
    batch = take(fetch_examples(task, places, axis_name), own % len(places))
    return gather_examples(_examples(name, batch, context).features, axis_name)[: len(places)]


def _examples(name: str, batch: Batch, context: Context) -> Examples:
    z = features_of(name, context.forward(batch.inputs, batch.task))
    return Examples(jnp.where(batch.mask[:, None], z, 0), batch.labels, batch.mask)


def features_in_chunks(
    name: str, batch_at: Callable[[jax.Array], Batch], size: int, context: Context
) -> jax.Array:
    """Those of `batch_at(places)` for `size` places. They are 0 where a batch is masked."""
    return in_chunks(lambda places: _examples(name, batch_at(places), context).features, size)


def in_chunks(fn: Callable[[jax.Array], jax.Array], size: int) -> jax.Array:
    """`fn(arange(size))`, with the model's activations held for only a few places at a time."""
    chunks = -(-size // CHUNK)
    places = jnp.arange(chunks * -(-size // chunks), dtype=jnp.int32).reshape(chunks, -1) % size
    found = jax.lax.map(jax.checkpoint(lambda x: fn(shard_batch(x)), prevent_cse=False), places)
    return jax.lax.collapse(found, 0, 2)[:size]


def hold_statistics(state: Any, tree: PyTree, context: Context) -> PyTree:
    """A `trainable` hook that keeps the model's running statistics, and so its features, still."""
    return jax.tree.map(lambda _: tree is not context.model_state, tree)
