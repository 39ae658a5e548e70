"""Runs cljax's own code on a mesh with explicit axes, such as `jax.make_mesh` gives.

There a sharding is part of an array's type, and a gather or a contraction must state its result's.
So the code runs with those axes automatic, and only its results get their types. No array that has
such a type may enter by a closure.
"""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, NamedSharding
from jax.sharding import PartitionSpec as P

from cljax._arrays import length, take
from cljax._constants import hoist_constants
from cljax._trees import leaves_by_path, path_of
from cljax.typing import PyTree

# Within `with_auto_axes`: the explicit mesh, and the arguments with their types.
ENTERED: ContextVar[tuple[AbstractMesh, PyTree]] = ContextVar("entered")


def explicit_mesh(tree: PyTree) -> AbstractMesh | None:
    """The current mesh, or that of these arrays, if it has an explicit axis."""
    arrays = (x for x in jax.tree.leaves(tree) if isinstance(x, jax.Array))
    current = jax.sharding.get_abstract_mesh()
    meshes = (jax.typeof(x).sharding.mesh for x in arrays) if current.empty else [current]
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)


def specs_of(tree: PyTree) -> PyTree:
    """The partitioning in each leaf's type."""
    return jax.tree.map(lambda x: jax.typeof(x).sharding.spec, tree)


def with_auto_axes(fn: Callable[..., Any], *args: Any, specs: Callable[[], PyTree] = P) -> Any:
    """Gives `fn(*args)`. On an explicit mesh, `specs()` partitions it, or else it is replicated."""
    if (mesh := explicit_mesh(args)) is None:
        return fn(*args)
    shardings = jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs())
    outer = ENTERED.set((mesh, args))
    try:
        return jax.sharding.auto_axes(fn, axes=mesh.explicit_axes, out_sharding=shardings)(*args)
    finally:
        ENTERED.reset(outer)


def with_auto_axes_like(params: PyTree, fn: Callable[..., Any], *args: Any) -> Any:
    """As `with_auto_axes`, where each part of the result that is like `params` is cut as they are.

    Such a leaf has a parameter's shape, and a path that ends in the parameter's.
    """
    known = leaves_by_path(params)

    def spec(keys: tuple[Any, ...], x: Any) -> P:
        ends = (known.get(path_of(keys)[start:]) for start in range(len(keys) + 1))
        return next((specs_of(y) for y in ends if y is not None and y.shape == x.shape), P())

    def specs() -> PyTree:
        return jax.tree.map_with_path(spec, jax.eval_shape(lambda: with_auto_axes(fn, *args)))

    return with_auto_axes(fn, *args, specs=specs)


def keep_explicit(fn: Callable[..., Any], *args: Any) -> tuple[Callable[..., Any], list[Any]]:
    """`hoist_constants` for a user's function, which may state shardings or close over them.

    Within `with_auto_axes`, the result still sees its arguments with the types that they have here.
    """
    opened, arrays = hoist_constants(fn, *args)
    if (mesh := explicit_mesh((arrays, args))) is None:
        return opened, arrays
    specs = specs_of((arrays, *args))
    return jax.sharding.explicit_axes(opened, axes=mesh.explicit_axes, in_sharding=specs), arrays


def explicit_if_needed(fn: Callable[..., Any], weights: PyTree, examples: PyTree) -> Any:
    """Gives `fn(weights, examples)`, which is a pair: a result by example, and anything else.

    Within `with_auto_axes`, JAX refuses a network that states an `out_sharding`. That one gets the
    explicit axes back, its weights with the types that they came with, and as many copies of the
    whole batch as all devices can share. Those leave a batch's statistics as they were.
    """
    try:
        return fn(weights, examples)
    except ValueError:
        mesh, arguments = ENTERED.get()
    came, size = leaves_by_path(arguments), length(examples)

    def spec(keys: tuple[Any, ...], x: jax.Array) -> P:
        path = path_of(keys)[1:]  # `weights` is a tuple of trees
        alike = (y for own, y in came.items() if own[len(own) - len(path) :] == path)
        return next((specs_of(y) for y in alike if jnp.shape(y) == x.shape), P())

    copies = take(examples, jnp.arange(math.lcm(size, mesh.size)) % size)
    specs = jax.tree.map_with_path(spec, weights), P()
    explicit = jax.sharding.explicit_axes(fn, axes=mesh.explicit_axes, in_sharding=specs)
    by_example, rest = explicit(weights, copies)
    return take(by_example, slice(size)), rest


def on_current_mesh(x: Any) -> jax.Array:
    """Within `with_auto_axes`, takes the explicit type off an array that was no argument."""
    x, current = jnp.asarray(x), jax.sharding.get_abstract_mesh()
    outside = jax.typeof(x).sharding.mesh.explicit_axes and current.auto_axes
    return jax.sharding.reshard(x, P()) if outside and not current.explicit_axes else x
