"""Keeps a state in each host's own memory while the devices overwrite theirs."""

import jax
import numpy as np

from cljax._arrays import is_key
from cljax.training._parallel.weights import from_shares
from cljax.typing import PyTree


class HostCopy:
    """This process's shards of an array, each once."""

    def __init__(self, x: jax.Array) -> None:
        self._shape, self._sharding = x.shape, x.sharding
        shards = {repr(shard.index): shard.data for shard in x.addressable_shards}
        # `np.array` alone would leave a second copy cached in the shard.
        self._shares = {index: np.array(shard.copy()) for index, shard in shards.items()}

    def restore(self) -> jax.Array:
        return from_shares(self._shape, self._sharding, lambda index: self._shares[repr(index)])


def to_host(tree: PyTree) -> PyTree:
    """A key, which NumPy cannot hold, is copied on its device."""

    def one(x: jax.Array) -> HostCopy | jax.Array:
        return x.copy() if is_key(x) else HostCopy(x) if isinstance(x, jax.Array) else x

    return jax.tree.map(one, tree)


def to_devices(tree: PyTree) -> PyTree:
    """Undoes `to_host`, and leaves any other array as it is."""
    return jax.tree.map(lambda x: x.restore() if isinstance(x, HostCopy) else x, tree)
