"""A run's progress on disk. docs/checkpoints.md describes the format."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath

from cljax import _checks, _files
from cljax._errors import InputError
from cljax._types import PyTree
from cljax.data import Spec
from cljax.methods import Method
from cljax.methods._core.frozen import split_frozen
from cljax.training._checkpoint.fingerprint import digest, frozen_weights

FORMAT = 1


class Position(NamedTuple):
    """How far a run has come."""

    stage: int
    step: int  # taken in it. At 0 the stage has not begun.


class Checkpoints:
    """A folder in which `run` keeps its latest state, and from which it resumes.

    It saves after each stage, within one every so often, and on SIGTERM, after which the process
    exits with status 143. A folder that holds another run is refused.

    Args:
      path: Any that `etils.epath` takes. Several processes must all see it.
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
        _checks.number("The time between checkpoints", every)
        self.path, self.every = _files.locate(path).resolve(), every
        self.config = None if config is None else json.loads(json.dumps(_files.plain(config)))

    def restore(self, method: Method, spec: Spec) -> Any:
        """The latest state, in NumPy arrays with a leading axis of seeds."""
        with opened(self.path) as store:
            if (about := store.about()) is None or store.position() is None:
                raise InputError(f"{self.path} holds no checkpoint.")
            state, frozen = split_frozen(jax.eval_shape(method.init, jax.random.key(0), spec))
            frozen = frozen and digest(frozen_weights(method, spec))
            if about["run"].get("frozen") != frozen:
                raise InputError(f"{self.path} holds a run with other frozen weights.")
            seeds = len(about["run"]["seeds"])
            like = jax.tree.map(lambda x: np.zeros((seeds, *x.shape), x.dtype), state)
            return store.load("state", like)


class Store:
    """Reads and writes a folder's checkpoint.

    Orbax commits one only once it is whole, and removes the one before only then.
    """

    def __init__(self, path: epath.Path, manager: Any) -> None:
        self.path, self._manager = path, manager

    def about(self) -> dict[str, Any] | None:
        return about(self.path)

    def position(self) -> Position | None:
        if (number := self._manager.latest_step()) is None:
            return None
        return Position(**self._manager.metadata(number).custom_metadata)

    def save(self, position: Position, items: Mapping[str, PyTree]) -> None:
        import orbax.checkpoint as ocp

        args = {name: ocp.args.PyTreeSave(arrays_by_path(tree)) for name, tree in items.items()}
        latest = self._manager.latest_step()
        try:
            self._manager.save(
                0 if latest is None else latest + 1,
                args=ocp.args.Composite(**args),
                custom_metadata=position._asdict(),
            )
        except (OSError, ValueError) as error:  # tensorstore raises the latter for a full disk
            why = str(error).splitlines()[0].split(" [")[0]
            kept = "" if latest is None else " The last one is whole."
            raise OSError(f"Cannot save a checkpoint in {self.path}: {why}.{kept}") from error

    def load(self, name: str, like: PyTree, *, partial: bool = False) -> PyTree:
        """In the structure of `like`, and on its devices.

        If `partial`, either may have arrays that the other lacks. Those of `like` then stay.
        """
        import orbax.checkpoint as ocp

        number, wanted = self._manager.latest_step(), arrays_by_path(like)
        stored = self._manager.item_metadata(number)[name].tree
        if partial:
            wanted = {key: x for key, x in wanted.items() if key in stored}
        for key in sorted(wanted if partial else {*stored, *wanted}):
            forms = [
                f"{np.dtype(t[key].dtype).name}{list(t[key].shape)}" if key in t else "nothing"
                for t in (stored, wanted)
            ]
            if forms[0] != forms[1]:
                raise InputError(f"At {key}, {self.path} has {forms[0]} and this run {forms[1]}.")
        how = ocp.checkpoint_utils.construct_restore_args(wanted)
        restore = ocp.args.PyTreeRestore(wanted, restore_args=how, partial_restore=partial)
        args = ocp.args.Composite(**{name: restore})
        found = self._manager.restore(number, args=args)[name]
        return jax.tree.map_with_path(lambda path, x: found.get(_name(path), x), like)


@contextlib.contextmanager
def opened(path: epath.Path, write: bool = False) -> Iterator[Store]:
    import orbax.checkpoint as ocp  # it takes a second

    options = ocp.CheckpointManagerOptions(
        max_to_keep=1 if write else None,
        create=False,
        cleanup_tmp_directories=write,
        enable_async_checkpointing=False,  # the next step overwrites the arrays
    )
    if not path.is_dir():
        raise InputError(f"{path} holds no checkpoint.")
    handlers = {name: ocp.PyTreeCheckpointHandler() for name in ("state", "progress")}
    with ocp.CheckpointManager(path, options=options, item_handlers=handlers) as manager:
        yield Store(path, manager)


def about(path: epath.Path) -> dict[str, Any] | None:
    """The folder's `run.json`. A folder without one must be empty, or Orbax could remove files."""
    file = path / "run.json"
    if file.exists():
        return _files.read_json(file, "run", FORMAT)
    if path.exists() and (others := [p for p in path.iterdir() if p.name[0] != "."]):
        raise InputError(f"{path} holds {others[0].name} and no checkpoint. Choose another folder.")
    return None


def arrays_by_path(tree: PyTree) -> dict[str, Any]:
    """Names outlive the classes that hold the arrays. Orbax takes no array without entries."""
    return {_name(path): x for path, x in jax.tree.leaves_with_path(tree) if x.size}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=":") or "root"
