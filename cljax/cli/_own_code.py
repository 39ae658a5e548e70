"""A user's own methods and models, and how they are loaded."""

import argparse
import os
import sys
from collections.abc import Mapping
from typing import Any

from cljax import methods
from cljax.recipes._plugins import load_entry_points, load_plugin
from cljax.recipes._validation import check_entry


def load(args: argparse.Namespace) -> list[str]:
    """Imports the installed plug-ins and the user's, and gives the names of the latter."""
    load_entry_points()
    settings = [*getattr(args, "set", ()), *getattr(args, "grid", ()), *args.file.settings.values()]
    names_code = ":" in str(settings) or any(not name.endswith(".py") for name in args.plugins)
    if names_code and os.getcwd() not in sys.path:  # as under `python -m`
        sys.path.append(os.getcwd())
    before = set(methods.registry())
    modules = [load_plugin(name) for name in args.plugins]
    for name, entry in methods.registry().items():
        if name not in before:
            check_entry(entry)
    return modules


def allowed_model(
    stored: Mapping[str, Any], given: Mapping[str, Any], args: argparse.Namespace
) -> str | None:
    """Gives a stored config's own model, if the user has named it or its plug-in."""
    module, colon, function = stored["model"].partition(":")
    in_a_plugin = module in args.modules and "." not in function
    return given.get("model", stored["model"] if in_a_plugin else None) if colon else None
