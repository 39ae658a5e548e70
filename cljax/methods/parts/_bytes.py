"""Stored inputs in a byte for each number."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax._arrays import describe_examples
from cljax._errors import InputError
from cljax.data import Batch
from cljax.typing import PyTree


class Bytes(NamedTuple):
    """Images, each channel of each on 256 levels from its lowest value to its highest.

    Those levels lie no further apart than the original's, so a pixel comes back within half a grey
    level, and exactly if the channel reaches from black to white.
    """

    levels: jax.Array
    lowest: jax.Array
    spacing: jax.Array

    @classmethod
    def of(cls, images: jax.Array) -> "Bytes":
        lowest = images.min((1, 2), keepdims=True)
        spacing = (images.max((1, 2), keepdims=True) - lowest) / 255
        levels = jnp.round((images - lowest) / jnp.where(spacing > 0, spacing, 1))
        return cls(jnp.clip(levels, 0, 255).astype(jnp.uint8), lowest, spacing)

    def images(self) -> jax.Array:
        return self.lowest + self.levels * self.spacing


def empty_bytes(inputs: PyTree) -> PyTree:
    """Converts the images among these inputs. Other leaves stay as they are."""

    def is_image(x: jax.Array) -> bool:
        return x.ndim in (3, 4) and jnp.issubdtype(x.dtype, jnp.floating)

    if not any(map(is_image, jax.tree.leaves(inputs))):
        shapes = describe_examples(inputs)
        raise InputError(f"store_bytes is for images that reach the model as floats, not {shapes}.")
    return jax.tree.map(lambda x: Bytes.of(x) if is_image(x) else x, inputs)


def pack_bytes(batch: Batch, like: Batch) -> Batch:
    """Converts a batch's images to bytes, if a buffer's examples `like` are stored so."""

    def pack(stored: Any, x: Any) -> Any:
        return Bytes.of(x) if _is_bytes(stored) else x

    return batch._replace(inputs=jax.tree.map(pack, like.inputs, batch.inputs, is_leaf=_is_bytes))


def unpack_bytes(batch: Batch) -> Batch:
    """Converts a buffer's examples to what a model reads, if they are stored as bytes."""

    def unpack(x: Any) -> Any:
        return x.images() if _is_bytes(x) else x

    return batch._replace(inputs=jax.tree.map(unpack, batch.inputs, is_leaf=_is_bytes))


def _is_bytes(x: Any) -> bool:
    return isinstance(x, Bytes)
