"""Decides when a run saves, and stops it on SIGTERM."""

import contextlib
import time
from collections.abc import Callable, Iterator

from cljax._types import PyTree
from cljax.training._checkpoint import sigterm
from cljax.training._checkpoint.store import Checkpoints, Position, Store, opened
from cljax.training._parallel.placement import Placement

_MOST_SAVES = 20


def stages_to_save(stages: int) -> range:
    """After how many of them. A save holds all so far, so a long stream cannot afford one each."""
    return range(1, stages + 1, -(-stages // _MOST_SAVES))


class Checkpointer:
    """Saves after each stage or each few, every so often, and on SIGTERM."""

    def __init__(self, store: Store, every: float, placement: Placement, stages: int) -> None:
        self._ends = {*stages_to_save(stages), stages}
        self.store, self._every, self._placement = store, every, placement
        self._saved_at = time.monotonic()

    def maybe_save(self, position: Position, contents: Callable[[], dict[str, PyTree]]) -> None:
        """Every process calls this at the same steps, so they all save and stop at one."""
        due = position.step == 0 and position.stage in self._ends
        due |= time.monotonic() - self._saved_at >= self._every
        stops = sigterm.stop_is_due(self._placement)
        if stops or not self._placement.min_over_hosts(int(not due)):
            self.store.save(position, contents())
            self._saved_at = time.monotonic()
        if stops:
            raise sigterm.stop()


@contextlib.contextmanager
def checkpointing(
    checkpoints: Checkpoints, placement: Placement, stages: int
) -> Iterator[Checkpointer]:
    with sigterm.deferred(placement), contextlib.ExitStack() as stack:
        for is_workers_turn in (False, True):  # the first process clears what a kill left behind
            with placement.failing_together():
                if placement.is_worker == is_workers_turn:
                    store = stack.enter_context(opened(checkpoints.path, True, placement))
        yield Checkpointer(store, checkpoints.every, placement, stages)
