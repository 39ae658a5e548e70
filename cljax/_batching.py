"""Keeps `vmap` from batching what all its lanes share.

A `cond` whose predicate is batched runs both its branches.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.custom_batching import custom_vmap

from cljax._types import PyTree


@custom_vmap
def in_any_lane(flag: jax.Array) -> jax.Array:
    """`flag`, or under `vmap` whether any lane has it, which is not batched."""
    return flag


@in_any_lane.def_vmap
def _over_lanes(size: int, batched: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return in_any_lane(flags.any(0) if batched[0] else flags), False


def when(due: jax.Array, compute: Callable[[], PyTree], otherwise: PyTree) -> PyTree:
    """`compute()` in the types of `otherwise`, if it is due. It runs only if some lane's is."""

    def chosen() -> PyTree:
        return optax.tree.where(due, optax.tree.cast_like(compute(), otherwise), otherwise)

    return jax.lax.cond(in_any_lane(due), chosen, lambda: otherwise)


def same_in_all_lanes(fn: Callable[..., PyTree], lane: PyTree, *shared: Any) -> PyTree:
    """For each leaf of `fn(lane, *shared)`, whether it is free of `lane`. It only traces.

    The leaves of `lane` come with a leading axis, as for `vmap`.
    """
    found = []

    @custom_vmap
    def watch(tree: PyTree) -> PyTree:
        return tree

    @watch.def_vmap
    def note(size: int, batched: list[PyTree], tree: PyTree) -> tuple[PyTree, PyTree]:
        found.append(batched[0][0])
        return tree, batched[0]

    def lanes(lane: PyTree, shared: Any) -> None:
        jax.vmap(lambda lane: watch((jax.tree.map(jnp.asarray, fn(lane, *shared)), lane)))(lane)

    jax.eval_shape(lanes, lane, shared)
    return jax.tree.map(lambda batched: not batched, found[0])
