"""Softmax attention, by a fused kernel where one applies, and else a block of queries at a time."""

import functools

import jax

from cljax.models import _blockwise_attention, _fused_attention


@functools.partial(jax.jit, static_argnums=(0, 1))
def attend(
    heads: int, causal: bool, keys: jax.Array, values: jax.Array, queries: jax.Array
) -> jax.Array:
    """Mixes `values` of [example, token, width]. Its memory grows only as the tokens do.

    Keys and values may have fewer heads than the queries, which then share them in groups.
    """
    q, k, v = (
        x.reshape(*x.shape[:2], -1, queries.shape[2] // heads) for x in (queries, keys, values)
    )
    if causal and _fused_attention.applies(q, k):
        return _fused_attention.causal_attention(q, k, v).reshape(queries.shape)
    return _blockwise_attention.attention(q, k, v, causal).reshape(queries.shape)
