"""The files of a command's runs, kept so that none of another run's is lost."""

import collections
import contextlib
import os
from collections.abc import Sequence
from typing import Any

from etils import epath

from cljax import data, training
from cljax._errors import InputError
from cljax._files import in_bucket, write_json
from cljax._locks import locked
from cljax._store.folders import safe_name, short_hash
from cljax._store.identity import Identity, check_same
from cljax._store.loading import identity_of, load_checkpoint, load_command, load_results
from cljax._store.results import FORMAT
from cljax.training._checkpoint.store import about


class RunFiles:
    """One method's run."""

    def __init__(self, path: epath.Path) -> None:
        self.path, self.results_file = path, path / "results.json"
        self.checkpoint, self._command_file = path / "checkpoint", path / "command.json"

    def results(self) -> dict[str, Any]:
        """Reads the results of a claimed run, whose data is today's. They are empty if absent."""
        exists = self.results_file.exists()
        return load_results(self.results_file, same_reading=True) if exists else {}

    def save_results(self, results: dict[str, Any]) -> None:
        write_json(results, self.results_file)

    def checkpoints(self, identity: Identity, every: float) -> training.Checkpoints:
        """A checkpoint that has begun keeps its config, which `claim` has checked."""
        config = identity.config | {"data_checksum": identity.checksum}
        begun = about(self.checkpoint)
        config = begun["config"] if begun else config
        return training.Checkpoints(self.checkpoint, every=every, config=config)

    def begun(self) -> dict[epath.Path, Identity]:
        """Reads what its results and its checkpoint each say that they are of."""
        found, planned = {}, self.planned()
        if results := self.results():
            found[self.results_file] = identity_of(results)
        if checkpoint := load_checkpoint(self.checkpoint):
            found[self.checkpoint] = checkpoint
        for place, run in found.items():
            if planned and (planned.config, planned.checksum) == (run.config, run.checksum):
                found[place] = run._replace(command=planned.command)
        return found

    def planned(self) -> Identity | None:
        """Reads what `plan` noted. Alone it holds nothing that could be lost."""
        return load_command(self._command_file) if self._command_file.exists() else None

    def plan(self, run: Identity) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        noted = {"config": run.config, "data_checksum": run.checksum, "command": run.command}
        write_json({"format": FORMAT, **noted}, self._command_file)


class RunFolder:
    """A command's runs: one method's in the folder itself, several's in a subfolder each."""

    def __init__(self, path: epath.Path, methods: Sequence[str]) -> None:
        self.path = path
        self.runs = [RunFiles(path / x if len(methods) > 1 else path) for x in _names(methods)]

    def lock(self) -> contextlib.AbstractContextManager[None]:
        return locked(self.path)

    def claim(self, identities: Sequence[Identity], streams: Sequence[data.Stream]) -> None:
        """Fails now, and not after training, if it is another run's or cannot be written."""
        fresh = []
        for files, identity, stream in zip(self.runs, identities, streams, strict=True):
            _check_writable(files.path)
            for where, stored in (begun := files.begun()).items():
                check_same(where, "run", stored, identity, stream)
            if not begun:
                fresh.append((files, identity))
        found = {*self.path.glob("results.json"), *self.path.glob("*/results.json")}
        all_others = found and found.isdisjoint(files.results_file for files in self.runs)
        if all_others and any((self.path / f"{x}.png").exists() for x in ("accuracy", "errors")):
            raise InputError(f"{self.path} holds another run's plot. Choose another --out.")
        for files, identity in fresh:
            files.plan(identity)


def _names(methods: Sequence[str]) -> list[str]:
    """Names that a file system could take for one, such as `A/b` and `a_b`, each get a hash."""
    names = [safe_name(method, "+") for method in methods]
    counts = collections.Counter(name.casefold() for name in names)
    return [
        f"{name}-{short_hash(method)}" if counts[name.casefold()] > 1 else name
        for method, name in zip(methods, names, strict=True)
    ]


def _check_writable(folder: epath.Path) -> None:
    """Leaves nothing behind, since the run may yet be refused."""
    if in_bucket(folder):  # where taking the lock tries it
        return
    nearest = next((path for path in (folder, *folder.resolve().parents) if path.exists()), folder)
    try:
        (probe := nearest / f".cljax.{os.getpid()}").write_text("")
        probe.unlink()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror or error}.") from None
