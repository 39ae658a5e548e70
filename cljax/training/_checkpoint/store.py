"""A run's progress on disk. docs/reference/files.md describes the format."""

import contextlib
import json
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath

from cljax import _files, checks
from cljax._errors import InputError, first_line
from cljax.data import Spec
from cljax.methods import Method
from cljax.training._checkpoint import bucket, checksums, migration
from cljax.training._checkpoint.fingerprint import digest
from cljax.training._frozen import frozen_weights, state_shapes
from cljax.training._parallel.hosts import Hosts
from cljax.typing import PyTree

FORMAT = 2
_AFRESH = "remove the checkpoint's folder to train from the start"


class Position(NamedTuple):
    """How far a run has come."""

    stage: int
    step: int  # taken in it. At 0 the stage has not begun.


class Checkpoints:
    """A folder in which `run` keeps its latest state, and from which it resumes.

    It saves after each stage, within one every so often, and on SIGTERM, after which the process
    exits with status 143. Of more than 20 stages, at most 20 evenly spaced ones end with a save. A
    folder that holds another run, is in use, or has a file whose checksum differs is refused.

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
            if (about := store.about()) is None or store.position() is None:
                raise InputError(f"{self.path} holds no checkpoint.")
            state, frozen = state_shapes(method, spec)
            frozen = frozen and digest(frozen_weights(method, spec))
            if about["run"].get("frozen") != frozen:
                raise InputError(f"{self.path} holds a run with other frozen weights.")
            seeds = len(about["run"]["seeds"])
            like = jax.tree.map(lambda x: np.zeros((seeds, *x.shape), x.dtype), state)
            return store.load("state", like)


class Store:
    """Reads and writes a folder's checkpoint. Of several processes, the first writes it all.

    One is committed only once it is whole, and the one before is removed only then.
    """

    def __init__(self, path: epath.Path, manager: Any, hosts: Hosts) -> None:
        self.path, self._manager, self._hosts = path, manager, hosts

    def about(self) -> dict[str, Any] | None:
        return about(self.path)

    def position(self) -> Position | None:
        if (number := self._manager.latest_step()) is None:
            return None
        with _reading(self.path):
            return Position(**self._manager.metadata(number).custom_metadata)

    def save(self, position: Position, items: Mapping[str, PyTree]) -> None:
        """Every process must call it."""
        arrays = {name: arrays_by_path(tree) for name, tree in items.items()}
        if self._hosts.are_several:  # one at a time, since each is whole on every device
            arrays = jax.tree.map(self._on_host, arrays)
        with self._hosts.failing_together():
            if self._hosts.is_leader:
                self._write(position, arrays)

    def load(self, name: str, like: PyTree, *, partial: bool = False) -> PyTree:
        """Reads an item in the structure of `like`, and onto its devices.

        If `partial`, either may have arrays that the other lacks. Those of `like` then stay.
        """
        number, wanted = self._manager.latest_step(), arrays_by_path(like)
        with _reading(self.path):
            checksums.read_if_unlisted(self._manager.directory / str(number) / name)
            stored = dict(self._manager.item_metadata(number)[name].tree)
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
        found = self._restore(
            name, {k: x for k, x in wanted.items() if k not in moved} | old, partial
        )
        found |= added | {key: found[source][cut] for key, (source, cut) in moved.items()}
        return jax.tree.map_with_path(lambda path, x: found.get(_name(path), x), like)

    def _restore(self, name: str, wanted: dict[str, Any], partial: bool) -> dict[str, Any]:
        import orbax.checkpoint as ocp

        how = ocp.checkpoint_utils.construct_restore_args(wanted)
        restore = ocp.args.PyTreeRestore(wanted, restore_args=how, partial_restore=partial)
        args = ocp.args.Composite(**{name: restore})
        with _reading(self.path):
            return self._manager.restore(self._manager.latest_step(), args=args)[name]

    def _on_host(self, x: Any) -> Any:
        x = self._hosts.fetch(x) if isinstance(x, jax.Array) else x
        return x if self._hosts.is_leader else None

    def _write(self, position: Position, arrays: Mapping[str, Any]) -> None:
        import orbax.checkpoint as ocp

        args = ocp.args.Composite(**{name: ocp.args.PyTreeSave(x) for name, x in arrays.items()})
        number = 0 if (latest := self._manager.latest_step()) is None else latest + 1
        try:
            self._manager.save(number, args=args, custom_metadata=position._asdict())
            checksums.record(saved := self._manager.directory / str(number))
            if _files.in_bucket(self.path):
                bucket.upload(saved, self.path)
        except Exception as error:  # tensorstore and each cloud's client have their own
            why, kept = first_line(error), "" if latest is None else " The last one is whole."
            raise OSError(f"Cannot save a checkpoint in {self.path}: {why}.{kept}") from error


@contextlib.contextmanager
def opened(path: epath.Path, write: bool = False, hosts: Hosts | None = None) -> Iterator[Store]:
    import orbax.checkpoint as ocp  # it takes a second

    if not path.is_dir():
        raise InputError(f"{path} holds no checkpoint.")
    hosts, index = hosts or Hosts(), jax.process_index()
    write = write and hosts.is_leader
    alone = ocp.options.MultiprocessingOptions(index, {index}, f"cljax{index}")
    options = ocp.CheckpointManagerOptions(
        max_to_keep=1 if write else None,
        create=False,
        cleanup_tmp_directories=write,
        enable_async_checkpointing=False,  # the next step overwrites the arrays
        multiprocessing_options=alone,
    )
    handlers = {
        name: ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        for name in ("state", "progress")
    }
    with contextlib.ExitStack() as stack:
        local = path
        if _files.in_bucket(path):
            local = epath.Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cljax-")))
            try:
                bucket.download(path, local)
            except Exception as error:
                raise OSError(f"Cannot fetch {path}: {first_line(error)}. Try again.") from error
        with _reading(path):
            for latest in bucket.numbered(local)[-1:]:  # before Orbax reads or removes anything
                checksums.verify(latest)
            manager = ocp.CheckpointManager(local, options=options, item_handlers=handlers)
        yield Store(path, stack.enter_context(manager), hosts)


@contextlib.contextmanager
def _reading(path: epath.Path) -> Iterator[None]:
    """Orbax raises errors of many kinds for a damaged file, and logs more."""
    log = logging.getLogger("absl")
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    except (PermissionError, MemoryError, jax.errors.JaxRuntimeError):
        raise
    except Exception as error:
        raise _files.damaged(path, first_line(error)[:120], _AFRESH) from error
    finally:
        log.disabled = was_disabled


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
    return {_name(path): x for path, x in jax.tree.leaves_with_path(tree) if x.size}


def _form(x: Any) -> str:
    return f"{np.dtype(x.dtype).name}{list(x.shape)}"


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=":") or "root"
