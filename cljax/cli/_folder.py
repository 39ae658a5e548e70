"""Where a run's files go, so that none of another run's is lost."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from cljax._errors import InputError
from cljax._files import differences, locate, plain, write_json
from cljax.report._results import load
from cljax.training._checkpoint.store import about


class Folder:
    """One method's results go in the folder itself, and several methods' in a subfolder each.

    An identity is a config with its `data_checksum`.
    """

    def __init__(self, out: str | None, identities: Sequence[Mapping[str, Any]], kind: str) -> None:
        self.identities = {own["method"]: own for own in plain(identities)}
        self.path = default_folder(plain(identities), kind) if out is None else locate(out)
        self.plot = self.path / "accuracy.png"
        self.files = {
            name: self.path / (name if len(identities) > 1 else "") / "results.json"
            for name in self.identities
        }
        self.earlier: dict[str, dict[str, Any]] = {}

    def checkpoint(self, method: str) -> epath.Path:
        return self.files[method].with_name("checkpoint")

    def claim(self) -> None:
        """Fails now, and not after training, if it is another run's or cannot be written."""
        for name, file in self.files.items():
            check_writable(file.parent)
            if file.exists():
                self.earlier[name] = old = load(file)
                self._same(file, old["config"] | {"data_checksum": old["data_checksum"]}, name)
            if begun := about(self.checkpoint(name)):
                self._same(self.checkpoint(name), begun["config"] or {}, name)
        others = {*self.path.glob("results.json"), *self.path.glob("*/results.json")}
        if self.plot.exists() and others and not others & set(self.files.values()):
            raise InputError(f"{self.path} holds another run's plot. Choose another --out.")
        for file in self.files.values():
            file.parent.mkdir(parents=True, exist_ok=True)

    def save(self, results: Mapping[str, Any]) -> None:
        """A run that starts afresh replaces finished results only once it has finished itself."""
        method = results["config"]["method"]
        if results["finished"] or not self.earlier.get(method, {}).get("finished"):
            write_json(results, self.files[method])

    def _same(self, where: epath.Path, old: Mapping[str, Any], method: str) -> None:
        if changed := differences(old, self.identities[method]):
            raise InputError(f"{where} holds a run with another {changed}. Choose another --out.")


def check_writable(folder: epath.Path) -> None:
    """Leaves nothing behind, since the run may yet be refused."""
    nearest = next((path for path in (folder, *folder.resolve().parents) if path.exists()), folder)
    try:
        (probe := nearest / f".cljax.{os.getpid()}").write_text("")
        probe.unlink()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror or error}.") from None


def default_folder(
    configs: Sequence[Mapping[str, Any]], kind: str = "", more: Any = None
) -> epath.Path:
    digest = hashlib.sha256(json.dumps([configs, more], sort_keys=True).encode()).hexdigest()[:8]
    words = [kind, configs[0]["benchmark"], configs[0]["scenario"], *(c["method"] for c in configs)]
    return epath.Path("runs", re.sub(r"[^\w.-]", "_", "-".join(filter(None, [*words, digest]))))
