"""From the command's words, and its config file, to the configs that it asks for."""

import argparse
import itertools
import os
import shlex
from typing import Any

from cljax import checks
from cljax._errors import InputError
from cljax._files import locate, on_disk
from cljax._store.identity import Request
from cljax._store.loading import load_results
from cljax._store.results import is_from_python
from cljax.cli._config_file import NAMES
from cljax.cli._values import assignment, assignments, value_of
from cljax.recipes._benchmarks import benchmark_of
from cljax.recipes._benchmarks.benchmark import CUSTOM
from cljax.recipes._config import by_key, find_key, override, resolve_names
from cljax.recipes._methods import is_registered, scenarios_of
from cljax.recipes._presets import PRESETS
from cljax.recipes._sections import GENERAL
from cljax.recipes._setting import Config, same_value, spell
from cljax.training._seeds import seed_list


def requests(
    args: argparse.Namespace, default_methods: tuple[str, ...] = (), swept: tuple[str, ...] = ()
) -> list[Request]:
    """Makes one for each method that the arguments name, or else `default_methods` or the usual.

    A grid wins over the config file.
    """
    layers = _absolute(args.file.settings), flag_settings(args)
    defaults = _default_configs(args, layers[0] | layers[1], default_methods)
    made = []
    for config in defaults:
        from_file, from_flags = (_share_of(config, layer, defaults) for layer in layers)
        overruled = {*from_flags, *(find_key(config, name) for name in swept)}
        if overruled & {"epochs", "steps"}:
            overruled |= {"epochs", "steps"}
        given = {k: value for k, value in from_file.items() if k not in overruled} | from_flags
        settings = {key: value for key, value in given.items() if key != "seeds"}
        seeds = {key: value for key, value in given.items() if key == "seeds"}
        made.append(Request(override(config, settings) | seeds, given))
    return made


def names_methods(args: argparse.Namespace) -> bool:
    """Whether the user chose them, by name or by a preset."""
    return bool(args.method or _names(args)["method"] or _names(args)["preset"])


def flag_settings(args: argparse.Namespace) -> dict[str, Any]:
    settings = assignments(args.set)
    for flag in ("epochs", "tasks", "seeds", "data"):
        value = getattr(args, flag)
        if value is not None and settings.setdefault(flag, value) != value:
            raise InputError(f"--{flag} {value} and --set {flag}={settings[flag]} disagree.")
    return _absolute(settings)


def repeated(args: argparse.Namespace) -> tuple[Request, dict[str, Any]]:
    """Reads the run that `--repeat` names. Only the user's own words import code."""
    path = locate(args.repeat)
    if not (file := path / "results.json" if path.is_dir() else path).exists():
        inside = [f" such as {file}" for file in sorted(path.glob("*/results.json"))]
        raise InputError(
            f"There is no {file}. --repeat takes a run's results{''.join(inside[:1])}."
        )
    try:
        results = load_results(file)
    except InputError as error:
        raise InputError(f"--repeat takes a run's results.json. {error}") from None
    if is_from_python(results):
        raise InputError(f"{path} was saved from Python, so only its own script can repeat it.")
    stored = results["config"]
    if not is_registered(str(stored["method"])):
        raise InputError(
            f"That run's method {stored['method']!r} is not registered. Give its --plugin too."
        )
    config = resolve_names(*(stored.get(name) for name in NAMES))  # type: ignore[arg-type]
    given = _share_of(config, _absolute(args.file.settings), [config])
    given |= _share_of(config, flag_settings(args), [config])
    given |= {name: value for name, value in _names(args).items() if value}
    _check_consent(stored, given, args.modules)
    free = "data", "weights", "eval_metrics"
    if other := [k for k in given if k not in free and not same_value(given[k], stored[k])]:
        raise InputError(
            f"--repeat takes its settings from the file, which has another {other[0]}. Only --data "
            "and weights may differ, if they have moved."
        )
    settings = {k: value for k, value in (stored | given).items() if k not in (*NAMES, "seeds")}
    seeds = {"seeds": seed_list(stored["seeds"])}
    return Request(config | by_key(config, settings) | seeds, None), results


