"""A run's progress on disk. docs/reference/files.md describes the format."""

import contextlib
import json
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath

from cljax import _files, checks
from cljax._errors import InputError, first_line
from cljax.data import Spec
from cljax.methods import Method
from cljax.training._checkpoint import folders, migration, orbax_files
from cljax.training._checkpoint.fingerprint import hash_of_weights
from cljax.training._frozen import frozen_weights, state_shapes
from cljax.training._parallel.hosts import Hosts
from cljax.typing import PyTree

FORMAT = 3
_AFRESH = "remove the checkpoint's folder to train from the start"


class Position(NamedTuple):
    """How far a run has come."""

    stage: int
    step: int  # taken in it. At 0 the stage has not begun.


class Checkpoints:
    """A folder in which `run` keeps its latest state, and from which it resumes.

    It saves in the background: after each stage, within one every so often, and on SIGTERM, after
    which the process exits with status 143. Of more than 20 stages, at most 20 evenly spaced ones
    end with a save. A run may resume on other devices, or another mesh. A folder that holds
    another run, is in use, or has a file whose checksum differs is refused.

    Args:
      path: On a disk, or under gs://, s3:// or az://. Several processes must all see it.
      every: Seconds between saves within a stage.
      config: Plain JSON that tells this run's method and data from any other's. Without it they are
        told by hashes of the data and of the traced method, which take a few seconds.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        every: float = 60,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        checks.number("The time between checkpoints", every)
        self.path, self.every = _files.absolute(_files.locate(path)), every
        self.config = None if config is None else json.loads(json.dumps(_files.plain(config)))

    def restore(self, method: Method, spec: Spec) -> Any:
        """Loads the latest saved state, in NumPy arrays with a leading axis of seeds.

        `method` is the one that was trained, and `spec` is its stream's.
        """
        with opened(self.path) as store:
            if (described := about(self.path)) is None or store.position is None:
                raise InputError(f"{self.path} holds no checkpoint.")
            state, frozen = state_shapes(method, spec)
            frozen = frozen and hash_of_weights(frozen_weights(method, spec), described["format"])
            if described["run"].get("frozen") != frozen:
                raise InputError(f"{self.path} holds a run with other frozen weights.")
            seeds = len(described["run"]["seeds"])
            like = jax.tree.map(lambda x: np.zeros((seeds, *x.shape), x.dtype), state)
            return store.load("state", like)


class Store:
    """Reads and writes a folder's checkpoint. Each process handles the shards of its own devices.

    Its files are written while training goes on. The checkpoint before is removed only once the
    new one is whole.

    Attributes:
      latest: The folder of the latest checkpoint that is known to be whole, if any.
      position: That of the latest, or of the one that is being written.
      idle_since: When the last save ended. None during one.
    """

    def __init__(
        self, path: epath.Path, scratch: Path, hosts: Hosts, folder: epath.Path | None = None
    ) -> None:
        self.path, self._scratch, self._hosts = path, scratch, hosts
        self._process = jax.process_index() if hosts.are_several else 0
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[epath.Path] | None = None
        self._kept: epath.Path | None = None
        self.idle_since: float | None = time.monotonic()
        self.position: Position | None = None
        with _reading(path):
            self.latest = self._newest = folder or folders.latest(path)
            self._unread = folders.checksums(self.latest) if self.latest else {}
            self._is_listed = all(self._unread.values())
            self._fetch([name for name in self._unread if not orbax_files.is_chunk(name)])
            if stored := self.latest and folders.custom_metadata(self.latest):
                self.position = Position(stored["stage"], stored["step"])

    def save(self, position: Position, items: Mapping[str, PyTree]) -> None:
        """Returns once the arrays are copied to the host. Every process must call it."""
        self.wait()
        folder = self.path / str(0 if self.latest is None else int(self.latest.name) + 1)
        staged = self._staging / folder.name
        arrays = {name: arrays_by_path(tree) for name, tree in items.items()}
        processes = jax.process_count() if self._hosts.are_several else 1
        metadata = position._asdict() | {"processes": processes}
        with self._hosts.failing_together(), self._saving():
            written = orbax_files.start_writing(staged, arrays, metadata)
        self.idle_since, self.position, self._newest = None, position, folder
        self._kept = self._kept if position.step else None
        self._writing = self._writer.submit(self._publish, written, staged, folder)
        self._writing.add_done_callback(self._note_end)

    def wait(self) -> None:
        """Waits until the latest save is whole, or raises. Every process must call it."""
        if (writing := self._writing) is None:
            return
        self._writing = None
        with self._hosts.failing_together(), self._saving():
            folder = writing.result()
        with self._hosts.failing_together(), self._saving():
            self.latest = folder
            if self._hosts.is_leader and self._hosts.are_several:
                folders.remove_earlier(folder, self._kept)

    def keep(self) -> Callable[[str, PyTree], PyTree]:
        """Keeps the newest checkpoint until a later stage's is saved. Gives its `load`."""
        self._kept = kept = self._newest

        def load(name: str, like: PyTree) -> PyTree:
            self.wait()
            with self._hosts.failing_together():
                return Store(self.path, self._scratch, self._hosts, kept).load(name, like)

        return load

    def close(self) -> None:
        """Lets this process's files be finished, without a word to any other."""
        self._writer.shutdown()
        shutil.rmtree(self._staging, ignore_errors=True)

    def load(self, name: str, like: PyTree, *, partial: bool = False) -> PyTree:
        """Reads an item in the structure of `like`, and with its shardings, on whatever mesh.

        If `partial`, either may have arrays that the other lacks. Those of `like` then stay.
        """
        item, wanted = self._local / name, arrays_by_path(like)
        with _reading(self.path):
            if not self._is_listed:
                orbax_files.read_every_key(item)
            stored = orbax_files.stored_shapes(item)
        moved = migration.moved(stored)
        old = {key: np.empty(stored[key].shape, stored[key].dtype) for key, _ in moved.values()}
        stored = {key: x for key, x in stored.items() if key not in old}
        stored |= {key: old[source][cut] for key, (source, cut) in moved.items()}
        added = migration.added(wanted, stored)
        wanted = {k: x for k, x in wanted.items() if k in stored or not (partial or k in added)}
        for key in sorted(wanted if partial else {*stored, *wanted}):
            forms = [_form(own[key]) if key in own else "nothing" for own in (stored, wanted)]
            if forms[0] != forms[1]:
                raise InputError(f"At {key}, {self.path} has {forms[0]} and this run {forms[1]}.")
        wanted = {key: x for key, x in wanted.items() if key not in moved} | old
        with _reading(self.path):
            self._fetch([c for pair in wanted.items() for c in orbax_files.chunks_of(item, *pair)])
            found = orbax_files.read(item, wanted, partial)
        if _files.in_bucket(self.path):
            shutil.rmtree(item)
        found |= added | {key: found[source][cut] for key, (source, cut) in moved.items()}
        return jax.tree.map_with_path(
            lambda path, x: found.get(path_name(path), x) if x.size else migration.filled(x, 0),
            like,
        )

    @property
    def _local(self) -> Path:
        """Where Orbax finds the checkpoint that was the latest at first."""
        return self._scratch / "fetched" if _files.in_bucket(self.path) else Path(str(self.latest))

    @property
    def _staging(self) -> Path:
        base = self._scratch if _files.in_bucket(self.path) else Path(self.path)
        return base / f"{folders.STAGING}{self._process}"

    def _fetch(self, names: list[str]) -> None:
        if self.latest is not None:
            sums = {name: self._unread.pop(name) for name in names if name in self._unread}
            folders.fetch(self.latest, sums, self._local)

    def _publish(self, written: Callable[[], None], staged: Path, folder: epath.Path) -> epath.Path:
        """Every process has written the descriptions of the arrays, and the first one's count."""
        written()
        names = (
            file.relative_to(staged).as_posix() for file in staged.rglob("*") if file.is_file()
        )
        own = (name for name in names if self._hosts.is_leader or orbax_files.is_chunk(name))
        folders.publish(staged, own, folder, self._process)
        shutil.rmtree(staged)
        if not self._hosts.are_several:
            folders.remove_earlier(folder, self._kept)
        return folder

    def _note_end(self, writing: Future[epath.Path]) -> None:
        """After a failure the next save is due at once, and raises it."""
        self.idle_since = -math.inf if writing.exception() else time.monotonic()

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # tensorstore and each cloud's client have their own
            why, kept = first_line(error), "" if self.latest is None else " The last one is whole."
            raise OSError(f"Cannot save a checkpoint in {self.path}: {why}.{kept}") from error


