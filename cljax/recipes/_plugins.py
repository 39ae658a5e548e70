"""Imports a user's own code: plug-ins, entry points and `MODULE:FUNCTION`."""

import functools
import importlib
import importlib.util
import pkgutil
import sys
import traceback
import warnings
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

from cljax import methods
from cljax._errors import InputError

ENTRY_POINTS = "cljax.plugins"


def load_plugin(given: str) -> str:
    """Imports a `.py` file or a module, and gives the name by which it can now be imported."""
    name = given
    if given.endswith(".py") or Path(given).name != given:
        name = _make_importable(Path(given).expanduser().resolve())
    _imported(f"the plug-in {given!r}", lambda: importlib.import_module(name))
    return name


@functools.cache
def load_entry_points() -> None:
    """Each names a module that registers methods, or an `Entry`. A broken one stops no other."""
    for point in metadata.entry_points(group=ENTRY_POINTS):
        try:
            found = _imported(f"the installed plug-in {point.name!r}", point.load)
            if isinstance(found, methods.Entry) and found not in methods.registry().values():
                methods.register(found)
        except InputError as error:
            warnings.warn(str(error), stacklevel=2)


def load_function(what: str, name: str) -> Callable[..., Any]:
    """`name` is `MODULE:FUNCTION`."""
    found = _imported(f"the {what} {name!r}", lambda: pkgutil.resolve_name(name))
    if not callable(found):
        raise InputError(f"The {what} {name!r} must be a function, not {type(found).__name__}.")
    return found


def _make_importable(file: Path) -> str:
    """Puts its folder last on the path, so that it can import its neighbours, and hides nothing."""
    if not file.is_file() or file.suffix != ".py":
        raise InputError(f"The plug-in {file} is not a Python file.")
    if "." in file.stem:
        raise InputError(f"The plug-in {file.name} needs a name with no dot before .py.")
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    importlib.invalidate_caches()
    loaded = sys.modules.get(file.stem)
    spec = loaded.__spec__ if loaded else importlib.util.find_spec(file.stem)
    if spec is None or spec.origin is None or Path(spec.origin).resolve() != file:
        other = getattr(spec, "origin", None) or "another module"
        raise InputError(f"The plug-in {file} has the name of {other}. Rename it.")
    return file.stem


def _imported(what: str, load: Callable[[], Any]) -> Any:
    """Whatever a user's module raises is put in one line, with the last place in their code."""
    try:
        return load()
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        tops = [f" at {f.filename}, line {f.lineno}" for f in frames if f.name == "<module>"]
        cause = " ".join(f"{type(error).__name__}{''.join(tops[-1:])}: {error}".split())
        raise InputError(f"Cannot import {what}: {cause.rstrip('.')}.") from error
