"""A batch of examples, which `data` makes public, and what the layers below need of any batch."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from cljax._arrays import describe_shapes, is_traced, length, widened_copy
from cljax._errors import InputError
from cljax.typing import PyTree


class Batch(NamedTuple):
    """The examples of one step, along a leading axis. Only `inputs` and `labels` must be given.

    Attributes:
      inputs: What the model reads: an array, or any pytree of them.
      labels: A class for each example, or else of the problem's shape, such as a regression's
        [example, output].
      task: The task that each example belongs to. By default the current one.
      mask: False for an example that only pads the batch, and does not count. By default all True.
        It is no weight: a number other than 0 or 1 is refused, and under `jit` any float is.
      extras: Whatever a mechanism stores with its examples, such as their earlier logits.
      weight: How much each example counts, by default 1. A loss is Σ weight · loss / Σ weight over
        the batch, so 2 is like two copies. Buffers store it, and `grad` reaches it.
    """

    inputs: PyTree
    labels: jax.Array
    task: Any = None
    mask: Any = None
    extras: PyTree = None
    weight: Any = None


def completed(batch: Batch, current: ArrayLike = 0) -> Batch:
    """Fills in each example's task, mask and weight. The default task is the `current` one."""
    size, labels = length(batch.inputs), jnp.asarray(batch.labels)
    if labels.shape[:1] != (size,):
        raise InputError(f"{size} inputs need labels of shape ({size},), not {labels.shape}.")
    task = jnp.asarray(current if batch.task is None else batch.task, jnp.int32)
    task, weight = jnp.broadcast_to(task, (size,)), unit_weights(batch.inputs)
    if batch.weight is not None:
        weight = checked_weights(batch.weight, size, "weights")
    return batch._replace(labels=labels, task=task, mask=_mask_of(batch), weight=weight)


def _mask_of(batch: Batch) -> jax.Array:
    """A user's mask as one boolean for each example."""
    size, given = length(batch.inputs), True if batch.mask is None else batch.mask
    traced = is_traced(given)
    mask = jnp.asarray(given) if traced else np.asarray(given)
    if mask.shape not in ((), (1,), (size,)):
        raise InputError(f"{size} inputs need a mask of shape ({size},), not {mask.shape}.")
    if traced and jnp.issubdtype(mask.dtype, jnp.inexact):
        raise InputError(f"A mask is true or false, not {mask.dtype}. Give it as booleans.")
    if not traced and (odd := mask[(mask != 0) & (mask != 1)]).size:
        raise InputError(
            f"A mask is true or false, and cannot weigh an example by {odd[0]!s}. Use weight=."
        )
    return jnp.broadcast_to(jnp.asarray(mask, bool), (size,))


def checked_weights(weights: ArrayLike, size: int, name: str) -> jax.Array:
    """A user's weights, as one real number for each of `size` examples."""
    traced = is_traced(weights)
    given = jnp.asarray(weights) if traced else np.asarray(weights)
    if given.shape != (size,):
        raise InputError(f"{size} inputs need {name} of shape ({size},), not {given.shape}.")
    if given.dtype.kind not in "biufV":  # NumPy files bfloat16 under V
        raise InputError(f"{name} must be real numbers, not {given.dtype}.")
    if not traced and (odd := given[~np.isfinite(given) | (given < 0)]).size:
        raise InputError(f"{name} must be finite and at least 0, and one is {odd[0]!s}.")
    return widened_copy(jnp.asarray(given))


def unit_weights(inputs: PyTree) -> jax.Array:
    """Weights of 1 for a batch, as wide as its inputs and in float32 at least."""
    wide = any(x.dtype == jnp.float64 for x in jax.tree.leaves(inputs))
    return jnp.ones(length(inputs), float if wide else jnp.float32)


def real_examples(batch: PyTree) -> Any:
    """Marks the examples of any pytree that count: all, but for the padding of a `Batch`."""
    if isinstance(batch, Batch):
        return _mask_of(batch)
    sizes = {np.shape(x)[:1] for x in jax.tree.leaves(batch)}
    if len(sizes) != 1 or () in sizes:
        raise InputError(
            "A batch must be arrays with one leading axis of examples, got the shapes "
            f"{describe_shapes(batch)}."
        )
    return np.ones(length(batch), bool)
