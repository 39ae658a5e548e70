"""Keeps `vmap` from batching what all members of its batch share.

A `cond` whose predicate is batched runs both its branches.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.custom_batching import custom_vmap

from cljax.typing import PyTree


@custom_vmap
def any_under_vmap(flag: jax.Array) -> jax.Array:
    """Gives `flag`, or under `vmap` whether any member has it. `cond` then runs only one branch."""
    return flag


@any_under_vmap.def_vmap
def _any_in_batch(size: int, batched: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return any_under_vmap(flags.any(0) if batched[0] else flags), False


def when(
    due: jax.Array, compute: Callable[[], PyTree], otherwise: PyTree, *, masked: bool = False
) -> PyTree:
    """Gives `compute()` if it is due, and else `otherwise`, whose dtypes it takes.

    Unlike `jax.lax.cond`, it skips the work under `vmap` too, unless some member needs it. A GPU
    waits for the host at each branch, so within a step give `masked=True`: only a CPU then skips
    the work, and an accelerator does it and masks the result, which must be finite.
    """

    def chosen() -> PyTree:
        return optax.tree.where(due, optax.tree.cast_like(compute(), otherwise), otherwise)

    def branch() -> PyTree:
        return jax.lax.cond(any_under_vmap(due), chosen, lambda: otherwise)

    return jax.lax.platform_dependent(cpu=branch, default=chosen) if masked else branch()


def unbatched_leaves(fn: Callable[..., PyTree], mapped: PyTree, *shared: Any) -> PyTree:
    """Marks the leaves of `fn(mapped, *shared)` that do not depend on `mapped`. It only traces.

    The leaves of `mapped` come with a leading axis, as for `vmap`.
    """
    found = []

    @custom_vmap
    def watch(tree: PyTree) -> PyTree:
        return tree

    @watch.def_vmap
    def note(size: int, batched: list[PyTree], tree: PyTree) -> tuple[PyTree, PyTree]:
        found.append(batched[0][0])
        return tree, batched[0]

    def watched(member: PyTree, shared: Any) -> PyTree:
        return watch((jax.tree.map(jnp.asarray, fn(member, *shared)), member))

    jax.eval_shape(jax.vmap(watched, (0, None)), mapped, shared)
    return jax.tree.map(lambda batched: not batched, found[0])
