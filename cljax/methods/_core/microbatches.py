"""Cuts a batch into microbatches. Number j of n is `batch[j::n]`, so each device has some of it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from cljax._arrays import length, take
from cljax._devices import shard_batch
from cljax._factored_logits import FactoredLogits
from cljax.models._model import Output, lean_logits, with_factors
from cljax.typing import PyTree


def microbatch(examples: PyTree, number: jax.Array, count: int) -> tuple[PyTree, jax.Array]:
    """Gives its examples, and which of them are no padding. That repeats earlier ones."""
    size = length(examples)
    places = number + count * jnp.arange(-(-size // count))
    return shard_batch((take(examples, places % size), places < size))


def stackable(output: Output) -> tuple[Output, Any]:
    """Gives what a loop over microbatches must keep of an output, for `joined`."""
    logits = lean_logits(output)
    return output, logits.features if isinstance(logits, FactoredLogits) else None


def joined(stacked: tuple[Output, Any], size: int, other: Callable[[], Output]) -> Output:
    """Makes the whole batch's output. `other()` is any of the same weights, and is never run."""
    in_order = jax.tree.map(lambda x: jax.lax.collapse(x.swapaxes(0, 1), 0, 2)[:size], stacked)
    output, features = shard_batch(in_order)
    if features is None or not isinstance(logits := lean_logits(other()), FactoredLogits):
        return output
    return with_factors(output, logits._replace(features=features))


def in_microbatches(apply: Callable[..., Output], examples: tuple[Any, ...], count: int) -> Output:
    """Gives `apply(*examples)`. A backward pass holds one microbatch, which it computes again."""
    if count == 1:
        return apply(*shard_batch(examples))

    def one(number: jax.Array) -> tuple[Output, Any]:
        return stackable(apply(*microbatch(examples, number, count)[0]))

    stacked = jax.lax.map(jax.checkpoint(one, prevent_cse=False), jnp.arange(count))
    return joined(stacked, length(examples), lambda: apply(*examples))
