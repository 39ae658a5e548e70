"""Reads stored files of any release. Each is migrated here, once, so that all else sees today's."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from etils import epath

from cljax._errors import InputError
from cljax._files import damaged, plain, read_json
from cljax._store.corrections import corrections_since
from cljax._store.dependencies import KEYS
from cljax._store.identity import Identity
from cljax._store.results import FORMAT, LIMITED_FORMAT, is_from_python
from cljax.recipes._defaults import completed
from cljax.recipes._doubts import convergence_doubts
from cljax.training._checkpoint.store import about
from cljax.training._doubts import class_doubts

_NEEDED = ("finished", "classes", "accuracy", "metrics", "versions", "data_checksum")
_NAMED = ("method", "benchmark", "scenario", "seeds", "evaluate_on")  # in the results' config


def load_results(path: epath.Path, same_reading: bool = False) -> dict[str, Any]:
    """Reads a `results.json`. Its warnings gain the faults that were mended since it was written.

    `same_reading` is as in `corrections_since`.
    """
    results = read_json(path, "config", LIMITED_FORMAT)
    missing = [key for key in _NEEDED if key not in results]
    if missing := missing or [name for name in _NAMED if name not in results["config"]]:
        raise InputError(f"{path} is not a run's results: it has no {missing[0]!r}.")
    if not is_from_python(results):
        results = _migrated(results)
    config = results["config"]
    if "warnings" not in results:  # as in version 0.1
        doubts = class_doubts(results["classes"], config["scenario"])
        results["warnings"] = doubts + convergence_doubts(results.get("info", {}))
    mended = corrections_since(results["versions"].get("cljax"), config, same_reading)
    return results | {"warnings": list(dict.fromkeys([*results["warnings"], *mended]))}


def load_sweep(path: epath.Path) -> dict[str, Any]:
    sweep = read_json(path, "config", FORMAT)
    if not isinstance(sweep.get("trials"), list):
        raise damaged(path, "it has no trials", "remove it and run again")
    return _migrated(sweep)


def load_command(path: epath.Path) -> Identity:
    return identity_of(_migrated(read_json(path, "config", FORMAT)))


def load_checkpoint(folder: epath.Path) -> Identity | None:
    """Reads what a command's checkpoint is of. Its config holds the data's checksum too."""
    if (described := about(folder)) is None:
        return None
    config = dict(described["config"] or {})
    checksum = config.pop("data_checksum", None)
    return identity_of(_migrated(described | {"config": config, "data_checksum": checksum}))


def identity_of(loaded: Mapping[str, Any]) -> Identity:
    command = loaded.get("command") or {key: loaded[key] for key in KEYS if key in loaded}
    command, version = command if isinstance(command, dict) else {}, loaded.get("versions", {})
    return Identity(loaded["config"], loaded.get("data_checksum"), command, version.get("cljax"))


def find_results(path: epath.Path) -> Iterator[epath.Path]:
    """Yields a file itself, or the results at any depth of a folder."""
    if not path.is_dir():
        yield from [path] if path.exists() else []
        return
    for entry in sorted(path.iterdir()):
        inside = entry.is_dir() and not (entry / "run.json").exists()  # not a checkpoint
        yield from find_results(entry) if inside or entry.name == "results.json" else ()


def _migrated(stored: dict[str, Any]) -> dict[str, Any]:
    with contextlib.suppress(InputError, KeyError):  # not a command's, so it matches no request
        return stored | {"config": plain(completed(stored["config"]))}
    return stored
