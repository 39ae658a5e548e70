"""Decides when a run saves, and stops it on SIGTERM."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from cljax._types import PyTree
from cljax.training._checkpoint.store import Checkpoints, Position, Store, opened
from cljax.training._parallel.placement import Placement

_STOP, _SAVE, _GO_ON = range(3)  # the processes do the least that any of them asks for


class Checkpointer:
    """Saves after each stage, within one every so often, and on SIGTERM."""

    def __init__(self, store: Store, every: float, placement: Placement) -> None:
        self.store, self._every, self._placement = store, every, placement
        self._signalled, self._saved_at = False, time.monotonic()

    def maybe_save(self, position: Position, state: PyTree, progress: PyTree) -> None:
        """Every process calls this at the same steps, so they all save and stop at one."""
        due = position.step == 0 or time.monotonic() - self._saved_at >= self._every
        action = self._agree(_SAVE if due else _GO_ON)
        if action != _GO_ON:
            self.store.save(position, {"state": state, "progress": progress})
            self._saved_at = time.monotonic()
        if action == _STOP:
            raise SystemExit(128 + signal.SIGTERM)

    def maybe_stop(self) -> None:
        """For a signal that came during the last save."""
        if self._agree(_GO_ON) == _STOP:
            raise SystemExit(128 + signal.SIGTERM)

    def on_signal(self, *_: Any) -> None:
        self._signalled = True

    def _agree(self, wish: int) -> int:
        return self._placement.min_over_hosts(_STOP if self._signalled else wish)


@contextlib.contextmanager
def checkpointing(checkpoints: Checkpoints, placement: Placement) -> Iterator[Checkpointer]:
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(opened(checkpoints.path, write=True))
        checkpointer = Checkpointer(store, checkpoints.every, placement)
        if threading.current_thread() is threading.main_thread():  # others get no signals
            before = signal.signal(signal.SIGTERM, checkpointer.on_signal)
            stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        yield checkpointer
    checkpointer.maybe_stop()
