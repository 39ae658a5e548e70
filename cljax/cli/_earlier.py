"""Recognises a stored run as the one that a command asks for, whatever has changed since."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from cljax import data
from cljax._errors import InputError
from cljax._files import differences, plain
from cljax._versions import build
from cljax.cli._dependencies import KEYS, changed_dependency, differ
from cljax.cli._own_code import users_entries
from cljax.cli._requests import Request
from cljax.recipes._general import GENERAL
from cljax.recipes._methods import keyed
from cljax.recipes._rate_search import ASKED_FOR, BY_DEFAULT, RATES
from cljax.recipes._readings import read_differently
from cljax.recipes._setting import Config, spell
from cljax.recipes._stored import format_1_config, upgrade

SAME_COMMAND, SAME_CONFIG, OTHER = range(3)


class Earlier(NamedTuple):
    """What a folder says of its run."""

    config: dict[str, Any]  # upgraded
    checksum: str | None  # of the data
    command: dict[str, Any]  # `command_record`'s. The first release kept none.
    version: str | None = None  # of the cljax that trained it


def earlier(config: Config, checksum: str | None, command: Any, version: Any = None) -> Earlier:
    try:
        config = upgrade(config)
    except (InputError, KeyError):  # not the command's, so it matches no request
        config = dict(config)
    return Earlier(plain(config), checksum, command if isinstance(command, dict) else {}, version)


def as_described(file: Mapping[str, Any], checksum: str | None) -> Earlier:
    """From the contents of a `results.json`, a `sweep.json` or a checkpoint's `run.json`."""
    command = file.get("command") or {key: file[key] for key in KEYS if key in file}
    return earlier(file["config"], checksum, command, file.get("versions", {}).get("cljax"))


def command_record(request: Request, dependencies: Mapping[str, Any]) -> dict[str, Any]:
    """What a run keeps so that the same command finds it after defaults have changed."""
    search = {"rate_search": request.rate_search} if request.rate_search else {}
    return plain({"given": request.given, "code": {}, "build": build(), **dependencies, **search})


def searched_tasks(search: Mapping[str, Any] | None) -> int:
    """On how many tasks a rate is or was searched."""
    return search.get("tasks", ASKED_FOR) if search else 0


def likeness(request: Request, stored: Earlier) -> int:
    """Whether this command made it, under that day's defaults, or else has its config today."""
    today, searches = plain(request.config), searched_tasks(request.rate_search)
    searched = searched_tasks(stored.command.get("rate_search"))
    same_search = searches == searched or {searches, searched} == {BY_DEFAULT, 0}
    alike = stored.config.keys() == today.keys() and same_search
    if request.given is not None and alike:
        given = plain(request.given)
        if "given" in stored.command:
            same = stored.command.get("given") == given
        else:
            same = stored.config == plain(upgrade(format_1_config(today, given)))
        if same and all(stored.config[key] == today[key] for key in _not_defaults(request)):
            return SAME_COMMAND
    return SAME_CONFIG if stored.config == today and not searches else OTHER


def why_outdated(stored: Earlier, now: Earlier, stream: data.Stream, where: Any) -> str | None:
    """Why a run of the same config cannot stand for today's, in words that follow its path."""
    same_data = stored.checksum == now.checksum
    if cause := read_differently(stored.version, now.config, stream, same_data):
        return f"must be trained again, since its inputs were not today's: {cause}"
    if not same_data or differ(stored.command.get("data", {}), now.command.get("data", {})):
        return "has these settings, but other data: its data_checksum differs"
    changed = changed_dependency(stored.command, now.command, where)
    return changed and f"has these settings, but another {changed}"


def tell_of_kept_values(where: epath.Path, requests: Sequence[Request], configs: Any) -> None:
    for request, config in zip(requests, configs, strict=True):
        if changed := differences(plain(config), plain(request.config)):
            kept = ", ".join(f"{name}={spell(config[name])}" for name in changed.split(", "))
            logging.getLogger("cljax").warning(
                f"cljax: {config['method']} in {where} keeps its stored values, such as {kept}. "
                "Another --out takes today's defaults."
            )


def tell_of_outdated(where: epath.Path, why: str) -> None:
    logging.getLogger("cljax").warning(f"cljax: {where} {why}. It is left as it is.")


def _not_defaults(request: Request) -> list[str]:
    """What a stored run may not decide: the user's words, their entries' values, and any import."""
    config, keys = (
        request.config,
        ["method", "benchmark", "scenario", "preset", *(request.given or ())],
    )
    for entry in users_entries(config):
        keys += keyed(
            config["method"], entry, {**entry.settings, **entry.defaults, **entry.untuned}
        )
    keys = [key for key in keys if request.rate_search is None or key not in RATES]
    return keys + [name for name, setting in GENERAL.items() if setting.imports]
