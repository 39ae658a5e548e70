"""How the runs of one call share a machine: on a thread each, or under `vmap`."""

import abc
import contextlib
import functools
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from cljax import checks
from cljax._arrays import is_key
from cljax.training._memory import COPIES
from cljax.training._parallel.placement import Placement
from cljax.typing import PyTree

Groups = list[Any]  # pytrees with a leading axis of runs, which together hold them all

_USABLE = 0.7  # of the memory that is free
# Under `vmap` on one device. More would gain little, and would put off a sweep's first result.
_MOST_RUNS, _MOST_STATE_BYTES = 64, 2**30
_DEBUGGING = ("jax_disable_jit", "jax_debug_nans", "jax_debug_infs")


def choose_executor(placement: Placement, memory: int | None) -> "Executor":
    """A CPU gains nothing from batched products, and would wait for the slowest run's solver."""
    checks.count("memory", memory, optional=True)
    if memory is not None or not placement.on_cpu:
        return VmapExecutor(placement, memory, vectorizes=True)
    if _can_precompile(placement):
        return ThreadExecutor(placement)
    return VmapExecutor(placement, None, vectorizes=False)


class Executor(abc.ABC):
    """Divides runs into groups, and calls a compiled program on each. As a context, it has threads.

    Attributes:
      memory: The bytes that the calls in progress on one device may take.
      precompiles: Whether programs are compiled before their first call, by `compilers`.
      vectorizes: Whether a group's runs go under `vmap`.
      parts_runs: Whether each run is a group, so that a program serves any number of them.
    """

    vectorizes = parts_runs = False

    def __init__(self, placement: Placement, memory: int | None = None) -> None:
        self.placement, self.precompiles = placement, _can_precompile(placement)
        self.memory = _usable_memory(placement) if memory is None else memory
        self._pools = contextlib.ExitStack()
        self.compilers = self._pool()

    def __enter__(self) -> "Executor":
        return self

    def __exit__(self, *_: object) -> None:
        self._pools.close()

    @abc.abstractmethod
    def split(self, tree: PyTree, runs: int) -> Groups:
        """Divides a pytree whose leading axis has so many runs."""

    @abc.abstractmethod
    def call(self, compiled: Any, calls: list[tuple[Any, ...]], calls_back: bool) -> Groups:
        """Calls a program with each group's arguments. It may be one that calls back to Python."""

    @abc.abstractmethod
    def rounds(self, runs: int, state_bytes: int) -> list[np.ndarray]:
        """Says which of a sweep's runs train together. The last round may end in repeats."""

    @abc.abstractmethod
    def jobs_at_once(self, runs: int, state_bytes: int) -> int:
        """Says how many calls of `run`, each of so many runs, should go side by side."""

    def join(self, groups: Groups) -> PyTree:
        def whole(*xs: Any) -> jax.Array:  # NumPy compiles nothing
            return jnp.concatenate(xs) if is_key(xs[0]) else jax.device_put(np.concatenate(xs))

        return groups[0] if len(groups) == 1 else jax.tree.map(whole, *groups)

    def fetch(self, groups: Sequence[PyTree]) -> PyTree:
        """Joins the groups in arrays of the host's own."""
        return jax.tree.map(lambda *xs: np.concatenate(xs), *self.placement.hosts.fetch(groups))

    def _states_that_fit(self, state_bytes: int) -> int:
        return self.memory // (2 * COPIES * max(1, state_bytes))

    def _pool(self) -> ThreadPoolExecutor:
        pool = ThreadPoolExecutor(cores())
        self._pools.callback(pool.shutdown, wait=False, cancel_futures=True)
        return pool


