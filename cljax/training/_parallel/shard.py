"""Divides one method's batches, and its state, among devices."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from cljax import checks
from cljax._devices import BATCH_AXIS, shard_batch
from cljax._errors import InputError
from cljax.methods import Method
from cljax.typing import PyTree

Devices: TypeAlias = int | Sequence[Any]


def shard(method: Method, devices: Devices, *, params: bool = False) -> Method:
    """The same method, with each batch and each pass over a task divided among devices.

    Call it under `jit`, with no `axis_name`. The result is one device's, to rounding, and batch
    statistics are those of the whole batch. Arrays that you place yourself must be on
    `jax.sharding.Mesh(devices, ("batch",))`, since JAX does not mix meshes.

    Args:
      method: What to spread.
      devices: How many, or which.
      params: Whether to divide the state too. Each matrix or larger array of floats is cut along
        its longest axis that the devices divide. So an optimiser's moments, a Fisher, an anchor and
        a teacher are cut as the parameters are.
    """
    checks.flag("params", params)
    mesh = Mesh(np.array(choose_devices(devices)), (BATCH_AXIS,))

    def place(x: jax.Array) -> jax.Array:
        sharding = divided(x, mesh) if params else NamedSharding(mesh, P())
        return jax.lax.with_sharding_constraint(x, sharding)

    def on_mesh(fn: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
                return jax.tree.map(place, fn(*args))

        return call

    def step(state: Any, batch: Any, key: jax.Array) -> Any:
        return method.step(state, shard_batch(batch), key)

    def predict(state: Any, inputs: PyTree, task: Any = None) -> jax.Array:
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            return method.predict(state, shard_batch(inputs), task)

    functions: Any = method.init, method.begin_task, step, method.end_task
    return Method(*map(on_mesh, functions), predict)  # type: ignore[call-arg]


def divided(x: Any, mesh: Mesh) -> NamedSharding:
    """A matrix or larger array of floats is cut along its longest axis that the devices divide."""
    cut = jnp.ndim(x) > 1 and jnp.issubdtype(x.dtype, jnp.floating)
    even = [i for i, size in enumerate(jnp.shape(x)) if cut and size % mesh.size == 0]
    spec = P(*[None] * max(even, key=x.shape.__getitem__), BATCH_AXIS) if even else P()
    return NamedSharding(mesh, spec)


def choose_devices(devices: Devices) -> list[Any]:
    if isinstance(devices, list | tuple | np.ndarray):
        chosen = list(devices)
        devices_only = all(isinstance(device, jax.Device) for device in chosen)
        if not chosen or not devices_only or len(set(chosen)) < len(chosen):
            raise InputError(f"devices must be a number or different devices, got {devices!r}.")
        return chosen
    checks.count("devices", devices)
    known, processes = jax.devices(), jax.process_count()
    if processes > 1 and devices != len(known):
        raise InputError(f"With {processes} processes, devices must be all {len(known)}.")
    if int(devices) > len(known):  # type: ignore[arg-type]
        on_cpu = known[0].platform == "cpu"
        hint = f" JAX_NUM_CPU_DEVICES={devices} makes virtual ones." if on_cpu else ""
        raise InputError(f"{devices} devices were asked for, but JAX has {len(known)}.{hint}")
    return known[: int(devices)]  # type: ignore[arg-type]
