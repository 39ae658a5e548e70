"""Decides when a run saves, and stops it on SIGTERM."""

import contextlib
import time
from collections.abc import Callable, Iterator

from cljax.training._checkpoint import folders, sigterm
from cljax.training._checkpoint.store import Checkpoints, Position, Store, opened
from cljax.training._parallel.hosts import Hosts
from cljax.typing import PyTree

_MOST_SAVES = 20


def stages_to_save(stages: int) -> range:
    """Says after how many stages to save. A long stream cannot afford it after each."""
    return range(1, stages + 1, -(-stages // _MOST_SAVES))


class Checkpointer:
    """Saves after each stage or each few, every so often, and on SIGTERM."""

    def __init__(self, store: Store, every: float, hosts: Hosts, stages: int) -> None:
        self._ends = {*stages_to_save(stages), stages}
        self.store, self._every, self._hosts = store, every, hosts

    def maybe_save(self, position: Position, contents: Callable[[], dict[str, PyTree]]) -> None:
        """Every process calls this at the same steps, so they all save and stop at one."""
        due = position.step == 0 and position.stage in self._ends
        now = time.monotonic()
        due |= now - (self.store.idle_since or now) >= self._every
        stops = sigterm.stop_is_due(self._hosts)
        if stops or not self._hosts.minimum(int(not due)):
            self.store.save(position, contents())
        if stops:
            self.store.wait()
            raise sigterm.stop()


@contextlib.contextmanager
def checkpointing(checkpoints: Checkpoints, hosts: Hosts, stages: int) -> Iterator[Checkpointer]:
    with sigterm.deferred(hosts), contextlib.ExitStack() as stack:
        with hosts.failing_together():
            store = stack.enter_context(opened(checkpoints.path, hosts))
        with hosts.failing_together():
            if hosts.is_leader:
                folders.remove_unfinished(store.path, store.latest)
        stack.callback(store.close)
        yield Checkpointer(store, checkpoints.every, hosts, stages)
        store.wait()
