"""Where a run's files go, so that none of another run's is lost."""

import hashlib
import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cljax._checks import InputError
from cljax.report._results import plain, save


class Folder:
    """One method's results go in the folder itself, and several methods' in a subfolder each."""

    def __init__(self, out: Path | None, configs: Sequence[Mapping[str, Any]]) -> None:
        configs = plain(configs)
        self.path = default_folder(configs) if out is None else out.expanduser()
        self.plot = self.path / "accuracy.png"
        self.files = {
            c["method"]: self.path / (c["method"] if len(configs) > 1 else "") / "results.json"
            for c in configs
        }
        self._whole = {c["method"] for c in configs if _has_finished(self.files[c["method"]], c)}
        others = {*self.path.glob("results.json"), *self.path.glob("*/results.json")}
        if self.plot.exists() and others and not others & set(self.files.values()):
            raise InputError(f"{self.path} holds another run's plot. Choose another --out.")

    def create(self) -> None:
        """Fails now, and not after training, if the results could not be written."""
        for file in self.files.values():
            check_writable(file.parent)
            file.parent.mkdir(parents=True, exist_ok=True)

    def save(self, results: Mapping[str, Any]) -> None:
        """A repeated run replaces finished results only once it has finished itself."""
        method = results["config"]["method"]
        if results["finished"] or method not in self._whole:
            save(results, self.files[method])


def check_writable(folder: Path) -> None:
    """Leaves nothing behind, since the run may yet be refused."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None


def default_folder(configs: Sequence[Mapping[str, Any]], kind: str = "", more: Any = None) -> Path:
    digest = hashlib.sha256(json.dumps([configs, more], sort_keys=True).encode()).hexdigest()[:8]
    words = [kind, configs[0]["benchmark"], configs[0]["scenario"], *(c["method"] for c in configs)]
    return Path("runs", re.sub(r"[^\w.-]", "_", "-".join(filter(None, [*words, digest]))))


def _has_finished(file: Path, config: Mapping[str, Any]) -> bool:
    """Refuses a file that is not this config's."""
    if not file.is_file():
        return False
    try:
        old = json.loads(file.read_bytes())
        changed = [k for k in {**config, **old["config"]} if old["config"].get(k) != config.get(k)]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} exists and is not cljax's. Choose another --out.") from None
    if changed:
        raise InputError(
            f"{file} holds a run with another {', '.join(changed[:3])}. Choose another --out."
        )
    return bool(old.get("finished"))
