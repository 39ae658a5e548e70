"""Where a run's files go, so that none of another run's is lost."""

import collections
import hashlib
import json
import os
import re
from collections.abc import Container, Mapping, Sequence
from typing import Any

from etils import epath

from cljax import data
from cljax._errors import InputError
from cljax._files import differences, in_bucket, plain, read_json, write_json
from cljax.cli._earlier import Earlier, as_described, earlier, why_outdated
from cljax.recipes._setting import Config
from cljax.recipes._stored import without_later_settings
from cljax.report._results import FORMAT, load
from cljax.training._checkpoint.store import about


class Folder:
    """A command's files: one method's in the folder itself, several's in a subfolder each."""

    def __init__(self, path: epath.Path, methods: Sequence[str]) -> None:
        self.path, self.plot = path, path / "accuracy.png"
        self._places = {
            method: path / name if len(methods) > 1 else path
            for method, name in _subfolder_names(methods).items()
        }

    def results_file(self, method: str) -> epath.Path:
        return self._places[method] / "results.json"

    def checkpoint(self, method: str) -> epath.Path:
        return self._places[method] / "checkpoint"

    def results(self, method: str) -> dict[str, Any]:
        """Empty if there are none."""
        return load(file) if (file := self.results_file(method)).exists() else {}

    def begun(self, method: str) -> dict[epath.Path, Earlier]:
        """What its results and its checkpoint each say that they are of."""
        found, planned = {}, self.planned(method)
        if results := self.results(method):
            found[self.results_file(method)] = as_described(results, results["data_checksum"])
        if described := about(self.checkpoint(method)):
            config = dict(described["config"] or {})
            checksum = config.pop("data_checksum", None)
            found[self.checkpoint(method)] = as_described(described | {"config": config}, checksum)
        return {
            place: run._replace(command=planned.command)
            if planned and planned[:2] == run[:2]
            else run
            for place, run in found.items()
        }

    def planned(self, method: str) -> Earlier | None:
        """What `claim` noted. Alone it holds nothing that could be lost."""
        if not (file := self._places[method] / "command.json").exists():
            return None
        noted = read_json(file, "config", FORMAT)
        return earlier(noted["config"], noted.get("data_checksum"), noted.get("command"))

    def claim(self, runs: Sequence[Earlier], streams: Sequence[data.Stream]) -> None:
        """Fails now, and not after training, if it is another run's or cannot be written."""
        fresh = []
        for run, stream in zip(runs, streams, strict=True):
            _check_writable(self._places[method := run.config["method"]])
            for where, old in (begun := self.begun(method)).items():
                check_same(where, "run", old, run, stream)
            fresh += [] if begun else [run]
        others = {*self.path.glob("results.json"), *self.path.glob("*/results.json")}
        if self.plot.exists() and others and not others & set(map(self.results_file, self._places)):
            raise InputError(f"{self.path} holds another run's plot. Choose another --out.")
        for config, checksum, command, _ in fresh:
            (place := self._places[config["method"]]).mkdir(parents=True, exist_ok=True)
            noted = {"config": config, "data_checksum": checksum, "command": command}
            write_json({"format": FORMAT, **noted}, place / "command.json")


def check_same(
    where: epath.Path, kind: str, old: Earlier, new: Earlier, stream: data.Stream
) -> None:
    if changed := differences(old.config, new.config):
        raise InputError(f"{where} holds a {kind} with another {changed}. Choose another --out.")
    if why := why_outdated(old, new, stream, where):
        raise InputError(f"{where} {why}. Choose another --out.")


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


def default_folder(
    configs: Sequence[Config], kind: str = "", more: Any = None, taken: Container[epath.Path] = ()
) -> epath.Path:
    """Named by a hash of the configs and of `more`, and none of those that are `taken`."""
    hashed = [[without_later_settings(config) for config in configs], more]
    path = epath.Path("runs", f"{_stem(configs, kind)}-{_hash(hashed)}")
    return default_folder(configs, kind, [more], taken) if path in taken else path


def default_folders(configs: Sequence[Config], kind: str) -> list[epath.Path]:
    """Those that exist for these methods, benchmark and scenario, whatever their settings."""
    return sorted(epath.Path("runs").glob(f"{_stem(configs, kind)}-{'?' * 8}"))


def _stem(configs: Sequence[Mapping[str, Any]], kind: str) -> str:
    words = [kind, configs[0]["benchmark"], configs[0]["scenario"], *(c["method"] for c in configs)]
    return _safe("-".join(filter(None, words)))


def _subfolder_names(methods: Sequence[str]) -> dict[str, str]:
    """Names that a file system could take for one, such as `A/b` and `a_b`, each get a hash."""
    names = {method: _safe(method, "+") for method in methods}
    counts = collections.Counter(name.casefold() for name in names.values())
    return {
        method: f"{name}-{_hash(method)}" if counts[name.casefold()] > 1 else name
        for method, name in names.items()
    }


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:8]


def _safe(name: str, also: str = "") -> str:
    return re.sub(rf"[^\w.{also}-]|^\.", "_", name)
