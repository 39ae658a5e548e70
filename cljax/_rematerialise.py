"""A loop over stacked weights that computes each turn again in a backward pass."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from cljax._arrays import length, with_value
from cljax.typing import PyTree


def rematerialised_scan(fn: Callable[[PyTree, PyTree], Any], carry: PyTree, xs: PyTree) -> Any:
    """Gives `jax.lax.scan(fn, carry, xs)`, and keeps only the carries for its gradient.

    On a CPU, JAX 0.10 would widen all of a bfloat16 stack before the loop. A barrier that depends
    on the turn keeps that within it, slice by slice.
    """
    on_cpu = jax.default_backend() == "cpu"

    def turn(carry: PyTree, numbered: tuple[jax.Array, PyTree]) -> Any:
        number, slices = numbered

        def read(own: jax.Array, stack: jax.Array) -> jax.Array:
            if not on_cpu or own.dtype != jnp.bfloat16:
                return own
            stack, place = jax.lax.optimization_barrier((jax.lax.stop_gradient(stack), number))
            return with_value(own, stack[place])

        return fn(carry, jax.tree.map(read, slices, xs))

    numbers = jnp.arange(length(xs), dtype=jnp.int32)
    return jax.lax.scan(jax.checkpoint(turn, prevent_cse=False), carry, (numbers, xs))
