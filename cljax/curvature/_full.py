"""The whole Fisher matrix, and its product with a vector."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from cljax._arrays import select, take
from cljax._devices import as_varying
from cljax._errors import InputError
from cljax.curvature._examples import MOST_EXAMPLES, Examples, chunk_for
from cljax.typing import Params, PyTree

_MOST_PARAMETERS = 2**16  # the matrix then takes 17 GB in float32


def full_fisher(
    logits_fn: Callable[[Params, PyTree], jax.Array],
    params: Params,
    inputs: PyTree,
    labels: jax.Array | None = None,
    *,
    kind: str = "empirical",
    key: jax.Array | None = None,
    mask: jax.Array | None = None,
    weights: jax.Array | None = None,
    chunk_size: int | None = None,
    axis_name: str | None = None,
) -> jax.Array:
    """The mean over examples of g gᵀ, with g = ∂ log p(y | x) / ∂θ, for up to 65,536 parameters.

    Rows and columns are in the order of `jax.flatten_util.ravel_pytree(params)`. The arguments are
    `diagonal_fisher`'s, and with the same key that is this matrix's diagonal.

    >>> full_fisher(lambda w, x: x @ w, jnp.zeros((1, 2)), jnp.ones((3, 1)), kind="exact").tolist()
    [[0.25, -0.25], [-0.25, 0.25]]
    """
    examples = Examples(inputs, labels, kind, key, mask, axis_name, weights=weights)
    full_fisher_size(params)
    params = as_varying(jax.tree.map(jnp.asarray, params), axis_name)

    def gradients(index: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Gives one example's gradients, [label, parameter], and the labels' weights."""
        logits, pull = jax.vjp(lambda p: logits_fn(p, take(inputs, index[None]))[0], params)
        p = jax.nn.softmax(logits)
        ys = jnp.arange(len(p)) if kind == "exact" else examples.label(index, logits)[None]
        errors = jax.nn.one_hot(ys, len(p), dtype=p.dtype) - p[None]
        rows = jax.vmap(lambda error: ravel_pytree(pull(error)[0])[0])(errors)
        return rows, p if kind == "exact" else jnp.ones_like(p[:1])

    def total(index: jax.Array, counted: jax.Array) -> jax.Array:
        rows, chances = jax.vmap(gradients)(index)
        rows, chances = (select(counted, x, 0) for x in (rows, examples.weighted(index, chances)))
        weighted = (chances[:, :, None] * rows).astype(rows.dtype)
        return jnp.einsum("nyi,nyj->ij", weighted, rows, precision="highest")

    if chunk_size is None:
        chunk_size = chunk_for(jax.eval_shape(gradients, jnp.int32(0))[0].size)
    return examples.mean(total, chunk_size)


def fisher_product(
    logits_fn: Callable[[Params, PyTree], jax.Array],
    params: Params,
    vector: Params,
    inputs: PyTree,
    labels: jax.Array | None = None,
    *,
    kind: str = "empirical",
    key: jax.Array | None = None,
    mask: jax.Array | None = None,
    weights: jax.Array | None = None,
    chunk_size: int = MOST_EXAMPLES,
    axis_name: str | None = None,
) -> Params:
    """`full_fisher` times `vector`, which like the result has the form of `params`.

    The matrix is never formed: each kind costs one pass forward and back, on a model of any size.

    >>> w, x = jnp.zeros((1, 2)), jnp.ones((3, 1))
    >>> fisher_product(lambda w, x: x @ w, w, jnp.array([[4.0, 0.0]]), x, kind="exact").tolist()
    [[1.0, -1.0]]
    """
    examples = Examples(inputs, labels, kind, key, mask, axis_name, weights=weights)
    expected, came = (jax.tree.map(lambda x: str(jnp.shape(x)), t) for t in (params, vector))
    if expected != came:
        raise InputError(f"vector must have the shapes of params, {expected}, got {came}.")
    params, vector = jax.tree.map(jnp.asarray, (params, vector))
    params, vector = as_varying((params, optax.tree.cast_like(vector, params)), axis_name)

    def total(index: jax.Array, counted: jax.Array) -> Params:
        # An example that does not count could hold a NaN, which no weight of 0 would remove.
        x = take(inputs, jnp.where(counted, index, index[counted.argmax()]))
        logits, push = jax.linearize(lambda p: logits_fn(p, x), params)
        p, moved = jax.nn.softmax(logits), push(vector)
        if kind == "exact":
            back = p * (moved - jnp.sum(p * moved, -1, keepdims=True))
        else:
            ys = jax.vmap(examples.label)(index, logits)
            error = jax.nn.one_hot(ys, p.shape[-1], dtype=p.dtype) - p
            back = error * jnp.sum(error * moved, -1, keepdims=True)
        back = select(counted, examples.weighted(index, back), 0)
        (product,) = jax.linear_transpose(push, params)(back)
        return jax.tree.map(lambda x: jnp.where(counted.any(), x, 0), product)

    return examples.mean(total, chunk_size)


def full_fisher_size(params: Params) -> int:
    """Gives the side of the full Fisher of `params`, and refuses one that is too large."""
    size = sum(jnp.size(leaf) for leaf in jax.tree.leaves(params))
    if size > _MOST_PARAMETERS:
        raise InputError(
            f"A full Fisher of {size:,} parameters would take {4 * size**2 / 1e9:,.0f} GB. The "
            f"limit is {_MOST_PARAMETERS:,}; diagonal_fisher and fisher_product have none."
        )
    return size
