"""Deals runs, or the batches of one, out to devices and processes."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from cljax import _checks
from cljax._arrays import length, take
from cljax._devices import BATCH_AXIS
from cljax._errors import InputError
from cljax._types import PyTree
from cljax.methods import Method
from cljax.training._parallel.shard import Devices, choose_devices, divided, shard

SPREADS = ("seeds", "batch", "params")
_RUNS = "cljax_runs"


class Placement:
    """Where runs go. Without `devices`, JAX's default device has them all.

    Attributes:
      groups: Among how many devices the runs are dealt out. `runs`, if given, must be a multiple.
      multi_host: Whether the devices belong to several processes.
      is_worker: Whether another of these processes speaks for them all.
    """

    def __init__(self, devices: Devices | None, spread: str | None = None, runs: int = 0) -> None:
        if spread is not None:
            _checks.choice("spread", spread, SPREADS)
            if devices is None:
                raise InputError(f"To spread the {spread}, say over how many devices.")
        chosen = [] if devices is None else choose_devices(devices)
        self.spread = spread or ("batch" if runs % max(len(chosen), 1) else "seeds")
        self.groups = max(len(chosen), 1) if self.spread == "seeds" else 1
        if runs % self.groups:
            raise InputError(f"{self.groups} devices cannot share {runs} seeds equally.")
        axis = _RUNS if self.spread == "seeds" else BATCH_AXIS
        self.mesh = Mesh(np.array(chosen), (axis,)) if chosen else None
        self.multi_host = bool(self.mesh and self.mesh.is_multi_process)
        self.is_worker = self.multi_host and jax.process_index() > 0

    def method(self, method: Method) -> Method:
        if self.mesh is None or self.spread == "seeds":
            return method
        return shard(method, list(self.mesh.devices), params=self.spread == "params")

    def map_seeds(
        self,
        fn: Callable[..., Any],
        own: int,
        together: int,
        *,
        same: PyTree = None,
        unroll: bool = False,
    ) -> Callable[..., Any]:
        """Maps `fn` over a leading axis of its first `own` arguments. Seeds share the others.

        A device puts `together` of its seeds under `vmap`, and such groups in a loop. The leaves
        of the first argument that `same` marks are equal in all seeds, and are not batched.
        """

        def local(per_seed: tuple[Any, ...], shared: tuple[Any, ...]) -> Any:
            def one(seed: tuple[Any, ...]) -> Any:
                first = seed[0]
                if same is not None and together > 1:
                    first = jax.tree.map(
                        lambda equal, every, x: every[0] if equal else x, same, per_seed[0], first
                    )
                return fn(first, *seed[1:], *shared)

            if (seeds := length(per_seed)) == 1:  # a `cond` under `vmap` may run both branches
                return jax.tree.map(lambda x: jnp.asarray(x)[None], one(take(per_seed, 0)))
            if together == seeds:
                return jax.vmap(one)(per_seed)
            if together > 1:
                return jax.lax.map(one, per_seed, batch_size=together)
            return jax.lax.scan(lambda _, x: (None, one(x)), None, per_seed, unroll=unroll)[1]

        mapped: Any = local
        if self.groups > 1:
            specs: Any = {"in_specs": (P(_RUNS), P()), "out_specs": P(_RUNS)}
            mapped = jax.shard_map(local, mesh=self.mesh, check_vma=False, **specs)
        return lambda *args: mapped(args[:own], args[own:])

    def replicate(self, tree: PyTree) -> PyTree:
        """Every process must pass the same values."""
        if self.mesh is None:
            return tree
        everywhere = NamedSharding(self.mesh, P())
        return jax.tree.map(
            lambda x: jax.make_array_from_process_local_data(everywhere, np.asarray(x)), tree
        )

    def hold(self, weights: PyTree) -> PyTree:
        """Pretrained weights: whole on every device, or divided if the parameters are."""
        if (mesh := self.mesh) is None or self.spread != "params":
            return self.replicate(weights)

        def place(x: np.ndarray) -> jax.Array:
            return jax.make_array_from_callback(x.shape, divided(x, mesh), x.__getitem__)

        return jax.tree.map(lambda x: place(np.asarray(x)), weights)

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
        if self.mesh is not None and self.multi_host:
            tree = jax.jit(_same, out_shardings=NamedSharding(self.mesh, P()))(tree)
        return jax.device_get(tree)

    def min_over_hosts(self, number: int) -> int:
        """The least of the processes' numbers."""
        if self.mesh is None or not self.multi_host:
            return number
        sharding = NamedSharding(self.mesh, P(*self.mesh.axis_names))
        own = np.full(len(self.mesh.local_devices), number, np.int32)
        return int(self.fetch(jax.make_array_from_process_local_data(sharding, own)).min())

    @contextlib.contextmanager
    def failing_together(self) -> Iterator[None]:
        """If one process fails in here, all do. The others would otherwise wait for ever."""
        try:
            yield
        except Exception:
            self.min_over_hosts(0)
            raise
        if not self.min_over_hosts(1):
            raise InputError("Another process has stopped the run, and has said why.")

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
