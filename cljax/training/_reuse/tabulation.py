"""What the tables of features and of teachers' outputs share: their budget, and their filling."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax._example_table import ExampleTable
from cljax._jaxprs import bind, interpret
from cljax.data import Batch, Stream
from cljax.training._cost.flops import flops_from_shapes
from cljax.training._memory import size_of
from cljax.training._reuse.independence import EXAMPLES, treats_examples_alone
from cljax.typing import PyTree

BUDGET = 2**29  # bytes of a device for the features, and as many for all its runs' teachers
# What an example must cost for a look-up to pay. A CPU must read its bytes, and an accelerator
# waits for the host at the branch.
_FLOPS_A_BYTE, _LEAST_FLOPS = 128, 1e8


class Chunks(NamedTuple):
    """How a table is filled."""

    number: int
    size: int  # examples in each

    @classmethod
    def of(cls, examples: int, flops: float) -> "Chunks":
        """A CPU takes few examples of a large network at once, to keep them in its cache."""
        most = 32 if flops >= _LEAST_FLOPS and jax.default_backend() == "cpu" else 256
        size = min(most, 8 * -(-examples // 128))  # so that little of it is padding
        return cls(-(-examples // size), size)


def tabulated(entries: Callable[[jax.Array], tuple[jax.Array, PyTree]], count: int) -> ExampleTable:
    """`entries(number)` gives a chunk's fingerprints and values."""
    numbers = jnp.arange(count, dtype=jnp.int32)
    found = jax.lax.map(lambda number: jax.lax.stop_gradient(entries(number)), numbers)
    return ExampleTable.of(*jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), found))


def blank_batch(stream: Stream) -> Batch:
    """Gives a batch to trace with, for `treats_examples_alone`."""
    zeros = jnp.zeros(EXAMPLES, jnp.int32)
    return Batch(stream.spec.zeros(EXAMPLES), zeros, zeros)


def flops_worth_saving(program: Any, stream: Stream) -> float:
    """Counts an example's arithmetic in a program of a `blank_batch`. It is 0 if no table would do.

    A table needs examples that are treated alone, and that cost more than looking them up.
    """
    with warnings.catch_warnings(action="ignore"):  # of operations whose cost is not known
        flops = flops_from_shapes(lambda *xs: interpret(program, xs, bind), *program.in_avals)
    flops, on_cpu = flops / EXAMPLES, jax.default_backend() == "cpu"
    least = _FLOPS_A_BYTE * size_of(stream.spec.inputs) if on_cpu else _LEAST_FLOPS
    return flops if flops >= least and treats_examples_alone(program) else 0


def entry_bytes(program: Any) -> int:
    """Gives the size of an example's results, with its fingerprint and its row."""
    return size_of(program.out_avals) // EXAMPLES + 12
