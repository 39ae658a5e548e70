"""Puts SIGTERM off until every process can stop at the same point."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from cljax.training._parallel.hosts import Hosts

_received: set[int] = set()  # the threads that are to stop


def note_signal(*_: object) -> None:
    _received.add(threading.get_ident())


def stop_is_due(hosts: Hosts) -> bool:
    """Whether any process has had the signal. All must ask at the same point."""
    return not hosts.minimum(int(threading.get_ident() not in _received))


def stop() -> SystemExit:
    return SystemExit(128 + signal.SIGTERM)


@contextlib.contextmanager
def deferred(hosts: Hosts) -> Iterator[None]:
    """A signal that nothing within it has acted on stops all processes at its end. It may nest."""
    main = threading.current_thread() is threading.main_thread()  # others get no signals
    before = signal.signal(signal.SIGTERM, note_signal) if main else None
    try:
        yield
        if stop_is_due(hosts):
            raise stop()
    except BaseException:
        _received.discard(threading.get_ident())
        raise
    finally:
        if main:
            signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
    if before is not note_signal and threading.get_ident() in _received:  # after the last agreement
        _received.discard(threading.get_ident())
        raise stop()


@contextlib.contextmanager
def passed_on(threads: set[int]) -> Iterator[None]:
    """Gives the signal to these threads, whose runs would not get it. They must end within it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda *_: _received.update(threads))
    try:
        yield
        if _received & threads:  # once their runs were over
            raise stop()
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
        _received.difference_update(threads)
