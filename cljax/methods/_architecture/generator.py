"""A hypernetwork that makes a tree of kernels from a task's embedding, one filter at a time.

The embedding becomes a code. For each kernel, a linear head makes one vector a filter of the code,
and a linear map that the kernel's filters share makes each filter of its vector.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax._types import Params

_HIDDEN = (50, 32)
_FILTER = 32


class Head(NamedTuple):
    """Each map has its bias as its last row."""

    filters: jax.Array  # [code + 1, filter, vector]
    shared: jax.Array  # [vector + 1, *the filter's shape]


def init(key: jax.Array, kernels: Params, embedding_size: int, dtype: Any) -> Params:
    """What it first makes has the scale of `kernels`, whose last axes count their filters."""
    keys = (jax.random.fold_in(key, i) for i in itertools.count())

    def draw(*shape: int) -> jax.Array:
        return jax.random.normal(next(keys), shape, dtype)

    def head(kernel: jax.Array) -> Head:
        # The two factors are equally large, so that one rate suits both.
        scale = (jnp.mean(kernel**2) / _FILTER) ** 0.25
        filters = scale * draw(_HIDDEN[-1] + 1, kernel.shape[-1], _FILTER) / 2**0.5
        return Head(filters, scale * draw(_FILTER + 1, *kernel.shape[:-1]).at[-1].set(0))

    widths = itertools.pairwise((embedding_size, *_HIDDEN))
    trunk = [draw(fan + 1, out).at[-1].set(0) * (2 / fan) ** 0.5 for fan, out in widths]
    return {"trunk": trunk, "heads": jax.tree.map(head, kernels)}


def generate(params: Params, embedding: jax.Array) -> Params:
    code = _code(params, embedding[None])

    def kernel(head: Head) -> jax.Array:
        return jnp.einsum("fv,v...->...f", _vectors(head, code)[0], head.shared)

    return jax.tree.map(kernel, params["heads"], is_leaf=is_head)


def drift(params: Params, old: Params, embeddings: jax.Array) -> jax.Array:
    """‖generate(params, e) − generate(old, e)‖² for each embedding e, with no kernel made.

    A kernel E A differs from E′A′ by [E − E′, E′] [A; A − A′], whose norm needs only small Gram
    matrices. Each term is a product of two differences, so nothing large cancels.
    """
    codes = _code(params, embeddings), _code(old, embeddings)
    total = jnp.zeros(len(embeddings), embeddings.dtype)
    heads = (jax.tree.leaves(own["heads"], is_leaf=is_head) for own in (params, old))
    for now, before in zip(*heads, strict=True):
        e, e_old = _vectors(now, codes[0]), _vectors(before, codes[1])
        left = jnp.concatenate([e - e_old, e_old], -1)
        right = jnp.concatenate([now.shared, now.shared - before.shared]).reshape(
            left.shape[-1], -1
        )
        gram = jnp.matmul(right, right.T, precision="highest")
        total += jnp.sum(jnp.matmul(left, gram, precision="highest") * left, (1, 2))
    return total


def is_head(node: Any) -> bool:
    return isinstance(node, Head)


def _code(params: Params, x: jax.Array) -> jax.Array:
    for layer in params["trunk"]:
        x = jax.nn.relu(_with_one(x) @ layer)
    return _with_one(x / x.shape[-1] ** 0.5)


def _vectors(head: Head, code: jax.Array) -> jax.Array:
    return _with_one(jnp.tensordot(code, head.filters, 1))


def _with_one(x: jax.Array) -> jax.Array:
    return jnp.concatenate([x, jnp.ones_like(x[..., :1])], -1)
