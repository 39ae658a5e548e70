"""Deals runs, or the batches of one, out to devices."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from cljax import checks
from cljax._devices import BATCH_AXIS
from cljax._errors import InputError
from cljax.methods import Method
from cljax.training._parallel.hosts import Hosts
from cljax.training._parallel.shard import Devices, choose_devices, divided, shard
from cljax.typing import PyTree

SPREADS = ("seeds", "batch", "params")
RUNS_AXIS = "cljax_runs"


class Placement:
    """Where runs go. Without `devices`, JAX's default device has them all.

    Attributes:
      run_shards: Among how many devices the runs are dealt out. `runs` must be a multiple.
      hosts: The processes that the devices belong to.
    """

    def __init__(self, devices: Devices | None, spread: str | None = None, runs: int = 0) -> None:
        if spread is not None:
            checks.choice("spread", spread, SPREADS)
            if devices is None:
                raise InputError(f"To spread the {spread}, say over how many devices.")
        chosen = [] if devices is None else choose_devices(devices)
        self.spread = spread or ("batch" if runs % max(len(chosen), 1) else "seeds")
        self.run_shards = max(len(chosen), 1) if self.spread == "seeds" else 1
        if runs % self.run_shards:
            raise InputError(f"{self.run_shards} devices cannot share {runs} seeds equally.")
        axis = RUNS_AXIS if self.spread == "seeds" else BATCH_AXIS
        self.mesh = Mesh(np.array(chosen), (axis,)) if chosen else None
        self.hosts = Hosts(self.mesh)

    def method(self, method: Method) -> Method:
        if self.mesh is None or self.spread == "seeds":
            return method
        return shard(method, list(self.mesh.devices), params=self.spread == "params")

    def replicate(self, tree: PyTree) -> PyTree:
        """Every process must pass the same values."""
        if self.mesh is None:
            return tree
        everywhere = NamedSharding(self.mesh, P())
        return jax.tree.map(
            lambda x: jax.make_array_from_process_local_data(everywhere, np.asarray(x)), tree
        )

    def hold(self, weights: PyTree) -> PyTree:
        """Places pretrained weights: whole on every device, or divided if the parameters are."""
        if (mesh := self.mesh) is None or self.spread != "params":
            return self.replicate(weights)

        def place(x: np.ndarray) -> jax.Array:
            return jax.make_array_from_callback(x.shape, divided(x, mesh), x.__getitem__)

        return jax.tree.map(lambda x: place(np.asarray(x)), weights)

    def load(self, array: np.ndarray, rows: np.ndarray) -> jax.Array:
        """Places `array[rows]`, for rows of [run, step, example]. A process reads only its own."""
        if self.mesh is None:
            return jax.device_put(array[rows])
        by_example = P() if rows.shape[2] % self.mesh.size else P(None, None, BATCH_AXIS)
        sharding = NamedSharding(self.mesh, P(RUNS_AXIS) if self.spread == "seeds" else by_example)
        shape = rows.shape + array.shape[1:]
        return jax.make_array_from_callback(shape, sharding, lambda i: array[rows[(i or ())[:3]]])

    def describe(self) -> dict[str, Any] | None:
        if self.mesh is None:
            return None
        processes = len({device.process_index for device in self.mesh.devices})
        return {"devices": self.mesh.size, "processes": processes, "spread": self.spread}

    @property
    def platform(self) -> str:
        return self.mesh.devices[0].platform if self.mesh else jax.default_backend()

    @property
    def on_cpu(self) -> bool:
        return self.platform == "cpu"
