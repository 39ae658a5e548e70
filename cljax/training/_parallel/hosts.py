"""Joins several processes into one run, and lets them agree."""

import contextlib
import json
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from cljax import checks
from cljax._errors import InputError, first_line
from cljax.typing import PyTree

_SERVICE = "jax_enable_preemption_service"


class Hosts:
    """The processes that a mesh's devices belong to. All must make each call at the same point.

    Attributes:
      are_several: Whether there is more than one.
      is_leader: Whether this is the one that writes and prints for them all.
    """

    def __init__(self, mesh: Mesh | None = None) -> None:
        self._mesh = mesh if mesh and mesh.is_multi_process else None
        self.are_several = self._mesh is not None
        self.is_leader = not self.are_several or jax.process_index() == 0

    @classmethod
    def of_all_devices(cls) -> "Hosts":
        return cls(Mesh(np.array(jax.devices()), ("device",)))

    def fetch(self, tree: PyTree) -> PyTree:
        """Brings arrays to the host, whole, in every process."""
        if self._mesh is not None:
            tree = jax.jit(_identity, out_shardings=NamedSharding(self._mesh, P()))(tree)
        return jax.device_get(tree)

    def gather(self, tree: PyTree) -> PyTree:
        """Brings arrays to the leader's host alone, one at a time."""

        def one(x: jax.Array) -> Any:
            whole = self.fetch(x)  # in which every process must take part
            return whole if self.is_leader else None

        return jax.tree.map(one, tree)

    def minimum(self, number: int) -> int:
        """Gives the least of the processes' numbers."""
        if self._mesh is None:
            return number
        sharding = NamedSharding(self._mesh, P(self._mesh.axis_names))
        own = np.full(len(self._mesh.local_devices), number, np.int32)
        return int(self.fetch(jax.make_array_from_process_local_data(sharding, own)).min())

    def from_leader(self, value: Any) -> Any:
        """Gives every process the leader's plain JSON."""
        if self._mesh is None:
            return value
        text = np.frombuffer(json.dumps(value).encode(), np.uint8)
        size = int(multihost_utils.broadcast_one_to_all(np.int32(len(text))))
        text = multihost_utils.broadcast_one_to_all(np.resize(text, size))
        return json.loads(np.asarray(text, np.uint8).tobytes())

    @contextlib.contextmanager
    def failing_together(self) -> Iterator[None]:
        """If one process fails in here, all do. The others would otherwise wait for ever."""
        try:
            yield
        except Exception:
            self.minimum(0)
            raise
        if not self.minimum(1):
            raise InputError("Another process has stopped the run, and has said why.")


def _identity(tree: PyTree) -> PyTree:
    return tree


def join_hosts(
    coordinator: str | None = None,
    processes: int | None = None,
    index: int | None = None,
    *,
    local_devices: Sequence[int] | None = None,
) -> int:
    """Joins this process to the others of one run, and gives the `devices` for `run`.

    It does what `cljax run --distributed` does. Call it before anything else uses JAX. Unlike
    `jax.distributed.initialize`, it leaves SIGTERM to stop the process. Under Slurm or on a TPU
    slice it needs no argument.

    Args:
      coordinator: "HOST:PORT" of the first process.
      processes: How many there are.
      index: This one's, from 0.
      local_devices: Which of this host's GPUs are this process's. Each that is started by hand
        would otherwise take them all.
    """
    given = [value is not None for value in (coordinator, processes, index)]
    if any(given) != all(given):
        raise InputError("Give the coordinator, the processes and the index, or none of them.")
    options: dict[str, Any] = {}
    if processes is not None and index is not None:
        checks.count("processes", processes)
        checks.number("index", index, most=processes - 1)
        options["cluster_detection_method"] = "deactivate"
    for device in local_devices or ():
        checks.count("Each of local_devices", device, least=0)
    jax.config.update(_SERVICE, False)
    try:
        jax.distributed.initialize(coordinator, processes, index, local_devices, **options)
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot join the other processes: {first_line(error)}. Join before JAX is first used. "
            "Outside Slurm or a TPU slice, give the coordinator, their number and this one's, as "
            "--distributed HOST:PORT,N,I does."
        ) from None
    return jax.device_count()


def warn_if_sigterm_is_swallowed() -> None:
    if jax.process_count() > 1 and jax.config.values[_SERVICE]:
        warnings.warn(
            "JAX's pre-emption service swallows SIGTERM outside a run with checkpoints. Call "
            "training.join_hosts in place of jax.distributed.initialize.",
            stacklevel=3,
        )
