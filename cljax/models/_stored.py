"""Pretrained weights that stay in their files until a device needs its share of them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import mlir

from cljax._trees import Path
from cljax.typing import PyTree


@dataclasses.dataclass(frozen=True, eq=False)
class StoredArray:
    """Stands for one of a model's arrays. `jnp.asarray` reads it whole, and keeps that copy.

    Attributes:
      read: `read(slices)` gives a part, with one slice for each axis.
      path: Its place in the parameters.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[tuple[slice, ...]], np.ndarray] = dataclasses.field(repr=False)
    path: Path

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def read_whole(self) -> np.ndarray:
        return self.read((slice(None),) * self.ndim)

    @functools.cached_property
    def _kept(self) -> np.ndarray:
        return self.read_whole()

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self._kept, dtype, copy=copy)


def as_arrays(tree: PyTree) -> PyTree:
    """Does what `jnp.asarray` does, for an `init`. A trace reads no file, and only notes the array.

    So shapes cost nothing, and a runner can put each shard on its device itself.
    """
    return jax.tree.map(
        lambda x: stored_p.bind(array=x) if isinstance(x, StoredArray) else jnp.asarray(x), tree
    )


stored_p = core.Primitive("stored_array")
stored_p.def_impl(lambda array: jax.device_put(array.read_whole()))
stored_p.def_abstract_eval(lambda array: jax.core.ShapedArray(array.shape, array.dtype))
mlir.register_lowering(stored_p, lambda context, array: [mlir.ir_constant(array.read_whole())])
