"""Keeps the arrays that a function closes over out of its compiled program."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from cljax._arrays import is_key

_FEW = 16  # numbers, which are better compiled in


def hoist_constants(fn: Callable[..., Any], *args: Any) -> tuple[Callable[..., Any], list[Any]]:
    """Gives `(open_fn, arrays)`, where `open_fn(arrays, *args)` is `fn(*args)`.

    It traces `fn` once, for these arguments' shapes. What a `jit` within `fn` closes over stays
    there, unless that `jit` is inlined.
    """
    traced, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
    moved = [i for i, x in enumerate(traced.consts) if _is_worth_moving(x)]
    jaxpr, kept = traced.jaxpr, [None if _is_worth_moving(x) else x for x in traced.consts]

    def open_fn(arrays: list[Any], *args: Any) -> Any:
        given = dict(zip(moved, arrays, strict=True))
        consts = [given.get(i, x) for i, x in enumerate(kept)]
        outputs = core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, consts))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return open_fn, [traced.consts[i] for i in moved]


def _is_worth_moving(x: Any) -> bool:
    if isinstance(x, jax.core.Tracer) or jax.typeof(x).sharding.mesh.explicit_axes:
        return True
    return jnp.size(x) > _FEW and not is_key(x)
