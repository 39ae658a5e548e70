"""Takes a model's weights out of a traced function, and puts each device's share on it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from cljax._constants import hoist_constants
from cljax._jaxprs import bind, interpret, without_dead_code
from cljax.models._stored import StoredArray, stored_p
from cljax.typing import PyTree


def hoist_weights(fn: Callable[..., Any], *args: Any) -> tuple[Callable[..., Any], list[Any]]:
    """`hoist_constants`, of only those that the result needs. Some may be `StoredArray`s."""
    traced, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
    traced = without_dead_code(traced)
    stored = list(dict.fromkeys(_stored_in(traced).values()))

    def with_stored(arrays: list[jax.Array], *args: Any) -> Any:
        def rule(equation: Any, inputs: list[Any]) -> list[Any]:
            if equation.primitive is stored_p:
                return [arrays[stored.index(equation.params["array"])]]
            return bind(equation, inputs)

        outputs = interpret(traced, jax.tree.leaves(args), rule)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    opened, constants = hoist_constants(with_stored, shapes_of(stored), *args)
    count = len(stored)
    return lambda arrays, *args: opened(arrays[count:], arrays[:count], *args), stored + constants


def unread_result(fn: Callable[[], PyTree]) -> PyTree:
    """Gives `fn()`, where an array that it only passes on is neither copied nor read."""
    traced, shapes = jax.make_jaxpr(fn, return_shape=True)()
    known = dict(zip(traced.jaxpr.constvars, traced.consts, strict=True)) | _stored_in(traced)
    leaves = [known.get(v) if isinstance(v, core.Var) else None for v in traced.jaxpr.outvars]
    if new := [i for i, x in enumerate(leaves) if x is None]:

        def computed() -> list[jax.Array]:
            return list(map(jax.tree.leaves(fn()).__getitem__, new))

        opened, arrays = hoist_weights(computed)
        for i, x in zip(new, jax.jit(opened)(list(map(put, arrays))), strict=True):
            leaves[i] = x
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def put(x: Any, sharding: jax.sharding.Sharding | None = None) -> jax.Array:
    """Places an array that every process has, of which each reads only its devices' shares."""
    if sharding is None:
        return jax.device_put(x.read_whole()) if isinstance(x, StoredArray) else jnp.asarray(x)
    if isinstance(x, jax.Array) and (sharding.is_fully_addressable or not x.is_fully_addressable):
        return jax.device_put(x, sharding)
    x = x if isinstance(x, StoredArray) else np.asarray(x)
    return from_shares(x.shape, sharding, x.read if isinstance(x, StoredArray) else x.__getitem__)


def from_shares(
    shape: tuple[int, ...], sharding: jax.sharding.Sharding, read: Callable[[Any], np.ndarray]
) -> jax.Array:
    """`jax.make_array_from_callback`, but it reads each share once, and holds one at a time."""
    holders: dict[str, tuple[Any, list[Any]]] = {}
    for device, slices in sharding.addressable_devices_indices_map(shape).items():
        holders.setdefault(repr(slices), (slices, []))[1].append(device)
    shards = []
    for slices, devices in holders.values():
        share = read(slices)
        shards += jax.block_until_ready([jax.device_put(share, device) for device in devices])
    return jax.make_array_from_single_device_arrays(shape, sharding, shards)


def shapes_of(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), tree)


def _stored_in(traced: Any) -> dict[Any, StoredArray]:
    return {e.outvars[0]: e.params["array"] for e in traced.jaxpr.eqns if e.primitive is stored_p}
