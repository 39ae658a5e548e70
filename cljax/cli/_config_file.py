"""Reads `--config`."""

import dataclasses
import os
import tomllib
from pathlib import Path
from typing import Any

from flax import traverse_util

from cljax._errors import InputError
from cljax._files import on_disk

NAMES = ("method", "benchmark", "scenario", "preset")  # these have flags, and are not settings


@dataclasses.dataclass(frozen=True)
class ConfigFile:
    """What a TOML file gives. Flags win over it."""

    names: dict[str, Any] = dataclasses.field(default_factory=dict)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)  # and "seeds"
    plugins: list[str] = dataclasses.field(default_factory=list)


def read(path: Path) -> ConfigFile:
    """TOML has no null, so "none" stands for it. Relative paths start at the file."""
    path = path.expanduser()
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path} as TOML in UTF-8: {why}.") from None
    values: dict[str, Any] = {}
    for written, value in traverse_util.flatten_dict(tables, sep=".").items():
        if (name := setting_name(written)) in values:
            raise InputError(f"{path} gives {name} twice.")
        if not _is_plain(value):
            raise InputError(f"In {path}, {name} must be text, a number, true, false or a list.")
        values[name] = None if str(value).lower() in ("none", "null") else value

    def texts(name: str) -> list[str]:
        given = values.pop(name, None) or []
        listed = given if isinstance(given, list) else [given]
        if not all(isinstance(text, str) for text in listed):
            raise InputError(f"In {path}, {name} must be text, got {given!r}.")
        return listed

    def beside(text: str) -> str:
        return str(path.parent / on_disk(text))

    plugins = [beside(text) if text.endswith(".py") else text for text in texts("plugin")]
    names = {name: ",".join(texts(name)) or None for name in NAMES}
    if isinstance(values.get("data"), str):
        values["data"] = beside(values["data"])
    if isinstance(weights := values.get("weights"), str) and _is_path(weights, path.parent):
        values["weights"] = os.path.abspath(path.parent / Path(weights).expanduser())
    return ConfigFile(names, values, plugins)


def setting_name(written: str) -> str:
    """Hyphens may stand for underscores, except in a method's name before a dot."""
    part, dot, name = written.rpartition(".")
    return part + dot + name.replace("-", "_")


def _is_path(weights: str, folder: Path) -> bool:
    """Whether it names weights on the disk, as seen from `folder`, and none on Hugging Face."""
    return (
        (folder / weights).exists()
        or weights.startswith((".", "~"))
        or weights.endswith(".safetensors")
    )


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float)
