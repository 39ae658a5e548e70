"""Where a run's files go, so that none of another run's is lost."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from cljax._errors import InputError
from cljax._files import differences, in_bucket, plain, read_json, write_json
from cljax.cli._earlier import Earlier, earlier
from cljax.cli._own_code import same_code
from cljax.recipes._setting import Config
from cljax.recipes._stored import without_later_settings
from cljax.report._results import FORMAT, load
from cljax.training._checkpoint.store import about


class Folder:
    """A command's files: one method's in the folder itself, several's in a subfolder each."""

    def __init__(self, path: epath.Path, methods: Sequence[str]) -> None:
        self.path, self.plot = path, path / "accuracy.png"
        self._places = {m: path / _safe(m, "+") if len(methods) > 1 else path for m in methods}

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
            found[self.results_file(method)] = earlier(
                results["config"], results["data_checksum"], {}
            )
        if described := about(self.checkpoint(method)):
            config = dict(described["config"] or {})
            checksum = config.pop("data_checksum", None)
            found[self.checkpoint(method)] = earlier(config, checksum, {})
        return {k: planned if planned and planned[:2] == x[:2] else x for k, x in found.items()}

    def planned(self, method: str) -> Earlier | None:
        """What `claim` noted. Alone it holds nothing that could be lost."""
        if not (file := self._places[method] / "command.json").exists():
            return None
        noted = read_json(file, "config", FORMAT)
        return earlier(noted["config"], noted.get("data_checksum"), noted.get("command"))

    def claim(self, runs: Sequence[Earlier]) -> None:
        """Fails now, and not after training, if it is another run's or cannot be written."""
        fresh = []
        for run in runs:
            _check_writable(self._places[method := run.config["method"]])
            for where, old in (begun := self.begun(method)).items():
                check_same(where, "run", old, run)
            fresh += [] if begun else [run]
        others = {*self.path.glob("results.json"), *self.path.glob("*/results.json")}
        if self.plot.exists() and others and not others & set(map(self.results_file, self._places)):
            raise InputError(f"{self.path} holds another run's plot. Choose another --out.")
        for config, checksum, command in fresh:
            (place := self._places[config["method"]]).mkdir(parents=True, exist_ok=True)
            noted = {"config": config, "data_checksum": checksum, "command": command}
            write_json({"format": FORMAT, **noted}, place / "command.json")


def check_same(where: epath.Path, kind: str, old: Earlier, new: Earlier) -> None:
    pair = ({**run.config, "data_checksum": run.checksum} for run in (old, new))
    changed = differences(*pair)
    if not changed and not same_code(old.command, new.command["code"], where):
        changed = "version of your own code"
    if changed:
        raise InputError(f"{where} holds a {kind} with another {changed}. Choose another --out.")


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


def default_folder(configs: Sequence[Config], kind: str = "", more: Any = None) -> epath.Path:
    """Named by a hash of the configs and of `more`."""
    hashed = plain([[without_later_settings(config) for config in configs], more])
    digest = hashlib.sha256(json.dumps(hashed, sort_keys=True).encode()).hexdigest()[:8]
    return epath.Path("runs", f"{_stem(configs, kind)}-{digest}")


def default_folders(configs: Sequence[Config], kind: str) -> list[epath.Path]:
    """Those that exist for these methods, benchmark and scenario, whatever their settings."""
    return sorted(epath.Path("runs").glob(f"{_stem(configs, kind)}-{'?' * 8}"))


def _stem(configs: Sequence[Mapping[str, Any]], kind: str) -> str:
    words = [kind, configs[0]["benchmark"], configs[0]["scenario"], *(c["method"] for c in configs)]
    return _safe("-".join(filter(None, words)))


def _safe(name: str, also: str = "") -> str:
    return re.sub(rf"[^\w.{also}-]|^\.", "_", name)
