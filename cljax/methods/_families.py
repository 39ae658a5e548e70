"""Finds the built-in methods, so that a new one needs only its own file in a family's folder."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from cljax.methods._core import register

FAMILIES = (
    "_plain",
    "_regularisation",
    "_replay",
    "_architecture",
    "_closed_form",
    "_prompts",
    "_plasticity",
    "_efc",
    "_meta",
)
BUILT_IN: set[str] = set()  # the names that they registered


def register_families() -> dict[str, Callable[..., Any]]:
    """Registers the `ENTRIES` of each module, and gives their factories by name."""
    factories = {}
    for name in FAMILIES:
        family = importlib.import_module(f"cljax.methods.{name}")
        for found in pkgutil.iter_modules(family.__path__, f"{family.__name__}."):
            for entry in getattr(importlib.import_module(found.name), "ENTRIES", ()):
                register(entry)
                BUILT_IN.add(entry.name)
                if entry.factory.__module__ == found.name:
                    factories[entry.factory.__name__] = entry.factory
    return factories
