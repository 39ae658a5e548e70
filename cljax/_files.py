"""Where files lie, on a disk or in a bucket, and how they are written whole and read back."""

import contextlib
import json
import math
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath

from cljax._errors import InputError, first_line


def locate(path: str | os.PathLike[str]) -> epath.Path:
    """A bucket is asked once, so that a missing package or key shows before any training."""
    try:
        located = epath.Path(path).expanduser()
    except KeyError:
        raise InputError(
            f"{path} is of an unknown kind. Use a folder, gs://, s3:// or az://."
        ) from None
    try:
        if in_bucket(located):
            located.exists()
    except Exception as error:  # each cloud's client has its own
        raise InputError(
            f"Cannot reach {path}: {first_line(error)}. Check the name and your credentials, and "
            "that gcsfs, s3fs or adlfs is installed."
        ) from None
    return located


def absolute(path: epath.Path) -> epath.Path:
    """`resolve` alone would turn a bucket's path into a folder here."""
    return path if in_bucket(path) else path.resolve()


def in_bucket(path: str | os.PathLike[str]) -> bool:
    return re.match(r"\w\w+://", str(path)) is not None


def on_disk(path: str | os.PathLike[str]) -> Path:
    """Gives a local path for data, which is mapped or read in many small pieces."""
    if in_bucket(path):
        raise InputError(f"Data is read from a disk, not from {path}. Copy it there, or mount it.")
    return Path(path).expanduser()


def cache_folder(given: str | os.PathLike[str] | None, name: str) -> Path:
    """The folder that was given, or else `cljax/name` in the user's cache."""
    import pooch

    return Path(given).expanduser() if given else pooch.os_cache("cljax") / name


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path at which to make a file or a folder, which then becomes `target` in one move.

    So `target` appears only once it is whole, and processes can share a cache.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as scratch:
        yield (partial := Path(scratch, target.name))
        partial.replace(target)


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
        partial.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
        if not in_bucket(path):
            with open(partial, "rb+") as written:  # or a power cut could leave an empty file
                os.fsync(written.fileno())
        partial.replace(path)
    except Exception as error:  # a cloud's client has errors of its own
        with contextlib.suppress(Exception):
            partial.unlink()
        raise OSError(f"Cannot write {path}: {first_line(error)}.") from error


def damaged(path: epath.Path, cause: str, remedy: str) -> InputError:
    return InputError(f"{path} is cut short or damaged ({cause}). Copy it again, or {remedy}.")


def read_json(
    path: epath.Path, key: str, newest: int, remedy: str = "remove it and run again"
) -> dict[str, Any]:
    """Reads one of cljax's files, which has a mapping under `key` and a format up to `newest`."""
    content = path.read_bytes()
    try:
        values = json.loads(content)
        later = values["format"] > newest
        ours = later or isinstance(values[key], dict)
    except ValueError:
        if b'{"format"'.startswith(b"".join(content.strip(b"\0").split())[:9]):
            raise damaged(path, "it is not whole JSON", remedy) from None
        ours = False
    except (KeyError, TypeError):
        ours = False
    if not ours:
        raise InputError(
            f"{path} is not cljax's. Name a file or folder that cljax wrote, or a new one."
        )
    if later:
        raise InputError(f"{path} has the format {values['format']}. Upgrade cljax to read it.")
    return values


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """The first few keys whose values differ."""
    return ", ".join([key for key in {**new, **old} if old.get(key) != new.get(key)][:3])