def _check_consent(stored: Config, given: Config, plugins: list[str]) -> None:
    """Code that a file names must be named by the user too, or lie in a plug-in of theirs."""
    for name in [name for name, setting in GENERAL.items() if setting.imports]:
        value = stored[name]
        words = map(str, value) if isinstance(value, list) else str(value).split(",")
        targets = [word.strip().partition(":") for word in words if ":" in word]
        unknown = any(module not in plugins or "." in function for module, _, function in targets)
        if unknown and not same_value(given.get(name), value):
            words_needed = shlex.quote(f"{name}={spell(value)}")
            raise InputError(f"That run imports code. If you trust it, add --set {words_needed}.")


def _names(args: argparse.Namespace) -> dict[str, str | None]:
    flags = {name: getattr(args, name) for name in NAMES} | {"method": ",".join(args.method or ())}
    return {name: flags[name] or args.file.names.get(name) for name in NAMES}


def _default_configs(
    args: argparse.Namespace, settings: Config, default_methods: tuple[str, ...]
) -> list[dict[str, Any]]:
    method, benchmark, scenario, preset = _names(args).values()
    usual = "split-digits" if settings.get("data") is None else f"split-{CUSTOM}"
    usual = "windows" if settings.keys() & {"time", "problem"} else usual
    names = list(default_methods or benchmark_of(benchmark or usual).default_methods)
    if preset is not None:
        checks.choice("preset", preset, PRESETS)
        (usual, _), cells = next(iter(PRESETS[preset].cells.items()))
        names = list(cells)
    if method or args.method:
        names = list(dict.fromkeys(name.strip() for name in str(method or "").split(",")))
    # Methods that are compared share a scenario, so one that has only one decides for all.
    only = [supported[0] for name in names if len(supported := scenarios_of(name)) == 1]
    scenario = scenario or (only[0] if only else None)
    return [resolve_names(name, benchmark or usual, scenario, preset) for name in names]


def _share_of(config: Config, settings: Config, configs: list[dict[str, Any]]) -> dict[str, Any]:
    """A method's own setting goes to the methods that have it. One that none has is refused."""

    def takes(config: Config, name: str) -> bool:
        """`er.strength` wins over `strength`, which is left for the others."""
        key = find_key(config, name)
        named = [other for other in settings if "." in other and find_key(config, other) == key]
        return key is not None and ("." in name or not named)

    unclaimed = [name for name in settings if not any(takes(other, name) for other in configs)]
    mine = {k: value for k, value in settings.items() if takes(config, k) or k in unclaimed}
    seeds = mine.pop("seeds", None)
    return by_key(config, mine) | ({} if seeds is None else {"seeds": seed_list(seeds)})


def _absolute(settings: Config) -> dict[str, Any]:
    """Makes the data's path absolute, so that the run can be repeated from anywhere."""
    if settings.get("data") is None:
        return dict(settings)
    return {**settings, "data": os.path.abspath(on_disk(str(settings["data"])))}


def grid(args: argparse.Namespace) -> dict[str, list[Any]]:
    """Commas separate the values, except within brackets."""
    axes: dict[str, list[Any]] = {}
    for name, text in (assignment("--grid", text) for text in args.grid):
        if name in axes or name in flag_settings(args):
            raise InputError(f"{name} is given twice. List all its values in one --grid.")
        axes[name] = []
        depths = itertools.accumulate((c in "[(") - (c in "])") for c in text)
        marked = "".join(
            "\n" if (c, d) == (",", 0) else c for c, d in zip(text, depths, strict=True)
        )
        for word in filter(None, map(str.strip, marked.split("\n"))):
            if (value := value_of(word)) not in axes[name]:
                axes[name].append(value)
    return axes


def ranges(args: argparse.Namespace) -> dict[str, tuple[Any, ...]]:
    found: dict[str, tuple[Any, ...]] = {}
    for name, text in (assignment("--search", text) for text in args.search):
        if name in found or name in flag_settings(args):
            raise InputError(f"{name} is given twice. Give it one range, in --search.")
        if text.count(":") != 1:
            raise InputError(f"--search takes NAME=LOW:HIGH, got {name}={text}.")
        found[name] = tuple(value_of(end.strip()) for end in text.split(":"))
    return found
