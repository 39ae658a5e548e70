"""Helpers for batches held in pytrees."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from cljax._devices import data_axis, shard_batch, shards_of
from cljax._errors import InputError
from cljax.typing import PyTree

MAX_INT32 = 2**31 - 1  # a rank or a group that sorts after all real ones


def length(tree: PyTree) -> int:
    """Counts a batch's examples: the leading axis of its first leaf."""
    return len(jax.tree.leaves(tree)[0])


def is_traced(tree: PyTree) -> bool:
    """Whether any leaf has no value yet."""
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(tree))


def is_key(x: Any) -> bool:
    """Whether an array holds typed random keys, which NumPy cannot."""
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def take(tree: PyTree, index: jax.Array | slice | int | None) -> PyTree:
    """Indexes the leading axis of every leaf."""
    return jax.tree.map(lambda x: jnp.asarray(x)[index], tree)


def concatenate(first: PyTree, second: PyTree) -> PyTree:
    """Joins two batches, in the dtypes of the first."""
    return jax.tree.map(lambda a, b: jnp.concatenate([a, b.astype(a.dtype)]), first, second)


def written(stored: PyTree, batch: PyTree, slots: jax.Array) -> PyTree:
    """Writes each example of `batch` to its slot, in turn. A slot past the end drops it."""
    # A scatter's order is undefined, so of two examples that drew one slot, pick the later.
    capacity, place = length(stored), jnp.arange(len(slots), dtype=jnp.int32)
    last = jnp.zeros(capacity, jnp.int32).at[slots].max(place, mode="drop")
    slots = jnp.where(last.at[slots].get(mode="clip") == place, slots, capacity)

    def store(old: jax.Array, new: jax.Array) -> jax.Array:
        return jnp.asarray(old).at[slots].set(new.astype(old.dtype), mode="drop")

    return jax.tree.map(store, stored, batch)


def ranks_within(groups: jax.Array, values: jax.Array) -> jax.Array:
    """Ranks each entry within its group, from the lowest value up. Ties keep their order."""
    order = jnp.lexsort((values, groups))
    ranks = jnp.arange(len(order)) - jnp.searchsorted(groups[order], groups[order])
    return jnp.zeros_like(groups, jnp.int32).at[order].set(ranks.astype(jnp.int32))


def sizes_of_groups(groups: jax.Array) -> jax.Array:
    """Counts, for each entry, how many have its value."""
    ordered = jnp.sort(groups)
    ends = [jnp.searchsorted(ordered, groups, side) for side in ("left", "right")]
    return (ends[1] - ends[0]).astype(jnp.int32)


def exact_matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    """Computes `a @ b` in full precision, which is not a GPU's or a TPU's default."""
    return jnp.matmul(a, b, precision="highest")


def unit_rows(x: jax.Array) -> jax.Array:
    """Scales to length 1 along the last axis. A row of 0 stays 0."""
    return x * jax.lax.rsqrt(jnp.sum(x * x, -1, keepdims=True) + 1e-12)


def select(mask: jax.Array, yes: PyTree, no: PyTree) -> PyTree:
    """Applies `jnp.where` to pytrees, with the mask lined up against each leaf's leading axes."""
    return jax.tree.map(lambda a, b: jnp.where(expand_like(mask, a), a, b), yes, no)


def expand_like(values: jax.Array, leaf: jax.Array) -> jax.Array:
    """Reshapes `values` to broadcast against the leading axes of `leaf`."""
    return values.reshape(values.shape + (1,) * (jnp.ndim(leaf) - values.ndim))


def nans_like(tree: PyTree, axes: tuple[int, ...] = ()) -> PyTree:
    """Makes arrays of the leaves' shapes after `axes`: NaN, or 0 in a dtype that has none."""

    def one(x: jax.Array) -> jax.Array:
        fill = jnp.nan if jnp.issubdtype(x.dtype, jnp.inexact) else 0
        return jnp.full((*axes, *x.shape), fill, x.dtype)

    return jax.tree.map(one, tree)


