"""Lets one run at a time write in a folder."""

import contextlib
import contextvars
import threading
import time
import uuid
from collections.abc import Iterable, Iterator

import filelock
from etils import epath

from cljax._errors import InputError, first_line
from cljax._files import absolute, in_bucket

_BEAT_SECONDS = 4.0
_BEATS_MISSED = 3  # after which a lease's holder is taken for dead
_held: contextvars.ContextVar[tuple[epath.Path, ...]] = contextvars.ContextVar("held", default=())


@contextlib.contextmanager
def locked(folder: epath.Path, kind: str = "run") -> Iterator[None]:
    """Makes the folder, and refuses it if another holds it. A killed holder does not block it."""
    folder = absolute(folder)
    if in_bucket(folder) and set(folder.parents) & set(_held.get()):
        yield  # the lease on the folder above is enough, and saves a wait
        return
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context((_lease if in_bucket(folder) else _lock)(folder / f".cljax-{kind}"))
        except filelock.Timeout:
            raise InputError(
                f"Another {kind} is using {folder}. Wait for it to end, or choose another folder."
            ) from None
        except Exception as error:  # a cloud's client has errors of its own
            raise InputError(f"Cannot write to {folder}: {first_line(error)}.") from None
        stack.callback(_held.reset, _held.set((*_held.get(), folder)))
        yield


@contextlib.contextmanager
def _lock(file: epath.Path) -> Iterator[None]:
    with filelock.FileLock(file, timeout=0):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Windows removes it on release
                file.unlink()


@contextlib.contextmanager
def _lease(stem: epath.Path) -> Iterator[None]:
    """A bucket has no locks. The holder keeps renaming an empty file, so no clocks need agree."""
    own = f"{stem.name}-{uuid.uuid4().hex[:8]}"
    mine: list[epath.Path] = []
    done = threading.Event()

    def beat() -> None:
        (new := stem.with_name(f"{own}-{time.monotonic_ns()}")).write_bytes(b"")
        mine.append(new)
        while len(mine) > 1:
            mine.pop(0).unlink(missing_ok=True)

    def others() -> set[epath.Path]:
        beat()  # a write also makes the client forget its cached listing
        return {file for file in stem.parent.glob(f"{stem.name}-*") if own not in file.name}

    def keep_beating() -> None:
        while not done.wait(_BEAT_SECONDS):
            with contextlib.suppress(Exception):  # the next beat may get through
                beat()

    with contextlib.ExitStack() as stack:
        stack.callback(_remove, mine)
        if before := others():
            time.sleep(_BEATS_MISSED * _BEAT_SECONDS)
            if others() - before:
                raise filelock.Timeout(str(stem))
            _remove(before)
        (heart := threading.Thread(target=keep_beating, daemon=True)).start()
        stack.callback(heart.join)
        stack.callback(done.set)
        yield


def _remove(files: Iterable[epath.Path]) -> None:
    for file in files:
        with contextlib.suppress(Exception):  # one that stays only delays the next run
            file.unlink()
