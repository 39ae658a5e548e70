"""The Fisher's diagonal, from per-example gradients."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from cljax._arrays import expand_like, take
from cljax._devices import as_varying
from cljax.curvature._examples import MOST_EXAMPLES, Examples, chunk_for
from cljax.typing import Params, PyTree


def diagonal_fisher(
    logits_fn: Callable[[Params, PyTree], jax.Array],
    params: Params,
    inputs: PyTree,
    labels: jax.Array | None = None,
    *,
    kind: str = "empirical",
    regression: bool = False,
    key: jax.Array | None = None,
    mask: jax.Array | None = None,
    weights: jax.Array | None = None,
    chunk_size: int | None = None,
    axis_name: str | None = None,
) -> Params:
    """The mean over examples of (∂ log p(y | x) / ∂θ)², for each parameter.

    Examples are taken a chunk at a time, and the result does not depend on the chunk size. Where
    an example's gradient is an outer product a δᵀ, as for any dense layer that sees one vector, it
    is never formed: the sum of its squares is one matrix product, (a²)ᵀ(δ²). Such parameters are
    found in the traced gradient, so this holds for any model and needs no annotation.

    >>> w, x = jnp.zeros((1, 2)), jnp.ones((3, 1))
    >>> diagonal_fisher(lambda w, x: x @ w, w, x, kind="exact").tolist()
    [[0.25, 0.25]]

    Args:
      logits_fn: `logits_fn(params, inputs)` for a batch, in evaluation mode. Leave classes out with
        `losses.mask_logits`.
      params: Where the Fisher is taken.
      inputs: A pytree whose leading axis counts examples.
      labels: Their classes. Only the empirical Fisher reads them.
      kind: Which y. "empirical" takes the label. "sampled" draws one from the model. "exact" takes
        the expectation under the model, at one backward pass a class.
      regression: Whether the outputs are the mean of a Gaussian of variance 1, and `labels` rows of
        targets.
      key: For "sampled".
      mask: The examples that count.
      weights: How much each does, in the mean.
      chunk_size: Examples at a time. By default 1,024, or as many as keep the gradients that must
        be formed within 2²⁴ numbers.
      axis_name: A mapped axis over which the examples are spread.
    """
    examples = Examples(inputs, labels, kind, key, mask, axis_name, regression, weights)
    params = as_varying(jax.tree.map(jnp.asarray, params), axis_name)

    def squares(index: jax.Array) -> list[Any]:
        """Gives one example's squared gradient, leaf by leaf."""
        x = take(inputs, index[None])
        logits, pullback = jax.vjp(lambda p: logits_fn(p, x), params)
        p = jax.nn.softmax(logits)
        square = _of_each_entry(jnp.square, pullback, p)

        def one_hot(y: jax.Array) -> jax.Array:
            return jax.nn.one_hot(y[None], p.shape[-1], dtype=p.dtype)

        if kind != "exact":
            y = examples.label(index, logits[0])
            return square((y[None] - logits).astype(p.dtype) if regression else one_hot(y) - p)

        def add(total: list[Any], y: jax.Array) -> tuple[list[Any], None]:
            score, weight = (one_hot(y), jnp.ones(())) if regression else (one_hot(y) - p, p[0, y])
            terms = zip(total, square(score), strict=True)
            return [_add(old, new, weight) for old, new in terms], None

        zeros = jax.tree.map(jnp.zeros_like, square(p))
        return jax.lax.scan(add, zeros, jnp.arange(p.shape[-1]))[0]

    return _mean(squares, params, examples, chunk_size)


def mean_absolute_gradient(
    fn: Callable[[Params, jax.Array], jax.Array],
    params: Params,
    mask: jax.Array,
    axis_name: str | None = None,
    *,
    weights: jax.Array | None = None,
    most_examples: int = MOST_EXAMPLES,
) -> Params:
    """Averages the absolute gradient of each example's scalar `fn(params, [index])`.

    It covers the indices in `mask`, at the cost of `diagonal_fisher`, `most_examples` at a time.
    """
    examples = Examples(mask, None, "exact", None, mask, axis_name, weights=weights)
    return mean_gradient_size(jnp.abs, fn, as_varying(params, axis_name), examples, most_examples)


def mean_gradient_size(
    size: Callable[[jax.Array], jax.Array],
    fn: Callable[[Params, jax.Array], jax.Array],
    params: Params,
    examples: Examples,
    most_examples: int = MOST_EXAMPLES,
) -> Params:
    """Averages the `size`, a square or an absolute value, of the gradient of `fn(params, [i])`."""

    def sizes(index: jax.Array) -> list[Any]:
        value, pullback = jax.vjp(lambda p: fn(p, index[None]), params)
        return _of_each_entry(size, pullback, value)(jnp.ones_like(value))

    return _mean(sizes, params, examples, None, most_examples)


