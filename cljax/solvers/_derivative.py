"""A fixed point's derivative, by the implicit function theorem."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax._arrays import select
from cljax._constants import hoist_constants
from cljax.solvers import _linear
from cljax.solvers._linear import Options, Product
from cljax.typing import PyTree


class Ending(NamedTuple):
    """Where an iteration stopped. An example that was masked is neither solved nor failed."""

    value: PyTree
    start: PyTree
    solved: jax.Array
    failed: jax.Array


def with_derivative(
    error: Callable[[PyTree], PyTree], ending: Ending, strict: bool, options: Options
) -> PyTree:
    """`ending.value`, with the derivative of the root of `error` that it stands for.

    The linear solves take longer to trace than the loop does, so they wait for a derivative.
    """
    opened, arrays = hoist_constants(error, ending.value)
    # The rule outlives this trace, so it may hold no tracer, and a second pass lets go of them.
    closed, _ = hoist_constants(opened, arrays, ending.value)
    traced = {k: v for k, v in options._asdict().items() if isinstance(v, jax.core.Tracer)}
    static = {k: v for k, v in options._asdict().items() if k not in traced}

    @jax.custom_jvp
    def root(arrays: list[Any], ending: Ending, traced: dict[str, Any]) -> tuple[PyTree, PyTree]:
        """The value twice: for the caller, and for the rule's own higher derivatives.

        Only the first has a derivative of NaN where the iteration failed. In the second, it would
        reach the other examples even if the caller masked this one out.
        """
        return ending.value, ending.value

    @root.defjvp
    def derivative(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
        arrays, ending, traced = primals
        values, solved = root(*primals), ending.solved.reshape(-1)
        join, split = _as_rows(ending.value, len(solved))

        def residual(arrays: list[Any], rows: jax.Array) -> jax.Array:
            return join(closed([], arrays, split(rows)))

        held = functools.partial(residual, jax.lax.stop_gradient(arrays))
        last, other = join(ending.value), join(ending.start)
        # A gate that is shut at the start would stop a NaN, but f may overflow at the end.
        if strict:
            other = select(jnp.isfinite(held(last)).all(1) & ending.failed.reshape(-1), last, other)
        point = select(solved, join(values[1]), other)

        here, push = jax.jvp(lambda arrays: residual(arrays, point), (arrays,), tangents[:1])
        b = -select(solved, push, jnp.zeros_like(push))
        own = functools.partial(residual, arrays)
        t = _solve(own, held, point, b, solved, strict, Options(**static, **traced))
        shown = t + _nan_where(ending.failed.reshape(-1), here, push) if strict else t
        return values, (split(shown), split(t))

    return root(arrays, ending, traced)[0]


def _solve(
    residual: Product,
    held: Product,
    point: jax.Array,
    b: jax.Array,
    solved: jax.Array,
    strict: bool,
    options: Options,
) -> jax.Array:
    """t with (∂ residual / ∂x) t = b. `held` is `residual` with nothing to differentiate in it."""
    slope, here = jax.linearize(residual, point)[1], jax.lax.stop_gradient(point)
    # JAX cannot differentiate a solve whose matrix and b both turn out to be constant.
    zero = 0 * point

    def product(t: jax.Array) -> jax.Array:
        return select(solved, slope(t), -t) + zero * t

    def inverse(transposed: bool) -> Callable[[Product, jax.Array], jax.Array]:
        def nearby(t: jax.Array) -> jax.Array:
            """‖error‖ · t estimates how far the true root is, for a b of length 1."""
            there = here + jnp.linalg.norm(held(here), axis=1, keepdims=True) * t
            if transposed:
                return jax.vjp(held, there)[1](t)[0]
            return jax.linearize(held, there)[1](t)

        def solve(product: Product, b: jax.Array) -> jax.Array:
            t, found = _linear.solve(product, nearby, select(solved, b, 0), options)
            return jnp.where(found[:, None], t, jnp.nan if strict else 0)

        return solve

    return jax.lax.custom_linear_solve(product, b, inverse(False), inverse(True))


def _nan_where(failed: jax.Array, value: jax.Array, tangent: jax.Array) -> jax.Array:
    """A linear map of `tangent`: NaN in the rows that failed, and else 0.

    Its transpose spares a row whose cotangent is 0, since nothing has used that solution.
    """

    def marked(rows: jax.Array, like: jax.Array) -> jax.Array:
        return jnp.where(rows[:, None], jnp.nan, jnp.zeros_like(like))

    # This factor is 1, but no derivative of it vanishes, so the NaN reaches every order.
    value = jnp.where(jnp.isfinite(value), value, 0)
    return jax.lax.custom_linear_solve(
        lambda t: t,
        tangent * jnp.exp(value - jax.lax.stop_gradient(value)),
        lambda _, t: marked(failed, t),
        lambda _, t: marked(failed & (t != 0).any(1), t),
    )


def _as_rows(
    like: PyTree, examples: int
) -> tuple[Callable[[PyTree], jax.Array], Callable[[jax.Array], PyTree]]:
    """Functions from such a tree to one array of [example, entry], and back.

    JAX cannot transpose a solve in which some leaves are known zeros, so it gets one array.
    """
    leaves, structure = jax.tree.flatten(like)

    def join(tree: PyTree) -> jax.Array:
        rows = jnp.concatenate([x.reshape(examples, -1) for x in jax.tree.leaves(tree)], 1)
        return rows.astype(jnp.promote_types(rows.dtype, "float32"))

    def split(rows: jax.Array) -> PyTree:
        parts = jax.lax.split(rows, [x.size // examples for x in leaves], axis=1)
        pairs = zip(parts, leaves, strict=True)
        return jax.tree.unflatten(
            structure, [_as_type(part.reshape(x.shape), x) for part, x in pairs]
        )

    return join, split


def _as_type(x: jax.Array, like: jax.Array) -> jax.Array:
    return (x if jnp.iscomplexobj(like) else x.real).astype(like.dtype)
