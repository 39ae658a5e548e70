"""Reductions over a named axis that mean the same under `pmap`, `shard_map` and `vmap`.

With `axis_name=None` each is the single-device formula, which is also the right one under `jit`
with sharded inputs.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P

from cljax.typing import PyTree

# The axes of a mesh. That of `training.shard(method, devices)` has the second name for the first.
DATA_AXIS, BATCH_AXIS, MODEL_AXIS, SEEDS_AXIS = "data", "batch", "model", "seeds"


def data_axis(mesh: Any = None) -> str | None:
    """Names the automatic axis that divides batches, of this mesh or else of the current one."""
    mesh = jax.sharding.get_abstract_mesh() if mesh is None else mesh.abstract_mesh
    return next((name for name in (DATA_AXIS, BATCH_AXIS) if name in mesh.auto_axes), None)


def model_axis() -> str | None:
    return MODEL_AXIS if MODEL_AXIS in jax.sharding.get_abstract_mesh().auto_axes else None


def shards_of(axis: str | None) -> int:
    """Gives the size of one of the current mesh's axes, and 1 if it has no such axis."""
    return jax.sharding.get_abstract_mesh().shape.get(axis, 1)


def shard_batch(tree: PyTree) -> PyTree:
    """Under `training.shard`, asks the compiler to divide the leading axes among the devices."""
    return jax.tree.map(lambda x: _constrained(x, data_axis()), tree)


def shard_tokens(x: jax.Array) -> jax.Array:
    """Does that for [example, position, ...], whose positions the model's axis divides too."""
    return _constrained(x, data_axis(), model_axis())


def shard_features(x: jax.Array) -> jax.Array:
    """Does that for [example, ..., feature], whose features the model's axis divides too."""
    return _constrained(x, data_axis(), *[None] * (x.ndim - 2), model_axis())


def is_under_jit() -> bool:
    """There even a constant is traced, as it is not under a bare `grad` or `vmap`."""
    return isinstance(jax.lax.iota(jnp.int32, 1), jax.core.Tracer)


def _constrained(x: Any, *axes: str | None) -> Any:
    """A single example is left to the compiler, since under `vmap` it is one of a batch.

    On a mesh of several axes, a length that its axis does not divide stays whole. The compiler of
    JAX 0.10 would pad it, and then add the padding into any scatter, such as a lookup's gradient.
    """
    if axes[0] is None or not jnp.ndim(x) or len(x) == 1 or not is_under_jit():
        return x
    size, pairs = jax.sharding.get_abstract_mesh().size, zip(axes, x.shape, strict=False)
    safe = [None if n % shards_of(axis) and shards_of(axis) < size else axis for axis, n in pairs]
    free = [P.UNCONSTRAINED] * (x.ndim - 1) if len(axes) == 1 else []
    return jax.lax.with_sharding_constraint(x, P(*safe, *free))


def count_devices(axis_name: str | None) -> int:
    """How many devices share a batch. Like the other reductions, it takes `context.axis_name`."""
    return 1 if axis_name is None else jax.lax.axis_size(axis_name)


def example_positions(size: int, axis_name: str | None) -> jax.Array:
    """Where this device's `size` examples stand in the whole batch."""
    first = 0 if axis_name is None else jax.lax.axis_index(axis_name) * size
    return first + jnp.arange(size, dtype=jnp.int32)


def example_keys(key: jax.Array, positions: jax.Array) -> jax.Array:
    """One key for each of `example_positions`, so that draws do not depend on the devices."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, positions)


def sum_over_devices(tree: PyTree, axis_name: str | None) -> PyTree:
    """Adds up what each device has counted. A mechanism's state must be the same on all."""
    return tree if axis_name is None else jax.lax.psum(as_varying(tree, axis_name), axis_name)


def mean_over_devices(tree: PyTree, axis_name: str | None) -> PyTree:
    """Turns each device's `Context.mean`, or its gradient, into that of the whole batch."""
    if axis_name is None:
        return tree
    total = sum_over_devices(tree, axis_name)
    return jax.tree.map(lambda x: (x / count_devices(axis_name)).astype(x.dtype), total)


def relative_weights(
    weights: jax.Array, mask: jax.Array, axis_name: str | None, dtype: Any
) -> jax.Array:
    """Scales weights to a mean of 1 over all devices' `mask`. If all are 0, they stay so."""
    weights = jnp.where(mask, weights, 0).astype(float)  # in 64 bits, where they are on
    count, total = sum_over_devices((mask.sum(), weights.sum()), axis_name)
    return (weights * (count / jnp.where(total == 0, 1, total))).astype(dtype)


def as_varying(tree: PyTree, axis_name: str | None) -> PyTree:
    """Readies parameters for a `jax.grad` of your own, by typing them as differing by device.

    `shard_map` sums the gradient of a replicated value over devices and `pmap` does not. With
    respect to the result of this function, both give the local gradient.
    """
    if axis_name is None:
        return tree
    always = jax.lax.axis_index(axis_name) >= 0
    return jax.tree.map(lambda x: jnp.where(always, x, x), tree)


def gather_examples(tree: PyTree, axis_name: str | None) -> PyTree:
    """Joins all devices' examples. Unlike `all_gather`'s, the result is typed as replicated."""
    if axis_name is None:
        return tree

    def join(x: jax.Array) -> jax.Array:
        whole = jnp.zeros((count_devices(axis_name) * len(x), *x.shape[1:]), x.dtype)
        whole = whole.at[example_positions(len(x), axis_name)].set(x)
        return sum_over_devices(whole, axis_name).astype(x.dtype)

    return jax.tree.map(join, tree)
