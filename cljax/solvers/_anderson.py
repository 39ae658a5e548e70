"""Anderson acceleration."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from cljax.typing import PyTree


class _History(NamedTuple):
    step: jax.Array  # the last damped step, flattened
    change: jax.Array  # the last f(x) − x
    steps: jax.Array  # differences of successive steps, newest first
    changes: jax.Array


def _flatten(tree: PyTree, batch_ndim: int) -> jax.Array:
    return jnp.concatenate(
        [x.reshape(*x.shape[:batch_ndim], -1) for x in jax.tree.leaves(tree)], -1
    )


def empty_history(x0: PyTree, size: int, batch_ndim: int) -> _History:
    zeros = jnp.zeros_like(_flatten(x0, batch_ndim))
    return _History(zeros, zeros, jnp.stack([zeros] * size, -2), jnp.stack([zeros] * size, -2))


def accelerate(
    step: PyTree, change: PyTree, history: _History, started: jax.Array
) -> tuple[PyTree, _History]:
    """Mixes past steps with the weights that make the mixed residual least (Walker & Ni, 2011)."""
    y, g = _flatten(step, started.ndim), _flatten(change, started.ndim)
    distance = jnp.linalg.norm(g - history.change, axis=-1, keepdims=True)
    usable = started[..., None] & (distance > 0)

    def push(rows: jax.Array, difference: jax.Array) -> jax.Array:
        row = jnp.where(usable, difference / jnp.where(usable, distance, 1), 0)
        return jnp.concatenate([row[..., None, :], rows[..., :-1, :]], -2)

    ys, gs = push(history.steps, y - history.step), push(history.changes, g - history.change)
    einsum = functools.partial(jnp.einsum, precision="highest")
    gram = einsum("...in,...jn->...ij", gs.conj(), gs)
    # The ridge grows with a row's age: where rows are dependent, the newest secant decides.
    size = gram.shape[-1]
    ridge = jnp.diag(10 * size * jnp.finfo(g.dtype).eps * jnp.geomspace(1, 1e3, size))
    gram += jnp.broadcast_to(ridge.astype(gram.dtype), gram.shape)
    weights = jnp.linalg.solve(gram, einsum("...in,...n->...i", gs.conj(), g)[..., None])[..., 0]
    mixed = y - einsum("...i,...in->...n", weights, ys)

    leaves, structure = jax.tree.flatten(step)
    parts = jax.lax.split(mixed, [x.size // started.size for x in leaves], axis=mixed.ndim - 1)
    leaves = [part.reshape(x.shape).astype(x.dtype) for part, x in zip(parts, leaves, strict=True)]
    return jax.tree.unflatten(structure, leaves), _History(y, g, ys, gs)
