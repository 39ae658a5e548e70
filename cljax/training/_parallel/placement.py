"""Deals runs, their batches and their states out to devices."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from cljax import checks
from cljax._devices import BATCH_AXIS, SEEDS_AXIS, data_axis
from cljax._errors import InputError
from cljax.methods import Method
from cljax.training._frozen import split_frozen
from cljax.training._parallel.hosts import Hosts
from cljax.training._parallel.mesh import Devices, MeshLike, choose_devices, make_mesh, spelled
from cljax.training._parallel.partition import Partition, Rules
from cljax.training._parallel.shard import partitioned
from cljax.training._parallel.weights import from_shares, put
from cljax.typing import PyTree

SPREADS = ("seeds", "batch", "params")


class Placement:
    """Where runs go. With neither `devices` nor `mesh`, JAX's default device has them all.

    Attributes:
      run_shards: Among how many groups of devices the runs are dealt out. `runs` is a multiple.
      batch_shards: Among how many a batch is.
      partition: How a group of devices cuts a run's state. None if each run has one device.
      hosts: The processes that the devices belong to.
    """

    is_at_hand = True  # or else it is only planned

    def __init__(
        self,
        devices: Devices | None,
        spread: str | None = None,
        runs: int = 0,
        mesh: MeshLike | None = None,
        partition: Rules = (),
    ) -> None:
        if spread is not None:
            checks.choice("spread", spread, SPREADS)
            if mesh is not None:
                raise InputError("spread is short for a mesh, so give one or the other.")
            if devices is None:
                raise InputError(f"To spread the {spread}, say over how many devices.")
        self.mesh, self.spread = None if mesh is None else make_mesh(mesh, devices), None
        if mesh is None and devices is not None:
            chosen = choose_devices(devices)
            self.spread = spread or ("batch" if runs % len(chosen) else "seeds")
            axis = SEEDS_AXIS if self.spread == "seeds" else BATCH_AXIS
            self.mesh = Mesh(np.array(chosen), (axis,))
        sizes: Any = self.mesh.shape if self.mesh else {}
        self.run_shards = sizes.get(SEEDS_AXIS, 1)
        self.batch_shards = sizes.get(self.mesh and data_axis(self.mesh), 1)
        if runs % self.run_shards:
            who = f"The mesh {spelled(sizes)}" if mesh else f"{self.run_shards} devices"
            raise InputError(f"{who} cannot share {runs} seeds equally.")
        if partition and mesh is None and spread != "params":
            raise InputError("A partition divides the parameters, so it needs a mesh.")
        self.partition = None
        if self.mesh and self.spread != "seeds" and (self.run_shards == 1 or self.each_run > 1):
            self.partition = Partition(self.mesh, partition, self.spread != "batch")
        self.hosts = Hosts(self.mesh)

    @property
    def each_run(self) -> int:
        """How many devices share a run."""
        return self.mesh.size // self.run_shards if self.mesh else 1

    @property
    def state_shards(self) -> int:
        """Among how many devices all the runs' states are divided."""
        return self.run_shards * (self.each_run if self.partition and self.partition.divides else 1)

    def method(self, method: Method) -> Method:
        return partitioned(method, self.partition) if self.partition else method

    def warn_of_uneven(self, batch_sizes: Sequence[int]) -> None:
        """See `shard_batch`."""
        uneven = [size for size in batch_sizes if size % self.batch_shards]
        if uneven and self.mesh and self.batch_shards < self.mesh.size:
            warnings.warn(
                f"The mesh {spelled(self.mesh.shape)} cannot divide a batch of {uneven[0]}, so "
                f"{self.batch_shards} groups of devices each work on all of it.",
                stacklevel=2,
            )

    def sharding(self, spec: P) -> NamedSharding | None:
        return None if self.mesh is None else NamedSharding(self.mesh, spec)

    def put(self, x: Any, spec: P) -> jax.Array:
        """Every process must pass the same values."""
        return put(x, self.sharding(spec))

    def replicate(self, tree: PyTree) -> PyTree:
        return tree if self.mesh is None else jax.tree.map(lambda x: self.put(x, P()), tree)

    def hold_frozen(self, frozen: PyTree, shapes: Any) -> PyTree:
        """Places the frozen weights of a state that has these `shapes`."""
        return jax.tree.map(self.put, frozen, split_frozen(self._specs(shapes))[1])

    def hold_constant(self, x: Any, shapes: Any) -> jax.Array:
        """Places an array from which a state of these `shapes` is made."""
        return self.put(x, self.partition.spec_like(x, shapes) if self.partition else P())

    def hold_states(self, states: PyTree, shapes: Any) -> PyTree:
        """Places states that have an axis of runs, and no frozen weights."""
        if self.mesh is None or states is None:
            return states
        runs = SEEDS_AXIS if self.run_shards > 1 else None
        specs = split_frozen(self._specs(shapes))[0]
        return jax.tree.map(lambda x, spec: self.put(x, P(runs, *spec)), states, specs)

    def load(self, array: np.ndarray, rows: np.ndarray) -> jax.Array:
        """Places `array[rows]`, for rows of [run, step, example]. A process reads only its own.

        Examples are repeated until the devices can share them.
        """
        if self.mesh is None:
            return jax.device_put(array[rows])
        rows = np.pad(rows, ((0, 0), (0, 0), (0, -rows.shape[2] % self.batch_shards)), "edge")
        spec = P(SEEDS_AXIS if self.run_shards > 1 else None, None, data_axis(self.mesh))
        shape, sharding = rows.shape + array.shape[1:], NamedSharding(self.mesh, spec)
        return from_shares(shape, sharding, lambda slices: array[rows[slices[:3]]])

    def describe(self) -> dict[str, Any] | None:
        if self.mesh is None:
            return None
        processes = len({device.process_index for device in self.mesh.devices.flat})
        found = {"devices": self.mesh.size, "processes": processes, "spread": self.spread}
        return found if self.spread else found | {"mesh": dict(self.mesh.shape)}

    @property
    def platform(self) -> str:
        return self.mesh.devices.flat[0].platform if self.mesh else jax.default_backend()

    @property
    def on_cpu(self) -> bool:
        return self.platform == "cpu"

    def _specs(self, shapes: Any) -> Any:
        if self.partition is None:
            return jax.tree.map(lambda _: P(), shapes)
        return self.partition.specs(shapes)
