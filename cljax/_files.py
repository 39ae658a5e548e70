"""JSON files, on a disk or in a bucket."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath

from cljax._errors import InputError


def locate(path: str | os.PathLike[str]) -> epath.Path:
    return epath.Path(path).expanduser()


def in_bucket(path: str | os.PathLike[str]) -> bool:
    return "://" in str(path)


def on_disk(path: str | os.PathLike[str]) -> Path:
    """For data, which is mapped or read in many small pieces."""
    if in_bucket(path):
        raise InputError(f"Data is read from a disk, not from {path}. Copy it there, or mount it.")
    return Path(path).expanduser()


def plain(value: Any) -> Any:
    """Lists for arrays and tuples, text for paths, and None for what is not finite."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, os.PathLike):
        return str(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(values: Mapping[str, Any], path: epath.Path) -> None:
    """Replaces `path` in one move, so that it is never half written. One line for each key."""
    lines = [f" {json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in values.items()]
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(f"Cannot write {path}: {error.strerror or error}.") from error


def read_json(path: epath.Path, key: str, newest: int) -> dict[str, Any]:
    """One of cljax's files, which has a mapping under `key` and a format up to `newest`."""
    try:
        values = json.loads(path.read_bytes())
        later = values["format"] > newest
        ours = later or isinstance(values[key], dict)
    except (ValueError, KeyError, TypeError):
        ours = False
    if not ours:
        raise InputError(f"{path} exists and is not cljax's.")
    if later:
        raise InputError(f"{path} has the format {values['format']}, from a later cljax.")
    return values


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """The first few keys whose values differ."""
    return ", ".join([key for key in {**new, **old} if old.get(key) != new.get(key)][:3])