def _mean(
    of_one: Callable[[jax.Array], list[Any]],
    params: Params,
    examples: Examples,
    chunk_size: int | None,
    most_examples: int = MOST_EXAMPLES,
) -> Params:
    def total(index: jax.Array, counted: jax.Array) -> list[jax.Array]:
        weighted = functools.partial(examples.weighted, index)
        return [_sum(leaf, counted, weighted) for leaf in jax.vmap(of_one)(index)]

    if chunk_size is None:
        formed = jax.tree.leaves(jax.eval_shape(of_one, jnp.int32(0)))
        chunk_size = min(chunk_for(sum(x.size for x in formed)), most_examples)
    return jax.tree.unflatten(jax.tree.structure(params), examples.mean(total, chunk_size))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Layout:
    """The reshape and transpose that turn a²(δ²)ᵀ into a parameter's shape."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]


class _Outer(NamedTuple):
    """A squared gradient kept as its two factors."""

    fixed: jax.Array  # a², the same for every label
    varying: jax.Array  # δ²
    layout: _Layout


def _add(total: Any, term: Any, weight: jax.Array) -> Any:
    if isinstance(term, _Outer):
        return term._replace(varying=_add(total.varying, term.varying, weight))
    return total + weight.astype(term.dtype) * term


def _sum(squares: Any, counted: jax.Array, weighted: Callable[..., jax.Array]) -> jax.Array:
    """Sums a chunk's squared gradients over the examples that count."""
    if not isinstance(squares, _Outer):
        return jnp.sum(weighted(squares), 0, where=expand_like(counted, squares))
    a, d = (jnp.where(counted[:, None], x, 0) for x in (squares.fixed, weighted(squares.varying)))
    product = jnp.einsum("ni,nj->ij", a, d, precision="highest")
    return product.reshape(squares.layout.shape).transpose(squares.layout.axes)


def _of_each_entry(
    size: Callable[[jax.Array], jax.Array], pullback: Callable[..., Any], like: jax.Array
) -> Callable[[jax.Array], list[Any]]:
    """Rewrites a pullback to give each leaf's `size`, as an `_Outer` where that is possible.

    That is its square or its absolute value: of a product, either is the product of the factors'.
    """
    closed = jax.make_jaxpr(pullback)(like)
    jaxpr = closed.jaxpr
    makers = {var: eqn for eqn in jaxpr.eqns for var in eqn.outvars}
    dependent = set(jaxpr.invars)
    for eqn in jaxpr.eqns:
        if any(isinstance(var, core.Var) and var in dependent for var in eqn.invars):
            dependent.update(eqn.outvars)

    found = [_factors(var, makers, dependent) for var in jaxpr.outvars]
    outvars = [var for variables, _ in found for var in variables]
    evaluate = core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr.replace(outvars=outvars), closed.consts))

    def sizes(cotangent: jax.Array) -> list[Any]:
        values = map(size, evaluate(cotangent))
        return [
            _Outer(next(values).ravel(), next(values).ravel(), layout) if layout else next(values)
            for _, layout in found
        ]

    return sizes


def _factors(var: Any, makers: dict[Any, Any], dependent: set[Any]) -> tuple[Any, _Layout | None]:
    """The two factors of `var` if it is an outer product, perhaps transposed, or else itself."""
    eqn = makers.get(var) if isinstance(var, core.Var) else None
    while eqn is not None and eqn.primitive.name == "reshard":
        eqn = makers.get(eqn.invars[0]) if isinstance(eqn.invars[0], core.Var) else None
    axes = tuple(range(var.aval.ndim))
    if eqn is not None and eqn.primitive.name == "transpose":
        axes, eqn = eqn.params["permutation"], makers.get(eqn.invars[0])
    if eqn is None or eqn.primitive.name != "dot_general":
        return [var], None
    (summed, _), (batch, _) = eqn.params["dimension_numbers"]
    left, right = eqn.invars
    plain = left.aval.dtype == right.aval.dtype == var.aval.dtype
    plain &= isinstance(left, core.Var) and isinstance(right, core.Var)
    if batch or not plain or math.prod(left.aval.shape[i] for i in summed) != 1:
        return [var], None
    shape = eqn.outvars[0].aval.shape
    if left not in dependent:
        return [left, right], _Layout(shape, axes)
    cut = left.aval.ndim - len(summed)  # the product's first `cut` axes are the left factor's
    swapped = tuple((axis - cut) % len(shape) for axis in axes)
    return [right, left], _Layout(shape[cut:] + shape[:cut], swapped)
