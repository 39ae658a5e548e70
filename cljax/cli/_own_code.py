"""A user's own methods and models, and how they are loaded."""

import argparse
import os
import sys

from cljax import methods
from cljax._errors import InputError
from cljax.methods._families import BUILT_IN
from cljax.recipes._methods import entries_of
from cljax.recipes._plugins import load_entry_points, load_plugin
from cljax.recipes._setting import Config
from cljax.recipes._validation import entry_faults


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
        if name not in before and (faults := entry_faults(entry)):
            raise InputError(faults[0])
    return modules


def users_entries(config: Config) -> list[methods.Entry]:
    return [entry for entry in entries_of(config["method"]) if entry.name not in BUILT_IN]
