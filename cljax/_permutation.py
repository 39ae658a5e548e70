"""Shuffles that are computed place by place, with no array of the whole order."""

import jax
import jax.numpy as jnp
import numpy as np

_ROUNDS = 8


def shuffled(places: jax.Array, sizes: jax.Array, salts: jax.Array) -> jax.Array:
    """Where each place goes under the permutation of `range(size)` that its salt chooses.

    So one batch can span many passes. It is a Feistel network on a power of 4, applied again until
    the result is in range (Black and Rogaway, 2002).
    """
    sizes = sizes.astype(jnp.uint32)
    half = jnp.maximum((33 - jax.lax.clz(sizes - 1)) // 2, 2)  # of the bits
    ones = (1 << half) - 1

    def permute(x: jax.Array) -> jax.Array:
        left, right = x >> half, x & ones
        for turn in range(_ROUNDS):
            left, right = right, (left + mixed(salts, right * _ROUNDS + turn)) & ones
        return left << half | right

    found = jax.lax.while_loop(
        lambda x: (x >= sizes).any(),
        lambda x: jnp.where(x >= sizes, permute(x), x),
        permute(places.astype(jnp.uint32)),
    )
    return found.astype(jnp.int32)


def mixed(salt: jax.Array, number: jax.Array) -> jax.Array:
    """A hash of the two, by the finaliser of MurmurHash3."""
    x = salt + number.astype(jnp.uint32) * np.uint32(0x9E3779B9)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = (x ^ x >> shift) * np.uint32(factor)
    return x ^ x >> 16


def reshuffled_index(key: jax.Array, positions: jax.Array, size: jax.Array) -> jax.Array:
    """Gives the index at each position of endless epochs over `range(size)`, each in a new order.

    `size` may be traced, as the fill of a buffer is.
    """
    epochs, places = jnp.divmod(positions, size)
    return shuffled(places, size, mixed(jax.random.bits(key, (), jnp.uint32), epochs))
