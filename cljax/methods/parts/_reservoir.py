"""A uniform sample of the batches that a learner meets."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import buffers
from cljax._batch import completed, unit_weights
from cljax.data import Batch, Spec
from cljax.data._problem import zero_labels
from cljax.methods.parts._bytes import empty_bytes, pack_bytes, unpack_bytes
from cljax.typing import PyTree


class Reservoir(NamedTuple):
    """A `buffers.Reservoir` of a learner's batches, which is made from a `Spec`.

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
        weight = 0 * unit_weights(spec.zeros(capacity))
        return cls(Batch(inputs, labels, zeros, zeros > 0, extras, weight), jnp.int32(0))

    def add(self, batch: Batch, key: jax.Array, axis_name: str | None = None) -> "Reservoir":
        """Offers the unmasked examples of `batch`, as if one after another."""
        batch = pack_bytes(completed(batch), self.examples)
        return Reservoir(*buffers.Reservoir(*self).add(batch, key, axis_name))

    def sample(self, key: Any, size: int, axis_name: str | None = None) -> Batch:
        """`size` examples over all devices, with replacement, all masked if there is none yet.

        A `size` of the capacity or more gives every stored example once.
        """
        examples, mask = buffers.Reservoir(*self).sample(key, size, axis_name)
        return unpack_bytes(examples)._replace(mask=mask)


def as_reservoir(examples: Batch) -> Reservoir:
    """Wraps a batch whose real examples come first, so that it can be sampled."""
    return Reservoir(examples, examples.mask.sum())
