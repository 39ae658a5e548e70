"""A user's own methods and models, and how they are loaded."""

import argparse
import os
import sys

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
