"""A function's values for some examples, found again by each example's fingerprint.

Nothing has to say which example a row is. So one that comes back from a buffer is found, and one
that was augmented or changed in any bit is not, and is computed.
"""

import functools
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from cljax._arrays import describe_examples, is_key, take
from cljax._batching import any_under_vmap
from cljax._jaxprs import bind, interpret
from cljax._permutation import mixed
from cljax.typing import PyTree

_ODD = np.uint32(0x2C1B3C6D)
_PROBES = 2  # neighbours that are tried, since two fingerprints may share their first word


class ExampleTable(NamedTuple):
    """Its arrays are NumPy's or JAX's, as `of` was given them."""

    fingerprints: jax.Array  # [entry, 2], sorted by the first word
    rows: jax.Array  # of each one's values
    values: PyTree

    @classmethod
    def of(cls, fingerprints: Any, values: PyTree) -> "ExampleTable":
        rows = fingerprints[:, 0].argsort().astype(np.int32)
        return cls(fingerprints[rows], rows, values)

    def holds(self, batch: PyTree) -> bool:
        """Whether its values have the shapes and types of this batch's."""
        return describe_examples(self.values) == describe_examples(batch)

    def find(self, wanted: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Gives each fingerprint's row, and whether the table has it."""
        known = jnp.asarray(self.fingerprints)
        first = jnp.searchsorted(known[:, 0], wanted[:, 0], method="scan_unrolled")
        places = jnp.minimum(first[:, None] + np.arange(_PROBES)[None], len(known) - 1)
        equal = (known[places] == wanted[:, None]).all(-1)
        rows = jnp.where(equal, jnp.asarray(self.rows)[places], -1).max(1)
        return rows, rows >= 0


def fingerprints(examples: PyTree, common: Sequence[Any] = ()) -> jax.Array:
    """[example, 2]: 64 bits from each example's arrays, and from the `common` ones of all."""
    found = _hashed(examples)
    return found + _hashed([jnp.asarray(x)[None] for x in common]) if common else found


def _hashed(tree: PyTree) -> jax.Array:
    """Each array is hashed alone first, so that those of one shape share their compiled code."""
    each = jnp.concatenate([_two_sums(_words(x), 0) for x in jax.tree.leaves(tree)], 1)
    return _two_sums(each, zlib.crc32(str(jax.tree.leaves(describe_examples(tree))).encode()))


@functools.partial(jax.jit, static_argnums=1)
def _two_sums(words: jax.Array, salt: int) -> jax.Array:
    by_place = np.uint32(salt) + _ODD * jnp.arange(words.shape[1], dtype=jnp.uint32)[None]
    first = mixed(by_place, words)
    return jnp.stack([lane.sum(1, dtype=jnp.uint32) for lane in (first, mixed(first, words))], 1)


def _words(x: jax.Array) -> jax.Array:
    x = jax.lax.stop_gradient(x)
    if is_key(x):
        x = jax.random.key_data(x)
    elif x.dtype != bool:
        x = jax.lax.bitcast_convert_type(x, f"uint{min(32, 8 * x.dtype.itemsize)}")
    return x.reshape(len(x), -1).astype(jnp.uint32)


def looked_up(table: ExampleTable, wanted: jax.Array, program: Any, operands: list[Any]) -> PyTree:
    """Gives a traced program's results, from the table if it has all the `wanted` fingerprints.

    A derivative is the program's, which must close over no traced value.
    """
    structure = jax.tree.structure(table.values)

    def computed(operands: Sequence[Any]) -> PyTree:
        return jax.tree.unflatten(structure, interpret(program, operands, bind))

    @jax.custom_jvp
    def value(table: ExampleTable, wanted: jax.Array, *operands: jax.Array) -> PyTree:
        rows, found = table.find(wanted)
        missing = any_under_vmap(~found.all())
        return jax.lax.cond(missing, lambda: computed(operands), lambda: take(table.values, rows))

    def derivative(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[PyTree, PyTree]:
        moved = {i: x for i, x in enumerate(tangents[2:]) if not isinstance(x, SymbolicZero)}

        def of_moved(own: dict[int, jax.Array]) -> PyTree:
            return computed([own.get(i, x) for i, x in enumerate(primals[2:])])

        return value(*primals), jax.jvp(of_moved, [{i: primals[2 + i] for i in moved}], [moved])[1]

    value.defjvp(derivative, symbolic_zeros=True)
    return value(table, wanted, *operands)