class VmapExecutor(Executor):
    """Has all runs in one group. Unless it `vectorizes`, a compiled loop takes them in turn."""

    def __init__(self, placement: Placement, memory: int | None, vectorizes: bool) -> None:
        super().__init__(placement, memory)
        self.vectorizes = vectorizes

    def split(self, tree: PyTree, runs: int) -> Groups:
        return [tree]

    def call(self, compiled: Any, calls: list[tuple[Any, ...]], calls_back: bool) -> Groups:
        return [compiled(*calls[0])]

    def rounds(self, runs: int, state_bytes: int) -> list[np.ndarray]:
        most = min(_MOST_RUNS, _MOST_STATE_BYTES // max(1, state_bytes)) if self.vectorizes else 1
        most = max(1, min(most, self._states_that_fit(state_bytes)))
        shards = self.placement.run_shards
        count = -(-runs // (most * shards))
        size = -(-runs // (count * shards)) * shards
        rows = np.minimum(np.arange(count * size), runs - 1)
        return [rows[start : start + size] for start in range(0, runs, size)]

    def jobs_at_once(self, runs: int, state_bytes: int) -> int:
        return 1


class ThreadExecutor(Executor):
    """Makes each run a group, and calls the groups on a thread each, as far as memory allows."""

    parts_runs = True
    # Executors that go side by side share the host's memory, so these belong to the class.
    _shares_in_use: list[float] = []
    _shares_changed = threading.Condition()

    def __init__(self, placement: Placement) -> None:
        super().__init__(placement)
        self._workers = self._pool()
        self._memory_needed = functools.cache(memory_needed)  # it can take longer than a call

    def split(self, tree: PyTree, runs: int) -> Groups:
        if runs == 1:
            return [tree]
        tree = jax.tree.map(lambda x: x if is_key(x) else np.asarray(x), tree)
        return [jax.tree.map(lambda x, i=i: x[i : i + 1], tree) for i in range(runs)]

    def call(self, compiled: Any, calls: list[tuple[Any, ...]], calls_back: bool) -> Groups:
        # A call that calls back to Python goes alone: it could wait for ever for a free core.
        need = self.memory if calls_back else self._memory_needed(compiled)

        def finished(arguments: tuple[Any, ...]) -> PyTree:
            with self.room_for(need):
                return jax.block_until_ready(compiled(*arguments))

        return [finished(calls[0])] if len(calls) == 1 else [*self._workers.map(finished, calls)]

    def rounds(self, runs: int, state_bytes: int) -> list[np.ndarray]:
        size = max(1, min(cores(), self._states_that_fit(state_bytes)))
        return np.split(np.arange(runs), range(size, runs, size))

    def jobs_at_once(self, runs: int, state_bytes: int) -> int:
        return max(1, min(cores() // runs, self._states_that_fit(runs * state_bytes)))

    @contextlib.contextmanager
    def room_for(self, size: int) -> Iterator[None]:
        """Waits until so many bytes fit beside the calls of other threads, or there are none."""
        share, in_use = size / max(self.memory, 1), self._shares_in_use
        with self._shares_changed:
            self._shares_changed.wait_for(lambda: not in_use or sum(in_use) + share <= 1)
            in_use.append(share)
        try:
            yield
        finally:
            with self._shares_changed:
                in_use.remove(share)
                self._shares_changed.notify_all()


def cores() -> int:
    """Counts the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if psutil.LINUX else os.cpu_count() or 1


def memory_needed(compiled: Any) -> int:
    """Gives the bytes that one call takes, by the compiler's plan."""
    used = compiled.memory_analysis()
    return max(1, used.temp_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes)


def _can_precompile(placement: Placement) -> bool:
    """A mesh's arguments have no known shardings so early, and debugging needs a plain `jit`."""
    return placement.mesh is None and not any(getattr(jax.config, mode) for mode in _DEBUGGING)


def _usable_memory(placement: Placement) -> int:
    stats = jax.local_devices()[0].memory_stats()
    free = psutil.virtual_memory().available
    free = stats["bytes_limit"] - stats["bytes_in_use"] if stats else free
    return placement.hosts.minimum(int(_USABLE * free) >> 20) << 20
