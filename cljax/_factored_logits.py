"""A language model's logits, kept as their two factors and read a chunk of tokens at a time.

No chunk outlives its turn, in a backward pass either. Each function also takes a plain array.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from cljax._devices import shard_features, shard_tokens
from cljax._rematerialise import rematerialised_scan
from cljax.typing import PyTree, Scalar

CHUNK = 2048  # tokens of the vocabulary


class FactoredLogits(NamedTuple):
    """`features @ table.T`."""

    whole: jax.Array  # [example, position, token], which the compiler drops if nothing reads it
    features: jax.Array  # [example, position, feature], in the type of the product
    table: jax.Array  # [token, feature], which may be narrower


Logits: TypeAlias = jax.Array | FactoredLogits


def whole(logits: Logits) -> jax.Array:
    return logits.whole if isinstance(logits, FactoredLogits) else logits


def log_probabilities(logits: Logits, tokens: jax.Array) -> jax.Array:
    """Reads the softmax's logarithm at `tokens`, of [example, position, choice]."""
    if isinstance(logits, FactoredLogits):
        return _log_probabilities(logits.features, logits.table, tokens)
    return jnp.take_along_axis(logits, tokens, -1) - jax.nn.logsumexp(logits, -1, keepdims=True)


def top_tokens(logits: Logits, count: int) -> tuple[jax.Array, jax.Array]:
    """Gives the likeliest tokens at each position, and their log-probabilities."""

    def best(first: jax.Array, chunk: jax.Array) -> Any:
        highest, places = jax.lax.top_k(chunk, min(count, chunk.shape[-1]))
        return highest, first + places, jax.nn.logsumexp(chunk, -1, keepdims=True)

    found = _map_chunks(best, logits)
    highest, tokens, totals = (jax.lax.collapse(jnp.moveaxis(x, 0, -2), -2) for x in found)
    highest, places = jax.lax.top_k(highest, found[0].shape[-1])
    total = jax.nn.logsumexp(totals, -1, keepdims=True)
    return jnp.take_along_axis(tokens, places, -1), highest - total


def distillation(student: FactoredLogits, teacher: FactoredLogits, temperature: Scalar) -> Any:
    """Computes `losses.distillation` at each position."""

    def terms(first: jax.Array, own: jax.Array, taught: jax.Array) -> Any:
        own, taught = own / temperature, taught / temperature
        gap = jnp.sum(jax.nn.softmax(taught) * (taught - own), -1)
        return gap, jax.nn.logsumexp(own, -1), jax.nn.logsumexp(taught, -1)

    gaps, own, taught = _map_chunks(terms, student, teacher)
    gap = jnp.sum(jax.nn.softmax(taught, 0) * gaps, 0)
    return temperature**2 * (gap + (jax.nn.logsumexp(own, 0) - jax.nn.logsumexp(taught, 0)))


def sum_of_squares(logits: Logits) -> jax.Array:
    return _map_chunks(lambda first, chunk: jnp.sum(chunk**2, -1), logits).sum(0)


@jax.custom_jvp
def _log_probabilities(features: jax.Array, table: jax.Array, tokens: jax.Array) -> jax.Array:
    picked, log_total, _ = _softmax_pass(features, table, tokens)
    return picked - log_total


def _log_probabilities_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """A frozen table needs no second pass, since the first finds the softmax's mean row."""
    (features, table, tokens), (d_features, d_table, _) = primals, tangents
    picked, log_total, mean = _softmax_pass(features, table, tokens)
    change = jnp.zeros_like(picked)
    if not isinstance(d_features, SymbolicZero):
        rows = shard_tokens(shard_features(jnp.take(table, tokens, 0)))
        slopes = rows.astype(mean.dtype) - mean[..., None, :]
        change += jnp.sum(slopes * d_features[..., None, :], -1)
    if not isinstance(d_table, SymbolicZero):

        def term(first: jax.Array, chunk: jax.Array) -> jax.Array:
            """Their sum has the same slope in the table."""
            share = jnp.sum(jnp.exp(chunk - log_total), -1, keepdims=True)
            return _picked(chunk, tokens - first) - share

        def total(table: jax.Array) -> jax.Array:
            return _map_chunks(term, FactoredLogits(picked, features, table)).sum(0)

        change += jax.jvp(total, (table,), (d_table,))[1]
    return picked - log_total, change


