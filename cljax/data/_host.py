"""Inputs that stay on the host."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax._devices import data_axis, model_axis, shard_batch, shards_of


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class HostArray:
    """An array that no transformation moves. Compiled code asks the host for rows of it."""

    array: np.ndarray

    def read(self, rows: jax.Array) -> jax.Array:
        mesh = jax.sharding.get_abstract_mesh()
        if (axis := data_axis()) is None or mesh.manual_axes or jnp.ndim(rows) != 1:
            return self._call_back(rows)
        # Each device asks its own host for its own rows. Otherwise the first would read them all.
        axes = tuple(filter(None, (axis, model_axis())))
        padded = jnp.pad(rows, (0, -len(rows) % math.prod(map(shards_of, axes))), "edge")
        own: Any = {"in_specs": jax.P(axes), "out_specs": jax.P(axes), "check_vma": False}
        return shard_batch(jax.shard_map(self._call_back, **own)(padded)[: len(rows)])

    def _call_back(self, rows: jax.Array) -> jax.Array:
        dtype = jax.dtypes.canonicalize_dtype(self.array.dtype)
        shape = jax.ShapeDtypeStruct(jnp.shape(rows) + self.array.shape[1:], dtype)
        return jax.pure_callback(self._read, shape, rows, vmap_method="expand_dims")

    def _read(self, rows: jax.Array) -> np.ndarray:
        return np.asarray(self.array[np.asarray(rows)])
