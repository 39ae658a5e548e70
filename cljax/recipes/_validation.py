"""Checks a config: that its values are sound, and that what a user changed has an effect."""

import itertools
import warnings
from collections.abc import Container, Iterable, Sequence
from typing import Any

import jax

from cljax import data, methods
from cljax._errors import InputError
from cljax.methods._core import Condition
from cljax.recipes._defaults import default_config, records_of, with_implications
from cljax.recipes._methods import conditions_of
from cljax.recipes._sections import GENERAL
from cljax.recipes._sections.section import Section
from cljax.recipes._setting import NAMES, Config, Setting, same_value, spell


def check_values(config: Config, *sections: type[Section]) -> None:
    """Checks those sections' values. That of a setting with no effect may be anything."""
    groups = {section.group for section in sections}
    for setting in GENERAL.values():
        if setting.group not in groups or setting.name not in config or setting.check is None:
            continue
        try:
            setting.check(setting.name, config[setting.name])
        except InputError:
            if not why_not(setting.name, config, setting.applies):
                raise


def check_effect(
    configs: Sequence[Config],
    streams: Sequence[data.Stream] = (),
    only: Container[str] | None = None,
) -> None:
    """Refuses a changed setting that has no effect in any of the configs of one call.

    `streams` are theirs, once those have been read. `only` names the settings to look at.
    """
    pairs = list(itertools.zip_longest(configs, streams))
    for config, stream in pairs:
        for name, message in idle_settings(config, stream).items():
            acts = (name in other and has_effect(name, other, own) for other, own in pairs)
            if (only is None or name in only) and not any(acts):
                raise InputError(message)


def warn_of_idle(config: Config, stream: data.Stream | None = None, prefix: str = "") -> set[str]:
    """Warns of each changed setting that has no effect in this config, and gives their names.

    It is for one of several configs, and for a whole one, which may be a stored run's.
    """
    idle = idle_settings(config, stream)
    for message in idle.values():
        warnings.warn(prefix + message, stacklevel=1)  # from one place, so Python shows each once
    return set(idle)


def check_entry(entry: methods.Entry) -> None:
    """Refuses names in an entry that cannot mean what its author meant."""
    reserved = {*GENERAL, *NAMES}
    for name in entry.settings:
        if name in reserved:
            raise InputError(
                f"The setting {name!r} of {entry.name} shadows the general one. Rename it."
            )
    for name in {**entry.defaults, **entry.untuned, **entry.small, **entry.applies}:
        if name not in reserved and name not in entry.settings:
            raise InputError(f"The entry of {entry.name} names {name!r}, which is not a setting.")


def idle_settings(config: Config, stream: data.Stream | None = None) -> dict[str, str]:
    """Says why each changed setting that has no effect has none. To turn one off is no change."""
    names: Any = (config.get(name) for name in ("method", "benchmark", "scenario", "preset"))
    defaults = default_config(*names)
    implied, idle = with_implications(defaults, config), {}
    for name, setting in records_of(config["method"], config["benchmark"]).items():
        usual = [defaults[name], implied[name]]
        if setting.default is None or same_value(setting.default, 0):
            usual.append(setting.default)
        changed = not any(same_value(config[name], value) for value in usual)
        if changed and (message := why_not(name, config, _conditions(setting, config), stream)):
            idle[name] = message
    return idle


def has_effect(name: str, config: Config, stream: data.Stream | None = None) -> bool:
    setting = records_of(config["method"], config["benchmark"])[name]
    return not why_not(name, config, _conditions(setting, config), stream)


def _conditions(setting: Setting, config: Config) -> list[Condition]:
    """A method that stands alone may know that a general setting is nothing to it."""
    entry = methods.registry().get(config["method"])
    added = conditions_of(entry, setting.name) if entry and setting.group != "method" else []
    return [*setting.applies, *added]


def why_not(
    name: str, config: Config, conditions: Iterable[Condition], stream: data.Stream | None = None
) -> str | None:
    for wanted, holds in conditions:
        watched = _Watched({**config, **_facts(stream)})
        try:
            if holds(watched):
                continue
        except (jax.errors.JAXTypeError, TypeError):  # a tracer, or a value that a check refuses
            continue
        causes = [
            f"{k}={spell(watched[k])}" for k in list(watched.read) if k != name and k in watched
        ]
        where = f"with {', '.join(causes)}" if causes else "here"
        return f"{name} has no effect {where}. It is for {wanted}."
    return None


def _facts(stream: data.Stream | None) -> dict[str, Any]:
    """Gives what a condition may `get` beside the settings, once the data has been read."""
    if stream is None:
        return {}
    inputs = jax.tree.leaves(stream.spec.inputs)[0]
    return {"same_outputs": len(set(stream.outputs)) == 1, "input_axes": inputs.ndim}


class _Watched(dict[str, Any]):
    """A config that notes which settings are indexed, so that a message can name them."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.read: dict[str, None] = {}

    def __getitem__(self, name: str) -> Any:
        self.read[name] = None
        return super().__getitem__(name)
