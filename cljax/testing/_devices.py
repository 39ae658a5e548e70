"""A method whose calls spread their examples, and perhaps its state, over four devices."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from cljax import data, methods

DEVICES = 4


def over_devices(method: methods.Method, transform: str) -> methods.Method:
    """`transform` is "pmap", "shard_map", or "vmap", which needs only one device."""
    mapped = {"pmap": _pmap, "shard_map": _shard_map, "vmap": _vmap}[transform]

    def dealt_out(function: Callable[..., Any], divide: Callable[[Any], Any]) -> Any:
        call = mapped(functools.partial(function, axis_name="i"))
        return lambda state, examples, key: call(state, divide(examples), key)

    return method._replace(
        begin_task=dealt_out(method.begin_task, _divide_task),
        step=dealt_out(method.step, _divide),
        end_task=dealt_out(method.end_task, _divide_task),
    )


def on_mesh(method: methods.Method, mesh: Mesh) -> methods.Method:
    """Divides batches by the mesh's axis "data", and the first axis of each matrix by "model"."""

    def cut(x: jax.Array) -> P:
        is_even_matrix = x.ndim == 2 and len(x) % 2 == 0 and jnp.issubdtype(x.dtype, jnp.floating)
        return P("model") if is_even_matrix else P()

    def placed(function: Callable[..., Any], examples: P) -> Callable[..., Any]:
        def call(state: Any, given: Any, *rest: Any) -> Any:
            state = jax.tree.map(lambda x: jax.device_put(x, NamedSharding(mesh, cut(x))), state)
            with jax.set_mesh(mesh):
                return compiled(state, jax.device_put(given, examples), *rest)

        compiled = jax.jit(function)
        return call

    specs = P(), P("data"), P(), P("data")
    return methods.Method(method.init, *map(placed, method[1:], specs))  # type: ignore[call-arg]


def _pmap(local: Callable[..., Any]) -> Callable[..., Any]:
    call = jax.pmap(local, "i", in_axes=(None, 0, None), devices=jax.devices()[:DEVICES])
    return lambda state, *rest: _the_same_on_all(call(jax.device_get(state), *rest))


def _vmap(local: Callable[..., Any]) -> Callable[..., Any]:
    call = jax.jit(jax.vmap(local, (None, 0, None), axis_name="i"))
    return lambda *arguments: _the_same_on_all(call(*arguments))


def _shard_map(local: Callable[..., Any]) -> Callable[..., Any]:
    def block(state: Any, examples: Any, key: jax.Array) -> Any:
        return local(state, jax.tree.map(lambda x: x[0], examples), key)

    mesh = Mesh(np.array(jax.devices()[:DEVICES]), ("i",))
    call = jax.jit(jax.shard_map(block, mesh=mesh, in_specs=(P(), P("i"), P()), out_specs=P()))
    return lambda state, *rest: call(jax.device_put(state, NamedSharding(mesh, P())), *rest)


def _the_same_on_all(tree: Any) -> Any:
    def first(path: Any, x: np.ndarray) -> np.ndarray:
        if not (x == x[:1]).all():
            raise AssertionError(f"{jax.tree_util.keystr(path)} differs between the devices.")
        return x[0]

    return jax.tree.map_with_path(first, jax.device_get(tree))


@jax.jit
def _divide(batch: data.Batch) -> data.Batch:
    return jax.tree.map(lambda x: x.reshape(DEVICES, -1, *x.shape[1:]), batch)


@jax.jit
def _divide_task(task: data.Task) -> data.Task:
    """The last device gets padding."""

    def part(batch: data.Batch) -> data.Task:
        made: Any = data.Task.from_arrays(batch.inputs, batch.labels, task.index)
        return made.replace(size=jnp.int32(batch.mask.sum()), owners=batch.task)

    return jax.vmap(part)(_divide(task.batch(jnp.arange(-(-task.capacity // DEVICES) * DEVICES))))
