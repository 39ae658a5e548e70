"""From the command line's words to configs."""

import argparse
import ast
import itertools
import os
import shlex
import sys
from typing import Any

from cljax import _checks, methods, recipes
from cljax._errors import InputError
from cljax._files import locate, plain
from cljax.recipes._config import NAMES
from cljax.recipes._defaults import CUSTOM
from cljax.recipes._presets import PRESETS
from cljax.report._results import load

FLAGS = ("method", "benchmark", "scenario", "preset")
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def configs(args: argparse.Namespace, default_methods: tuple[str, ...]) -> list[dict[str, Any]]:
    """One for each method that the arguments name."""
    settings = given_settings(args)
    if settings.get("eval_metrics"):  # as under `python -m`, the user's module may lie here
        sys.path.append(os.getcwd())

    usual = "split-digits" if settings.get("data") is None else f"split-{CUSTOM}"
    benchmark, names = args.benchmark or usual, list(default_methods)
    if args.preset is not None:
        _checks.choice("preset", args.preset, PRESETS)
        (first, _), cells = next(iter(PRESETS[args.preset].cells.items()))
        benchmark, names = args.benchmark or first, list(cells)
    if args.method:
        names = list(dict.fromkeys(n.strip() for given in args.method for n in given.split(",")))
    for name in names:
        _checks.choice("method", name, methods.registry())

    # A method's own setting goes to the methods that have it. One that none has is refused.
    own = {name: methods.registry()[name].settings for name in names}
    claimed = set().union(*own.values())
    # Methods that are compared share a scenario, so one that has only one decides for all.
    only = [s for name in names if len(s := methods.registry()[name].scenarios) == 1]
    scenario = args.scenario or (only[0][0] if only else None)
    return [
        recipes.configure(
            name,
            benchmark,
            scenario,
            preset=args.preset,
            **{k: v for k, v in settings.items() if k in own[name] or k not in claimed},
        )
        for name in names
    ]


def given_settings(args: argparse.Namespace) -> dict[str, Any]:
    pairs = (_assignment("--set", text) for text in args.set)
    settings = {name: _value(value) for name, value in pairs}
    for flag in ("epochs", "tasks", "seeds", "data"):
        value = getattr(args, flag)
        if value is not None and settings.setdefault(flag, value) != value:
            raise InputError(f"--{flag} {value} and --set {flag}={settings[flag]} disagree.")
    if settings.get("data") is not None:  # so that the run can be repeated from anywhere
        settings["data"] = os.path.abspath(os.path.expanduser(str(settings["data"])))
    return settings


def repeated(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    """The config and the data's checksum in the results that `--repeat` names."""
    settings = given_settings(args)
    if any(getattr(args, flag) for flag in FLAGS) or set(settings) - {"data", "eval_metrics"}:
        raise InputError("--repeat takes its settings from the file. Only --data may be given.")
    path = locate(args.repeat)
    results = load(path / "results.json" if path.is_dir() else path)
    old = results["config"]
    if ":" in str(old.get("eval_metrics")):
        if plain(settings.get("eval_metrics")) != old["eval_metrics"]:
            given = shlex.quote(f"eval_metrics={spell(old['eval_metrics'])}")
            raise InputError(f"That run imports code. If you trust it, add --set {given}.")
        sys.path.append(os.getcwd())
    names = {name: old.get(name) for name in NAMES}
    stored = {name: value for name, value in old.items() if name not in NAMES}
    return recipes.configure(**names, **stored | settings), results["data_checksum"]


def grid(args: argparse.Namespace) -> dict[str, list[Any]]:
    """Commas part the values, except within brackets."""
    axes: dict[str, list[Any]] = {}
    for name, text in (_assignment("--grid", text) for text in args.grid):
        if name in axes or name in given_settings(args):
            raise InputError(f"{name} is given twice. List all its values in one --grid.")
        axes[name] = []
        depths = itertools.accumulate((c in "[(") - (c in "])") for c in text)
        marked = "".join(
            "\n" if (c, d) == (",", 0) else c for c, d in zip(text, depths, strict=True)
        )
        for word in filter(None, map(str.strip, marked.split("\n"))):
            if (value := _value(word)) not in axes[name]:
                axes[name].append(value)
    return axes


def spell(value: Any) -> str:
    """As `--set` would take it."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell, value))}]"
    return value if isinstance(value, str) else str(value).lower()


def _assignment(flag: str, text: str) -> tuple[str, str]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals and value):
        raise InputError(f"{flag} takes NAME=VALUE, got {text!r}.")
    name = name.replace("-", "_")
    if name in FLAGS:
        raise InputError(f"Use --{name} {value}, not {flag}.")
    return name, value


def _value(text: str) -> Any:
    try:
        parsed = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return _WORDS.get(text.lower(), text)
    return parsed if isinstance(parsed, int | float | str | list | tuple | None) else text
