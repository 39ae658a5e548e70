"""Resets what an optimiser keeps for some of the weights."""

from typing import Any

import jax
import jax.numpy as jnp

from cljax.typing import Params, PyTree


def reset_moments(opt_state: PyTree, fresh: PyTree, params: Params, mask: PyTree) -> PyTree:
    """`opt_state`, with the entries of `fresh` for each weight that `mask` marks.

    An array belongs to a parameter if it has that shape, and its path ends in that parameter's. So
    it finds moments within `optax.chain`, `masked` and `partition` alike.
    """
    marks = jax.tree.map(lambda x, mark: jnp.broadcast_to(mark, x.shape), params, mask)
    by_path = dict(jax.tree.leaves_with_path(marks))

    def reset(path: tuple[Any, ...], now: jax.Array, start: jax.Array) -> jax.Array:
        tails = (path[cut:] for cut in range(len(path) + 1))
        mark = next((by_path[tail] for tail in tails if tail in by_path), None)
        real = jnp.issubdtype(jnp.result_type(now), jnp.inexact)
        if mark is None or mark.shape != jnp.shape(now) or not real:
            return now
        return jnp.where(mark, start, now)

    return jax.tree.map_with_path(reset, opt_state, fresh)
