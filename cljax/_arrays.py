"""Helpers for batches held in pytrees."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from cljax._types import PyTree


def length(tree: PyTree) -> int:
    return len(jax.tree.leaves(tree)[0])


def take(tree: PyTree, index: jax.Array | slice | int | None) -> PyTree:
    return jax.tree.map(lambda x: jnp.asarray(x)[index], tree)


def select(mask: jax.Array, yes: PyTree, no: PyTree) -> PyTree:
    """`jnp.where` on pytrees, with the mask lined up against each leaf's leading axes."""
    return jax.tree.map(lambda a, b: jnp.where(leading(mask, a), a, b), yes, no)


def leading(values: jax.Array, leaf: jax.Array) -> jax.Array:
    """Reshapes `values` to broadcast against the leading axes of `leaf`."""
    return values.reshape(values.shape + (1,) * (jnp.ndim(leaf) - values.ndim))


def chunked_sum(fn: Callable[[jax.Array, jax.Array], PyTree], size: int, chunk: int) -> PyTree:
    """Sums `fn(index, valid)` over chunks of `range(size)`, holding one chunk at a time.

    Places past the end repeat real indices and are not `valid`.
    """
    chunks = -(-size // chunk)
    chunk = -(-size // chunks)  # the same number of chunks, with the least padding

    @jax.jit
    def term(number: jax.Array) -> PyTree:
        index = number * chunk + jnp.arange(chunk, dtype=jnp.int32)
        return fn(index % size, index < size)

    def add(total: PyTree, number: jax.Array) -> tuple[PyTree, None]:
        return jax.tree.map(jnp.add, total, term(number)), None

    @jax.jit
    def loop(numbers: jax.Array) -> PyTree:
        # `zeros_like` keeps `shard_map`'s types, and the compiler drops the call inside it.
        zeros = jax.tree.map(jnp.zeros_like, term(numbers[0]))
        return jax.lax.scan(jax.checkpoint(add, prevent_cse=False), zeros, numbers)[0]

    return loop(jnp.arange(chunks, dtype=jnp.int32))