def chunked_sum(fn: Callable[[jax.Array, jax.Array], PyTree], size: int, chunk: int) -> PyTree:
    """Sums `fn(index, valid)` over chunks of `range(size)`, holding one chunk at a time.

    Places past the end repeat real indices and are not `valid`.
    """
    chunks = -(-size // chunk)
    chunk = -(-size // chunks)  # the same number of chunks, with the least padding
    if chunk > (shards := shards_of(data_axis())):
        chunk += -chunk % shards

    def term(number: jax.Array) -> PyTree:
        index = shard_batch(number * chunk + jnp.arange(chunk, dtype=jnp.int32))
        return fn(index % size, index < size)

    # Outside `jit`, the data that `fn` closes over would otherwise be compiled in as constants.
    traced, shapes = jax.make_jaxpr(term, return_shape=True)(jnp.int32(0))

    @jax.jit
    def loop(data: list[jax.Array]) -> list[jax.Array]:
        terms = core.jaxpr_as_fun(core.ClosedJaxpr(traced.jaxpr, data))

        def add(total: list[jax.Array], number: jax.Array) -> tuple[list[jax.Array], None]:
            return jax.tree.map(jnp.add, total, terms(number)), None

        # `zeros_like` keeps `shard_map`'s types, and the compiler drops the call inside it.
        zeros = jax.tree.map(jnp.zeros_like, terms(jnp.int32(0)))
        numbers = jnp.arange(chunks, dtype=jnp.int32)
        return jax.lax.scan(jax.checkpoint(add, prevent_cse=False), zeros, numbers)[0]

    return jax.tree.unflatten(jax.tree.structure(shapes), loop(traced.consts))


def drop_weak_types(tree: PyTree) -> PyTree:
    """Fixes weak dtypes, which a loop or a second call would change and so compile anew."""
    arrays = jax.tree.map(jnp.asarray, tree)
    return jax.tree.map(lambda x: x.astype(x.dtype) if x.weak_type else x, arrays)


def describe_shapes(tree: PyTree) -> PyTree:
    """Each leaf's shape as text, for a message."""
    return jax.tree.map(lambda x: str(jnp.shape(x)), tree)


def describe_examples(batch: PyTree) -> PyTree:
    """The type and shape of one example in each leaf, as text such as `float32[8, 8]`."""
    return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape[1:])}", batch)


def same_shapes(first: PyTree, second: PyTree) -> bool:
    return jax.tree.flatten(describe_shapes(first)) == jax.tree.flatten(describe_shapes(second))


def same_form(new: PyTree, old: PyTree, what: str) -> PyTree:
    """Casts `new` to the dtypes of `old`, and raises if a shape has changed."""
    if not same_shapes(new, old):
        before, after = describe_shapes(old), describe_shapes(new)
        raise InputError(f"{what} must keep its structure and shapes: {before} became {after}.")
    return jax.tree.map(lambda x, like: jnp.asarray(x).astype(jnp.result_type(like)), new, old)


def with_dependency(value: jax.Array, mask: jax.Array) -> jax.Array:
    """Makes the mask depend on the value, so that XLA updates a buffer in place.

    XLA copies an array before a write that does not depend on all its readers. The value must not
    be −∞.
    """
    return mask & (value != -jnp.inf)


@jax.custom_jvp
def with_value(x: jax.Array, value: jax.Array) -> jax.Array:
    """Gives `value`, with the derivative of `x`."""
    return value


@with_value.defjvp
def _with_value_jvp(primals: Any, tangents: Any) -> Any:
    return with_value(*primals), tangents[0]


def floats_as(dtype: Any, tree: PyTree) -> PyTree:
    return jax.tree.map(
        lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, tree
    )


def widened_copy(tree: PyTree) -> PyTree:
    """Copies arrays, in float32 at least. A copy outlives the donation of its original."""
    return jax.tree.map(lambda x: jnp.array(x, jnp.promote_types(jnp.result_type(x), "f")), tree)


def widened_zeros(tree: PyTree) -> PyTree:
    """Makes zeros, in float32 at least. Unlike `zeros_like`, they keep a sharding under `jit`."""
    return jax.tree.map(lambda x: jnp.float32(0) * x, tree)


def over_positions(mask: jax.Array, logits: jax.Array) -> jax.Array:
    """Lines a mask of [example, output] up with logits that have more axes between the two."""
    return jnp.expand_dims(mask, tuple(range(1, logits.ndim - 1)))
