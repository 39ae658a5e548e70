"""Attention that holds the scores of only a block of queries, in any mode of differentiation.

Its derivative computes each block's scores again, as FlashAttention's does (Dao et al., 2022,
arXiv:2205.14135). That rule is written in forward mode, and JAX transposes it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_QUERIES = 256  # in a block
_MOST_LOOPS = 8  # each is compiled on its own, and skips the keys that are later than its queries

Pair = tuple[jax.Array, jax.Array]


def attention(q: jax.Array, k: jax.Array, v: jax.Array, causal: bool) -> jax.Array:
    """Each is [example, token, head, feature]."""
    q, k, v = (x.swapaxes(1, 2) for x in (q / math.sqrt(q.shape[-1]), k, v))
    grouped = q.reshape(*k.shape[:2], -1, *q.shape[2:])
    return _attention(causal, grouped, k, v)[0].reshape(q.shape).swapaxes(1, 2)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attention(causal: bool, q: jax.Array, k: jax.Array, v: jax.Array) -> Pair:
    """Gives the mixed values, and the logarithm of each query's normaliser."""
    return _by_blocks(_mix, causal, [q], [k, v])


@_attention.defjvp
def _attention_jvp(causal: bool, primals: Any, tangents: Any) -> tuple[Pair, Pair]:
    (q, k, v), (dq, dk, dv), outputs = primals, tangents, _attention(causal, *primals)
    dk, dv = (x.astype(outputs[1].dtype) for x in (dk, dv))  # the blocks' gradients add up in it
    change = jax.checkpoint(_change)
    return outputs, _by_blocks(change, causal, [q, dq, *outputs], [k, v, dk, dv])


def _mix(visible: Any, q: jax.Array, k: jax.Array, v: jax.Array) -> Pair:
    scores = _visible(visible, _overlaps(q, k))
    largest = scores.max(-1, keepdims=True)
    weights = jnp.exp(scores - largest)
    total = weights.sum(-1, keepdims=True)
    return ((weights.astype(v.dtype) @ v) / total).astype(v.dtype), largest + jnp.log(total)


def _change(visible: Any, *arrays: jax.Array) -> Pair:
    q, dq, mixed, log_total, k, v, dk, dv = arrays
    weights = jnp.exp(_visible(visible, _overlaps(q, k)) - log_total)
    moved = _overlaps(dq, k).astype(v.dtype) + _overlaps(q, dk.astype(k.dtype)).astype(v.dtype)
    moved = weights * moved
    growth = moved.sum(-1, keepdims=True)
    change = weights.astype(v.dtype) @ dv.astype(v.dtype) + moved.astype(v.dtype) @ v
    return (change - growth * mixed).astype(v.dtype), growth


def _overlaps(q: jax.Array, k: jax.Array) -> jax.Array:
    wide = jnp.promote_types(q.dtype, jnp.float32)
    return jnp.matmul(q, k.swapaxes(2, 3), preferred_element_type=wide)


def _visible(last_keys: jax.Array | None, scores: jax.Array) -> jax.Array:
    if last_keys is None:
        return scores
    visible = last_keys[:, None] >= jnp.arange(scores.shape[-1])[None]
    return jnp.where(visible[None, None], scores, -jnp.inf)


def _by_blocks(
    fn: Callable[..., Pair], causal: bool, by_query: list[jax.Array], by_key: list[jax.Array]
) -> Pair:
    """Maps `fn(last visible keys, *by_query, *by_key)` over blocks of queries.

    `by_query` are [example, key's head, head in its group, token, feature]. `fn` gets a group's
    queries in one line.
    """
    group, tokens = by_query[0].shape[2:4]

    def one(start: Any, by_query: list[jax.Array], by_key: list[jax.Array]) -> Pair:
        size = by_query[0].shape[3]
        places = jnp.tile(start + jnp.arange(size), group) if causal else None
        found = fn(places, *(jax.lax.collapse(x, 2, 4) for x in by_query), *by_key)
        return jax.tree.map(lambda x: x.reshape(*x.shape[:2], group, size, -1), found)

    def loop(start: int, stop: int) -> Pair:
        own = [x[:, :, :, start:stop] for x in by_query]
        keys = [x[:, :, :stop] for x in by_key] if causal else by_key
        if stop - start <= _QUERIES:
            return one(start, own, keys)
        blocks = [
            jnp.moveaxis(x.reshape(*x.shape[:3], -1, _QUERIES, x.shape[4]), 3, 0) for x in own
        ]
        starts = jnp.arange(start, stop, _QUERIES)
        found = jax.lax.map(lambda block: one(block[0], block[1], keys), (starts, blocks))
        return jax.tree.map(lambda x: jax.lax.collapse(jnp.moveaxis(x, 0, 3), 3, 5), found)

    whole = tokens // _QUERIES
    each = max(1, -(-whole // _MOST_LOOPS) if causal else whole) * _QUERIES
    cuts = sorted({*range(0, whole * _QUERIES, each), whole * _QUERIES, tokens})
    parts = map(loop, cuts, cuts[1:])
    return jax.tree.map(lambda *xs: jnp.concatenate(xs, 3), *parts)