_log_probabilities.defjvp(_log_probabilities_jvp, symbolic_zeros=True)


def _softmax_pass(features: jax.Array, table: jax.Array, tokens: jax.Array) -> Any:
    """Gives the logits at `tokens`, the normaliser's logarithm, and the softmax's mean row."""
    wide = _widened(shard_tokens(features))

    def add(so_far: Any, first: jax.Array, rows: jax.Array) -> tuple[Any, None]:
        picked, before, mean = so_far
        chunk = _product(wide.astype(features.dtype), rows)
        largest = jax.lax.stop_gradient(jnp.maximum(chunk.max(-1, keepdims=True), before))
        weights, earlier = jnp.exp(chunk - largest), jnp.exp(before - largest)
        total = earlier + weights.sum(-1, keepdims=True)
        mean = earlier * mean + _product(weights.astype(features.dtype), rows.T)
        picked += _picked(chunk, tokens - first)
        return (picked, largest + jnp.log(total), mean / total), None

    lowest = jnp.full_like(wide[..., :1], jnp.finfo(wide.dtype).min)
    start = jnp.zeros_like(wide, shape=tokens.shape), lowest, jnp.zeros_like(wide)
    return _scan_rows(add, start, [table])[0]


def _map_chunks(fn: Callable[..., PyTree], *logits: Any) -> PyTree:
    """Stacks `fn(first token, *chunks)`. Plain arrays are one chunk."""
    if not isinstance(logits[0], FactoredLogits):
        return jax.tree.map(lambda x: x[None], fn(0, *logits))
    wide = [_widened(shard_tokens(x.features)) for x in logits]

    def one(_: None, first: jax.Array, *rows: jax.Array) -> tuple[None, PyTree]:
        factors = zip(logits, wide, rows, strict=True)
        return None, fn(first, *(_product(x.astype(z.features.dtype), r) for z, x, r in factors))

    return _scan_rows(one, None, [x.table for x in logits])[1]


def _scan_rows(fn: Callable[..., Any], carry: PyTree, tables: list[jax.Array]) -> Any:
    """Scans `fn(carry, first token, *rows)`. The last chunk takes any tokens that are over."""
    size = len(tables[0])
    count = max(1, size // CHUNK)
    each = size // count
    count -= size % count > 0
    chunks = [x[: count * each].reshape(count, each, -1) for x in tables]
    firsts = each * jnp.arange(count, dtype=jnp.int32)
    carry, found = rematerialised_scan(lambda carry, x: fn(carry, *x), carry, (firsts, *chunks))
    if count * each == size:
        return carry, found
    rest = (x[count * each :] for x in tables)
    carry, last = jax.checkpoint(fn)(carry, jnp.int32(count * each), *rest)
    return carry, jax.tree.map(lambda xs, x: jnp.concatenate([xs, x[None]]), found, last)


def _widened(features: jax.Array) -> jax.Array:
    """The chunks' gradients add up in the type that enters the loop."""
    return features.astype(jnp.promote_types(features.dtype, jnp.float32))


def _product(x: jax.Array, rows: jax.Array) -> jax.Array:
    wide = jnp.promote_types(x.dtype, jnp.float32)
    return shard_tokens(jnp.inner(x, rows.astype(x.dtype), preferred_element_type=wide))


def _picked(chunk: jax.Array, places: jax.Array) -> jax.Array:
    """Gives 0 for a place outside the chunk."""
    inside = (places >= 0) & (places < chunk.shape[-1])
    return jnp.where(inside, jnp.take_along_axis(chunk, jnp.where(inside, places, 0), -1), 0)
