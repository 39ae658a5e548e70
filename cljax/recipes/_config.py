"""Resolves names and a few choices into every setting of a run."""

from collections.abc import Mapping, Sequence
from typing import Any

from cljax import checks, methods
from cljax._errors import InputError
from cljax.recipes._benchmarks import benchmark_of
from cljax.recipes._defaults import completed, default_config, with_implications
from cljax.recipes._methods import entries_of, key_of, scenarios_of
from cljax.recipes._presets import PRESETS
from cljax.recipes._sections import GENERAL
from cljax.recipes._setting import NAMES, Config, same_value
from cljax.recipes._validation import check_effect, check_entry
from cljax.training._seeds import seed_list

# Every release's configs have these, and they rule each other out, so only a whole one names all.
_MARKS_OF_A_WHOLE_CONFIG = {"epochs", "steps", "hcgd_rate", "natural_steps"}


def configure(
    method: str,
    benchmark: str = "split-digits",
    scenario: str | None = None,
    *,
    seeds: int | Sequence[int] | None = None,
    preset: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Describes a run by its method and benchmark, as a config: a flat dict of every setting.

    Give it to `make_stream`, `make_method` and `training_options`.

    Later sources win: the benchmark's defaults, the tuned values or else the preset, `settings`.
    Numbers may be tracers. A setting that cannot take effect is refused. Given a whole stored
    config, it keeps those values, and adds only the settings that are newer.

    Args:
      method: A name in `methods.registry()`, or several joined by "+" for one learner with all
        their mechanisms. Each part's own settings are then named as "er.buffer_size" is.
      benchmark: "split-", "permuted-", "rotated-" or "blurry-", and a name for `data.load`, or
        "text" with the setting `data`.
      scenario: By default "class" for a split or blurry benchmark, and "domain" for the others,
        or else the one that the preset or the method supports.
      seeds: How many, or which. By default one, or as many as the preset's paper used.
      preset: A paper's protocol, such as "efc".
      **settings: Values in place of the defaults. `cljax list` shows the names.
    """
    config = resolve_names(method, benchmark, scenario, preset)
    if seeds is not None:
        config["seeds"] = seed_list(seeds)
    if settings.keys() >= _MARKS_OF_A_WHOLE_CONFIG:
        whole = completed({name: config[name] for name in NAMES} | settings)
        return override(config, {name: x for name, x in whole.items() if name not in NAMES})
    check_effect([config := override(config, settings)])
    return config


def resolve_names(
    method: str, benchmark: str, scenario: str | None, preset: str | None
) -> dict[str, Any]:
    """Gives the default config, if the names go together."""
    supported, kind = scenarios_of(method), benchmark_of(benchmark)
    if preset is not None:
        checks.choice("preset", preset, PRESETS)
    covers = [s for b, s in PRESETS[preset].protocol if b == benchmark] if preset else []
    usual, fit = kind.usual_scenario, covers or supported
    scenario = scenario or (usual if usual in fit else fit[0])
    kind.check_scenario(scenario, method, supported)
    if scenario not in supported:
        raise InputError(f"{method} needs the scenario {' or '.join(supported)}, not {scenario}.")
    if preset is not None and scenario not in covers:
        covered = ", ".join(f"{b} ({s})" for b, s in PRESETS[preset].protocol)
        raise InputError(f"The preset {preset} covers {covered}, not {benchmark} ({scenario}).")
    for entry in entries_of(method):
        check_entry(entry)
    return default_config(method, benchmark, scenario, preset)


def override(config: Config, settings: Config) -> dict[str, Any]:
    """Adds `settings` to a config, and what they imply for others."""
    settings, method = by_key(config, settings), config["method"]
    for entry in entries_of(method):
        for name in settings.keys() & set(entry.fixed):
            if not same_value(settings[name], entry.defaults[name]):
                raise InputError(f"{entry.name} has a {name} of its own, and takes no other.")
    return with_implications(config, settings) | settings


def by_key(config: Config, settings: Config) -> dict[str, Any]:
    """Puts `settings` under the keys that `config` has for them."""
    keyed: dict[str, Any] = {}
    for name, value in settings.items():
        if name in NAMES:
            raise InputError(f"{name} is not a setting, and is the same throughout a sweep.")
        if (key := find_key(config, name)) is None:
            raise _unknown_setting(name, config)
        if key in keyed:
            raise InputError(f"{key} is given twice, with and without its method's name.")
        keyed[key] = value
    return keyed


def find_key(config: Config, name: str) -> str | None:
    """A part's setting may go with its method's name, and without if no other part has it."""
    if name in config:
        return name
    method, (part, _, plain) = config["method"], name.rpartition(".")
    owners = [e for e in entries_of(method) if plain in e.settings and part in ("", e.name)]
    keys = [key_of(method, entry, plain) for entry in owners]
    if len(keys) > 1:
        raise InputError(f"In {method}, {name} is ambiguous. Say {' or '.join(keys)}.")
    return keys[0] if keys else None


def _unknown_setting(name: str, config: Mapping[str, Any]) -> InputError:
    method, (part, _, plain) = config["method"], name.rpartition(".")
    if name in GENERAL:
        hint = " It is for the benchmark windows." * (GENERAL[name].kinds == ("windows",))
        return InputError(f"The setting {name!r} does not apply to {config['benchmark']}.{hint}")
    if part in methods.registry() and part not in [entry.name for entry in entries_of(method)]:
        return InputError(f"The setting {name!r} is for {part}, which is no part of {method}.")
    if part and plain in GENERAL:
        return InputError(f"The setting {plain!r} is the whole learner's. Give it without {part}.")
    owners = [entry.name for entry in methods.registry().values() if name in entry.settings]
    if owners:
        return InputError(f"The setting {name!r} belongs to {', '.join(owners)}, not to {method}.")
    if usual := {"lr": "learning_rate", "lambda": "strength"}.get(name):
        return InputError(f"Unknown setting {name!r}. Did you mean {usual!r}?")
    return checks.unknown("setting", name, [key for key in config if key not in NAMES])
