"""From a method's name to its entries, its settings and its mechanisms. `a+b` has two entries."""

from collections.abc import Iterable, Mapping
from typing import Any

from cljax import checks, methods
from cljax._errors import InputError
from cljax.methods._core import Condition
from cljax.methods._families import BUILT_IN
from cljax.recipes._plugins import load_entry_points
from cljax.recipes._setting import Config, Setting


def entries_of(method: str) -> list[methods.Entry]:
    known = methods.registry()
    if not is_registered(method):
        load_entry_points()
    for name in (names := _names_in(method)):
        checks.choice("method", name, known)
    if len(set(names)) < len(names):
        raise InputError(f"{method} names one method twice.")
    return [known[name] for name in names]


def is_registered(method: str) -> bool:
    return all(name in methods.registry() for name in _names_in(method))


def key_of(method: str, entry: methods.Entry, name: str) -> str:
    """Gives a config's name for one of an entry's settings: `er.buffer_size` in `ewc+er`."""
    return name if entry.name == method else f"{entry.name}.{name}"


def scenarios_of(method: str) -> list[str]:
    first, *others = entries_of(method)
    shared = [s for s in first.scenarios if all(s in other.scenarios for other in others)]
    if not shared:
        raise InputError(f"The parts of {method} have no scenario in common.")
    return shared


def own_settings(method: str) -> dict[str, Setting]:
    """Makes a record of each of its factories' arguments. A factory checks its own."""
    records = {}
    for entry in entries_of(method):
        for name, default in entry.settings.items():
            applies = [_with_plain_names(entry, one) for one in conditions_of(entry, name)]
            key = key_of(method, entry, name)
            records[key] = Setting(key, default, traced=isinstance(default, float), applies=applies)
    return records


def conditions_of(entry: methods.Entry, name: str) -> list[Condition]:
    given = entry.applies.get(name, [])
    return given if isinstance(given, list) else [given]


def keyed(method: str, entry: methods.Entry, values: Mapping[str, Any]) -> dict[str, Any]:
    """Puts the entry's own settings among `values` under the keys that `method`'s config has."""
    return {key_of(method, entry, k) if k in entry.settings else k: v for k, v in values.items()}


def mechanisms_by_entry(config: Config) -> dict[str, list[methods.Mechanism]]:
    method = config["method"]
    made: dict[str, list[methods.Mechanism]] = {}
    for entry in entries_of(method):
        given = entry.factory(**{k: config[key_of(method, entry, k)] for k in entry.settings})
        several = isinstance(given, Iterable) and not isinstance(given, methods.Mechanism)
        own: list[Any] = list(given) if several else [given]
        if not all(isinstance(mechanism, methods.Mechanism) for mechanism in own):
            raise InputError(f"The factory of {entry.name} must give mechanisms, not {given!r}.")
        taken = {mechanism.name for earlier in made.values() for mechanism in earlier}
        made[entry.name] = [
            m._replace(name=f"{entry.name}_{m.name}") if m.name in taken else m for m in own
        ]
    return made


def users_entries(method: str) -> list[methods.Entry]:
    return [entry for entry in entries_of(method) if entry.name not in BUILT_IN]


def seen_by(entry: methods.Entry, config: Config) -> dict[str, Any]:
    """Gives the entry's own settings by their plain names, as its conditions and doubts want."""
    keys = {name: key_of(config["method"], entry, name) for name in entry.settings}
    return {name: config[key] for name, key in keys.items() if key in config}


def make_mechanisms(config: Config) -> list[methods.Mechanism]:
    return [mechanism for own in mechanisms_by_entry(config).values() for mechanism in own]


def _names_in(method: str) -> list[str]:
    names = [name.strip() for name in str(method).split("+")]
    return [method] if method in methods.registry() or not all(names) else names


def _with_plain_names(entry: methods.Entry, condition: Condition) -> Condition:
    def holds(config: Any) -> Any:
        config.update(seen_by(entry, dict(config.items())))
        return condition[1](config)

    return condition[0], holds
