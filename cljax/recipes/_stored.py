"""Configs that earlier releases stored, whose settings and defaults may differ from today's.

`format_1.json` holds the defaults of the first release, whose runs do not say which settings their
user gave. It is never rewritten. Each line is a pattern for "PRESET BENCHMARK SCENARIO METHOD", and
values that replace those of the lines before it.
"""

import functools
import json
import re
from importlib import resources
from typing import Any

from cljax import methods
from cljax.recipes._defaults import general_records, records_of
from cljax.recipes._general import GENERAL, with_implications
from cljax.recipes._methods import is_registered, key_of
from cljax.recipes._setting import Config, Setting, same_value

_REMOVED = ("reader",)  # it chose between two readings of a user's files
_FORMAT_1_CHOICES = {
    "model": ("mlp", "convnet", "resnet18", "pretrained", "identity"),
    "backbone": ("trained", "frozen"),
}


def upgrade(config: Config) -> dict[str, Any]:
    """Its own values, and for each setting added since, the one that leaves the run as it was."""
    config = set_apart(config["method"], config)
    records = _records(config)
    kept = {k: value for k, value in config.items() if k in records or k not in _REMOVED}
    return kept | {name: s.when_absent for name, s in records.items() if name not in config}


def without_later_settings(config: Config) -> dict[str, Any]:
    """Undoes `upgrade` for the first release's methods, so that their folders keep their names."""
    known = format_1_defaults(config)
    records = _records(config) if _has_own_line(config) else general_records(config["benchmark"])
    later = [name for name in records if name not in known and name in config]
    unused = [name for name in later if same_value(config[name], records[name].when_absent)]
    return as_released(config["method"], {k: v for k, v in config.items() if k not in unused})


@functools.cache
def later_names() -> frozenset[str]:
    """The general settings that the first release lacked, so that a user's method may have one."""
    return frozenset(GENERAL).difference(*(values for _, values in _format_1_lines()))


def set_apart(method: str, values: Config) -> dict[str, Any]:
    """Calls a method's own `warmup` `METHOD.warmup`, so that it is not read as the general one."""
    moved = {name: key for name, key in _shadowing(method).items() if key not in values}
    return {moved.get(name, name): value for name, value in values.items()}


def as_released(method: str, values: Config) -> dict[str, Any]:
    """Undoes `set_apart`, unless the general setting has a value that would be lost."""
    values = dict(values)
    for name, key in _shadowing(method).items():
        unused = GENERAL[name].when_absent
        if key in values and same_value(values.get(name, unused), unused):
            values[name] = values.pop(key)
    return values


def format_1_defaults(names: Config) -> dict[str, Any]:
    """The first release's config for this method, benchmark, scenario and preset."""
    config = {name: names.get(name) for name in ("preset", "benchmark", "scenario", "method")}
    words = " ".join(map(str, config.values()))
    for pattern, values in _format_1_lines():
        config |= values if pattern.fullmatch(words) else {}
    return config


def format_1_config(names: Config, given: Config) -> dict[str, Any]:
    """What the first release made of a command that gave these settings."""
    defaults = format_1_defaults(names)
    implied = with_implications(upgrade(defaults) | {"format": 1}, given)
    return {name: implied[name] for name in defaults} | dict(given)


def predates_refusal(config: Config, name: str) -> bool:
    """Whether the first release had this setting, and would have run the config all the same."""
    old_values = all(config[key] in known for key, known in _FORMAT_1_CHOICES.items())
    one_method = config["method"] in methods.registry()
    return name in format_1_defaults(config) and old_values and one_method


def _records(config: Config) -> dict[str, Setting]:
    """A method that is not registered has only the general ones. Nothing is imported for it."""
    method, benchmark = config["method"], config["benchmark"]
    return records_of(method, benchmark) if is_registered(method) else general_records(benchmark)


def _shadowing(method: str) -> dict[str, str]:
    """The keys of a lone method's settings that have one of the `later_names`."""
    if (entry := methods.registry().get(method)) is None:
        return {}
    return {name: key_of(method, entry, name) for name in entry.settings if name in later_names()}


def _has_own_line(config: Config) -> bool:
    return any(line.pattern.endswith(f" {config['method']}") for line, _ in _format_1_lines())


@functools.cache
def _format_1_lines() -> list[tuple[re.Pattern[str], dict[str, Any]]]:
    lines = json.loads(resources.files(__package__).joinpath("format_1.json").read_text())
    return [(re.compile(pattern), values) for pattern, values in lines]
