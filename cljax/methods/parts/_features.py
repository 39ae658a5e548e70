"""A model's features, for the methods that classify by them and not by its head."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax._arrays import exact_matmul, take
from cljax._devices import shard_batch
from cljax._errors import InputError
from cljax.data import Batch, Spec, Task
from cljax.methods._core import Context, Step
from cljax.methods.parts._balanced_buffer import fetch_examples
from cljax.models import Output
from cljax.typing import PyTree

FEATURE_CHUNK = 256  # examples in one pass
# The `Entry.defaults` of a method that learns at a task's end. A stage has at least one step, which
# does nothing here, and so has a small batch.
WITHOUT_TRAINING: dict[str, Any] = {
    "model": "identity",
    "epochs": None,
    "steps": 1,
    "batch_size": 8,
    "learning_rate": 0.0,
}


class Features(NamedTuple):
    """The features of some examples, with their labels.

    Attributes:
      features: [example, feature], and 0 where there is no example.
      labels: Their classes.
      mask: Which rows hold an example.
    """

    features: jax.Array
    labels: jax.Array
    mask: jax.Array

    def members(self, num_classes: int) -> jax.Array:
        """Gives one-hot labels, [example, class], which are 0 where there is no example."""
        one_hot = jax.nn.one_hot(self.labels, num_classes, dtype=self.features.dtype)
        return jnp.where(self.mask[:, None], one_hot, 0)

    def sums(self, num_classes: int) -> jax.Array:
        """Sums the features by class, as [class, feature]."""
        return exact_matmul(self.members(num_classes).T, self.features)


def features_of(name: str, output: Output) -> jax.Array:
    """Flattens an output's features, in float32 at least. `name` is the method's, for errors."""
    if output.features is None:
        raise InputError(f"{name} needs a model that returns (logits, features).")
    z = output.features.reshape(len(output.features), -1)
    return z.astype(jnp.promote_types(z.dtype, jnp.float32))


def zero_means(name: str, spec: Spec, context: Context) -> jax.Array:
    """Makes zeros of [class, feature]."""
    z = jax.eval_shape(lambda: features_of(name, context.forward(spec.zeros(1), context.task)))
    return jnp.zeros((spec.num_classes, z.shape[1]), z.dtype)


def task_features(name: str, task: Task, context: Context) -> Features:
    """Computes the features of a task on all devices, in evaluation mode, unaugmented."""
    features = features_in_chunks(name, task.batch, task.capacity, context)
    return Features(*context.gather((features, task.labels, task.mask)))


def sum_over_features(
    name: str, fn: Callable[[Features], PyTree], task: Task, context: Context
) -> Any:
    """Sums `fn` over chunks of `task_features`, with one chunk in memory at a time."""
    return context.total(lambda batch: fn(_examples(name, batch, context)), task, FEATURE_CHUNK)


def features_at(name: str, task: Task, places: jax.Array, context: Context) -> jax.Array:
    """Computes the features at a few `places` among all devices' examples."""
    own = context.positions(-(-len(places) // context.num_devices))
    batch = take(fetch_examples(task, places, context), own % len(places))
    return context.gather(_examples(name, batch, context).features)[: len(places)]


def _examples(name: str, batch: Batch, context: Context) -> Features:
    z = features_of(name, context.forward(batch.inputs, batch.task))
    return Features(jnp.where(batch.mask[:, None], z, 0), batch.labels, batch.mask)


def features_in_chunks(
    name: str, batch_at: Callable[[jax.Array], Batch], size: int, context: Context
) -> jax.Array:
    """Computes the features of `batch_at(arange(size))` in chunks. Masked ones are 0."""
    return in_chunks(lambda places: _examples(name, batch_at(places), context).features, size)


def in_chunks(fn: Callable[[jax.Array], jax.Array], size: int) -> jax.Array:
    """Computes `fn(arange(size))`, with the model's activations held for one chunk at a time."""
    chunks = -(-size // FEATURE_CHUNK)
    places = jnp.arange(chunks * -(-size // chunks), dtype=jnp.int32).reshape(chunks, -1) % size
    found = jax.lax.map(jax.checkpoint(lambda x: fn(shard_batch(x)), prevent_cse=False), places)
    return jax.lax.collapse(found, 0, 2)[:size]


def hold_statistics(state: Any, model_state: PyTree, step: Step) -> PyTree:
    """A `statistics` hook that keeps the model's running statistics, and so its features, still."""
    return step.model_state


def drifting_features(name: str) -> Callable[[Mapping[str, Any]], list[str]]:
    """Makes the `Entry.doubts` of a method that keeps class means while its network trains."""

    def doubts(config: Mapping[str, Any]) -> list[str]:
        has_rate = config.get("learning_rate") or config.get("peak_rate")
        trains = has_rate and (config.get("backbone") == "trained" or config.get("lora_rank"))
        if trains and config.get("model") != "identity" and config.get("depth") != 0:
            return [f"The features train under {name}, so its old means no longer fit them."]
        return []

    return doubts
