"""Spreads a method, or independent runs of one, over devices and processes."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from cljax import _checks
from cljax._devices import BATCH_AXIS, shard_batch
from cljax._errors import InputError
from cljax._types import PyTree
from cljax.methods import Method

Devices: TypeAlias = int | Sequence[Any]
SPREADS = ("seeds", "batch", "params")
_RUNS = "cljax_runs"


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
    _checks.flag("params", params)
    mesh = Mesh(np.array(_chosen(devices)), (BATCH_AXIS,))

    def place(x: jax.Array) -> jax.Array:
        cut = params and jnp.ndim(x) > 1 and jnp.issubdtype(x.dtype, jnp.floating)
        even = [i for i, size in enumerate(jnp.shape(x)) if cut and size % mesh.size == 0]
        spec = P(*[None] * max(even, key=x.shape.__getitem__), BATCH_AXIS) if even else P()
        return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, spec))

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


class Placement:
    """Where runs go. Without `devices`, JAX's default device has them all.

    Attributes:
      groups: Among how many devices the runs are dealt out. `runs`, if given, must be a multiple.
      shared: Whether the devices belong to several processes.
      follows: Whether another of these processes speaks for them all.
    """

    def __init__(self, devices: Devices | None, spread: str | None = None, runs: int = 0) -> None:
        if spread is not None:
            _checks.choice("spread", spread, SPREADS)
            if devices is None:
                raise InputError(f"To spread the {spread}, say over how many devices.")
        chosen = [] if devices is None else _chosen(devices)
        self.spread = spread or ("batch" if runs % max(len(chosen), 1) else "seeds")
        self.groups = max(len(chosen), 1) if self.spread == "seeds" else 1
        if runs % self.groups:
            raise InputError(f"{self.groups} devices cannot share {runs} seeds equally.")
        axis = _RUNS if self.spread == "seeds" else BATCH_AXIS
        self.mesh = Mesh(np.array(chosen), (axis,)) if chosen else None
        self.shared = bool(self.mesh and self.mesh.is_multi_process)
        self.follows = self.shared and jax.process_index() > 0

    def method(self, method: Method) -> Method:
        if self.mesh is None or self.spread == "seeds":
            return method
        return shard(method, list(self.mesh.devices), params=self.spread == "params")

    def each(self, fn: Callable[..., Any], together: bool, unroll: bool = False) -> Any:
        """Maps `fn` over a leading axis of its first argument, under `vmap` if `together`."""

        def local(own: Any, *shared: Any) -> Any:
            def one(own: Any) -> Any:
                return fn(own, *shared)

            # Not under `vmap`, where a `cond` may run both its branches.
            alone = len(jax.tree.leaves(own)[0]) == 1
            if together and not alone:
                return jax.vmap(one)(own)
            return jax.lax.scan(lambda _, x: (None, one(x)), None, own, unroll=unroll or alone)[1]

        def mapped(own: Any, *shared: Any) -> Any:
            specs: Any = {"in_specs": (P(_RUNS), *[P()] * len(shared)), "out_specs": P(_RUNS)}
            return jax.shard_map(local, mesh=self.mesh, check_vma=False, **specs)(own, *shared)

        return local if self.groups == 1 else mapped

    def replicate(self, tree: PyTree) -> PyTree:
        """Every process must pass the same values."""
        if self.mesh is None:
            return tree
        everywhere = NamedSharding(self.mesh, P())
        return jax.tree.map(
            lambda x: jax.make_array_from_process_local_data(everywhere, np.asarray(x)), tree
        )

    def load(self, array: np.ndarray, rows: np.ndarray) -> jax.Array:
        """`array[rows]` for rows of [run, step, example]. A process reads only its devices' own."""
        if self.mesh is None:
            return jax.device_put(array[rows])
        by_example = P() if rows.shape[2] % self.mesh.size else P(None, None, BATCH_AXIS)
        sharding = NamedSharding(self.mesh, P(_RUNS) if self.spread == "seeds" else by_example)
        shape = rows.shape + array.shape[1:]
        return jax.make_array_from_callback(shape, sharding, lambda i: array[rows[(i or ())[:3]]])

    def fetch(self, tree: PyTree) -> PyTree:
        """On the host, whole, in every process."""
        if self.mesh is not None and self.shared:
            tree = jax.jit(_same, out_shardings=NamedSharding(self.mesh, P()))(tree)
        return jax.device_get(tree)

    def agree(self, number: int) -> int:
        """The least of the processes' numbers."""
        if self.mesh is None or not self.shared:
            return number
        sharding = NamedSharding(self.mesh, P(*self.mesh.axis_names))
        own = np.full(len(self.mesh.local_devices), number, np.int32)
        return int(self.fetch(jax.make_array_from_process_local_data(sharding, own)).min())

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """If one process fails in here, all do. The others would otherwise wait for ever."""
        try:
            yield
        except Exception:
            self.agree(0)
            raise
        if not self.agree(1):
            raise InputError("Another process refused the run, and has said why.")

    def describe(self) -> dict[str, Any] | None:
        if self.mesh is None:
            return None
        processes = len({device.process_index for device in self.mesh.devices})
        return {"devices": self.mesh.size, "processes": processes, "spread": self.spread}

    @property
    def on_cpu(self) -> bool:
        return (self.mesh.devices[0].platform if self.mesh else jax.default_backend()) == "cpu"


def _same(tree: PyTree) -> PyTree:
    return tree


def _chosen(devices: Devices) -> list[Any]:
    if isinstance(devices, list | tuple | np.ndarray):
        chosen = list(devices)
        devices_only = all(isinstance(device, jax.Device) for device in chosen)
        if not chosen or not devices_only or len(set(chosen)) < len(chosen):
            raise InputError(f"devices must be a number or different devices, got {devices!r}.")
        return chosen
    _checks.count("devices", devices)
    known, processes = jax.devices(), jax.process_count()
    if processes > 1 and devices != len(known):
        raise InputError(f"With {processes} processes, devices must be all {len(known)}.")
    if int(devices) > len(known):  # type: ignore[arg-type]
        hint = f" JAX_NUM_CPU_DEVICES={devices} makes virtual ones." * (known[0].platform == "cpu")
        raise InputError(f"{devices} devices were asked for, but JAX has {len(known)}.{hint}")
    return known[: int(devices)]  # type: ignore[arg-type]
