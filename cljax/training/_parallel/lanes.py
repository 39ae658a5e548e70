"""How the runs of one call share a machine: under `vmap`, or on a thread each."""

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from cljax import _checks
from cljax._types import PyTree
from cljax.training._parallel.placement import Placement

_USABLE = 0.7  # of the memory that is free

Parts = list[Any]  # pytrees with a leading axis of runs, which together hold them all

_shares: list[float] = []  # of the host's memory, that this process's calls in progress hold
_shares_changed = threading.Condition()


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if psutil.LINUX else os.cpu_count() or 1


class Lanes:
    """The machine of a `run` or a `sweep`. As a context, it owns their threads.

    An accelerator has all runs in one part, under `vmap`. A CPU gains nothing from batched
    products, and would wait for the slowest run's solver, so there each run is a part of its own.

    Attributes:
      vmapped: Whether this is the accelerator's path. `memory` asks for it anywhere.
      memory: The bytes that the calls in progress on one device may take.
      ahead: Whether programs are compiled before their first call. On a mesh, the arguments'
        shardings are not known so early, and JAX's debugging modes need a plain `jit`.
      apart: Whether each run is a part.
    """

    def __init__(self, placement: Placement, memory: int | None) -> None:
        self.placement, self.vmapped = placement, memory is not None or not placement.on_cpu
        if memory is None:
            stats = jax.local_devices()[0].memory_stats()
            free = psutil.virtual_memory().available
            free = stats["bytes_limit"] - stats["bytes_in_use"] if stats else free
            memory = placement.min_over_hosts(int(_USABLE * free) >> 20) << 20
        else:
            _checks.count("memory", memory)
        self.memory = memory
        debugging = ("jax_disable_jit", "jax_debug_nans", "jax_debug_infs")
        self.ahead = placement.mesh is None and not any(getattr(jax.config, x) for x in debugging)
        self.apart = self.ahead and not self.vmapped
        self.compilers, self.workers = ThreadPoolExecutor(cores()), ThreadPoolExecutor(cores())

    def __enter__(self) -> "Lanes":
        return self

    def __exit__(self, *_: object) -> None:
        for pool in (self.compilers, self.workers):
            pool.shutdown(wait=False, cancel_futures=True)

    @contextlib.contextmanager
    def room_for(self, size: int) -> Iterator[None]:
        """Waits until so many bytes fit beside the calls of other threads, or there are none."""
        share = size / max(self.memory, 1)
        with _shares_changed:
            _shares_changed.wait_for(lambda: not _shares or sum(_shares) + share <= 1)
            _shares.append(share)
        try:
            yield
        finally:
            with _shares_changed:
                _shares.remove(share)
                _shares_changed.notify_all()

    def split(self, tree: PyTree, runs: int) -> Parts:
        if not self.apart or runs == 1:
            return [tree]
        tree = jax.tree.map(lambda x: x if _is_key(x) else np.asarray(x), tree)
        return [jax.tree.map(lambda x, i=i: x[i : i + 1], tree) for i in range(runs)]

    def join(self, parts: Parts) -> PyTree:
        def whole(*xs: Any) -> jax.Array:  # NumPy compiles nothing
            return jnp.concatenate(xs) if _is_key(xs[0]) else jax.device_put(np.concatenate(xs))

        return parts[0] if len(parts) == 1 else jax.tree.map(whole, *parts)

    def fetch(self, parts: Sequence[PyTree]) -> PyTree:
        """Joined, as arrays of the host's own."""
        return jax.tree.map(lambda *xs: np.concatenate(xs), *self.placement.fetch(parts))


def _is_key(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
