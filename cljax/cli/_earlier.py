"""Recognises a stored run as the one that a command asks for, whatever has changed since."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from cljax._errors import InputError
from cljax._files import differences, plain
from cljax._versions import build
from cljax.cli._own_code import users_entries
from cljax.cli._requests import Request
from cljax.recipes._general import GENERAL
from cljax.recipes._methods import keyed
from cljax.recipes._rate_search import RATES
from cljax.recipes._setting import Config, spell
from cljax.recipes._stored import format_1_config, upgrade

SAME_COMMAND, SAME_CONFIG, OTHER = range(3)


class Earlier(NamedTuple):
    """What a folder says of its run."""

    config: dict[str, Any]  # upgraded
    checksum: str | None  # of the data
    command: dict[str, Any]  # `command_record`'s; empty for a run of the first release


def earlier(config: Config, checksum: str | None, command: Any) -> Earlier:
    try:
        config = upgrade(config)
    except (InputError, KeyError):  # not the command's, so it matches no request
        config = dict(config)
    return Earlier(plain(config), checksum, command if isinstance(command, dict) else {})


def command_record(request: Request, code: Mapping[str, str]) -> dict[str, Any]:
    """What a run keeps so that the same command finds it after defaults have changed."""
    search = {"rate_search": request.rate_search} if request.rate_search else {}
    return plain({"given": request.given, "code": code, "build": build(), **search})


def likeness(request: Request, stored: Earlier) -> int:
    """Whether this command made it, under that day's defaults, or else has its config today."""
    today, searches = plain(request.config), request.rate_search is not None
    alike = stored.config.keys() == today.keys() and searches == ("rate_search" in stored.command)
    if request.given is not None and alike:
        given = plain(request.given)
        if stored.command:
            same = stored.command.get("given") == given
        else:
            same = stored.config == plain(upgrade(format_1_config(today, given)))
        if same and all(stored.config[key] == today[key] for key in _not_defaults(request)):
            return SAME_COMMAND
    return SAME_CONFIG if stored.config == today and not searches else OTHER


def tell_of_kept_values(where: epath.Path, requests: Sequence[Request], configs: Any) -> None:
    for request, config in zip(requests, configs, strict=True):
        if changed := differences(plain(config), plain(request.config)):
            kept = ", ".join(f"{name}={spell(config[name])}" for name in changed.split(", "))
            logging.getLogger("cljax").warning(
                f"cljax: {config['method']} in {where} keeps its stored values, such as {kept}. "
                "Another --out takes today's defaults."
            )


def tell_of_other(where: epath.Path, what: str) -> None:
    logging.getLogger("cljax").warning(
        f"cljax: {where} has these settings, but other {what}. It is left as it is."
    )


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
