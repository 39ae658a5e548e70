"""Reductions over a named axis that mean the same under `pmap`, `shard_map` and `vmap`.

With `axis_name=None` each is the single-device formula, which is also the right one under `jit`
with sharded inputs.
"""

import jax
import jax.numpy as jnp

from cljax._types import PyTree

BATCH = "batch"  # the axis of the mesh that `training.shard` makes current


def spread(tree: PyTree) -> PyTree:
    """Under `training.shard`, asks the compiler to divide the leading axes among the devices."""
    if BATCH not in jax.sharding.get_abstract_mesh().auto_axes:
        return tree
    spec = jax.sharding.PartitionSpec(BATCH)
    return jax.tree.map(
        lambda x: jax.lax.with_sharding_constraint(x, spec) if jnp.ndim(x) else x, tree
    )


def count(axis_name: str | None) -> int:
    return 1 if axis_name is None else jax.lax.axis_size(axis_name)


def positions(size: int, axis_name: str | None) -> jax.Array:
    """Where this device's `size` examples stand in the whole batch."""
    first = 0 if axis_name is None else jax.lax.axis_index(axis_name) * size
    return first + jnp.arange(size, dtype=jnp.int32)


def example_keys(key: jax.Array, index: jax.Array) -> jax.Array:
    """One key an example, the same however the batch is divided."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, index)


def total(tree: PyTree, axis_name: str | None) -> PyTree:
    return tree if axis_name is None else jax.lax.psum(vary(tree, axis_name), axis_name)


def average(tree: PyTree, axis_name: str | None) -> PyTree:
    if axis_name is None:
        return tree
    return jax.tree.map(lambda x: (x / count(axis_name)).astype(x.dtype), total(tree, axis_name))


def vary(tree: PyTree, axis_name: str | None) -> PyTree:
    """The same values, typed as differing between devices.

    `shard_map` sums the gradient of a replicated value over devices and `pmap` does not. With
    respect to the result of this function, both give the local gradient.
    """
    if axis_name is None:
        return tree
    always = jax.lax.axis_index(axis_name) >= 0
    return jax.tree.map(lambda x: jnp.where(always, x, x), tree)


def gather(tree: PyTree, axis_name: str | None) -> PyTree:
    """Joins all devices' examples. Unlike `all_gather`'s, the result is typed as replicated."""
    if axis_name is None:
        return tree

    def join(x: jax.Array) -> jax.Array:
        whole = jnp.zeros((count(axis_name) * len(x), *x.shape[1:]), x.dtype)
        return total(whole.at[positions(len(x), axis_name)].set(x), axis_name).astype(x.dtype)

    return jax.tree.map(join, tree)