@contextlib.contextmanager
def opened(path: epath.Path, hosts: Hosts | None = None) -> Iterator[Store]:
    if not path.is_dir():
        raise InputError(f"{path} holds no checkpoint.")
    with tempfile.TemporaryDirectory(prefix="cljax-") as scratch, orbax_files.quiet():
        yield Store(path, Path(scratch), hosts or Hosts())


@contextlib.contextmanager
def _reading(path: epath.Path) -> Iterator[None]:
    """Orbax raises errors of many kinds for a damaged file."""
    try:
        yield
    except (PermissionError, ConnectionError, MemoryError, jax.errors.JaxRuntimeError):
        raise
    except Exception as error:
        raise _files.damaged(path, first_line(error)[:120], _AFRESH) from error


def about(path: epath.Path) -> dict[str, Any] | None:
    """Reads `run.json`. A folder without one must be empty, or Orbax could remove its files."""
    file = path / "run.json"
    if file.exists():
        return _files.read_json(file, "run", FORMAT, _AFRESH)
    if path.exists() and (others := [p for p in path.iterdir() if p != path and p.name[0] != "."]):
        raise InputError(f"{path} holds {others[0].name} and no checkpoint. Choose another folder.")
    return None


def arrays_by_path(tree: PyTree) -> dict[str, Any]:
    """Names outlive the classes that hold the arrays. Orbax takes no array without entries."""
    return {path_name(path): x for path, x in jax.tree.leaves_with_path(tree) if x.size}


def _form(x: Any) -> str:
    return f"{np.dtype(x.dtype).name}{list(x.shape)}"


def path_name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=":") or "root"
