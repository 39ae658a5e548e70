"""A fixed point's derivative, by the implicit function theorem."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from cljax._constants import hoist_constants
from cljax._types import PyTree
from cljax.solvers import _linear
from cljax.solvers._linear import Options, Product


def with_derivative(
    error: Callable[[PyTree], PyTree], point: PyTree, lanes: int, strict: bool, options: Options
) -> PyTree:
    """`point`, with the derivative of the root of `error` that it stands for.

    The linear solves take longer to trace than the loop does, so they wait for a derivative.
    """
    opened, arrays = hoist_constants(error, point)
    # The rule outlives this trace, so it may hold no tracer, and a second pass lets go of them.
    closed, _ = hoist_constants(opened, arrays, point)
    traced = {k: v for k, v in options._asdict().items() if isinstance(v, jax.core.Tracer)}
    static = {k: v for k, v in options._asdict().items() if k not in traced}

    @jax.custom_jvp
    def root(arrays: list[Any], point: PyTree, traced: dict[str, Any]) -> PyTree:
        return point

    @root.defjvp
    def derivative(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
        arrays, point, traced = primals

        def of(arrays: list[Any]) -> PyTree:
            own = functools.partial(closed, [], arrays)
            return _implicit(own, point, lanes, strict, Options(**static, **traced))

        return jax.jvp(of, (arrays,), tangents[:1])

    return root(arrays, point, traced)


def _implicit(
    error: Callable[[PyTree], PyTree], point: PyTree, lanes: int, strict: bool, options: Options
) -> PyTree:
    leaves, structure = jax.tree.flatten(point)
    examples = len(leaves[0]) if lanes else 1

    # JAX cannot transpose a solve in which some leaves are known zeros, so it gets one array.
    def join(tree: PyTree) -> jax.Array:
        rows = jnp.concatenate([x.reshape(examples, -1) for x in jax.tree.leaves(tree)], 1)
        return rows.astype(jnp.promote_types(rows.dtype, "float32"))

    def split(rows: jax.Array) -> PyTree:
        parts = jax.lax.split(rows, [x.size // examples for x in leaves], axis=1)
        pairs = zip(parts, leaves, strict=True)
        return jax.tree.unflatten(
            structure, [_as_type(part.reshape(x.shape), x) for part, x in pairs]
        )

    def joined_error(rows: jax.Array) -> jax.Array:
        return join(error(split(rows)))

    def inverse(transposed: bool) -> Callable[[Product, jax.Array], jax.Array]:
        def nearby(t: jax.Array) -> jax.Array:
            """For a b of length 1, ‖error‖ · t estimates how far the true root is."""
            here = join(point)
            there = here + jnp.linalg.norm(joined_error(here), axis=1, keepdims=True) * t
            if transposed:
                return jax.vjp(joined_error, there)[1](t)[0]
            return jax.linearize(joined_error, there)[1](t)

        def solve(product: Product, b: jax.Array) -> jax.Array:
            t, found = _linear.solve(product, nearby, b, options)
            return jnp.where(found[:, None], t, jnp.nan if strict else 0)

        return solve

    def tangent_solve(matvec: Callable[[PyTree], PyTree], b: PyTree) -> PyTree:
        def product(t: jax.Array) -> jax.Array:
            return join(matvec(split(t)))

        return split(jax.lax.custom_linear_solve(product, join(b), inverse(False), inverse(True)))

    return jax.lax.custom_root(error, point, lambda _, x: x, tangent_solve)


def _as_type(x: jax.Array, like: jax.Array) -> jax.Array:
    return (x if jnp.iscomplexobj(like) else x.real).astype(like.dtype)
