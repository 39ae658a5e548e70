"""What a run is known by, and whether a stored one is the run that a command asks for."""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

from cljax import data
from cljax._errors import InputError
from cljax._files import differences, plain
from cljax._store.dependencies import changed_dependency, differ
from cljax._store.readings import read_differently
from cljax._versions import build
from cljax.recipes._methods import keyed, users_entries
from cljax.recipes._rate_search import ASKED_FOR, BY_DEFAULT, RATES
from cljax.recipes._sections import GENERAL
from cljax.recipes._setting import Config


class Request(NamedTuple):
    """One method's run, as a command asks for it."""

    config: dict[str, Any]  # with today's defaults
    given: dict[str, Any] | None  # the settings that the user gave; None if a file gave them all
    rate_search: dict[str, Any] | None = None  # its `tasks`, and once it has run, what it found


class Identity(NamedTuple):
    """All that decides a run's figures, and the command that asked for it."""

    config: dict[str, Any]
    checksum: str | None  # of the data
    command: dict[str, Any]  # its `given` settings, any `rate_search`, and `Dependencies`' record
    version: str | None = None  # of the cljax that trained it, if it is stored

    @classmethod
    def of(
        cls, request: Request, config: Config, checksum: str | None, dependencies: Mapping[str, Any]
    ) -> "Identity":
        command = {"given": request.given, "code": {}, "build": build(), **dependencies}
        command |= {"rate_search": request.rate_search} if request.rate_search else {}
        return cls(plain(config), checksum, plain(command))


class Match(enum.IntEnum):
    """How well a stored run fits a request. The best comes first."""

    SAME_COMMAND = 0  # under the defaults of its day
    SAME_CONFIG = 1
    NONE = 2


def match_stored_run(request: Request, stored: Identity, folder_is_named: bool) -> Match:
    """A run that did not record its command is taken for this one's only in a named folder."""
    today, searches = plain(request.config), searched_tasks(request.rate_search)
    searched = searched_tasks(stored.command.get("rate_search"))
    same_search = searches == searched or {searches, searched} == {BY_DEFAULT, 0}
    if request.given is not None and same_search and stored.config.keys() == today.keys():
        same_words = folder_is_named
        if "given" in stored.command:
            same_words = stored.command["given"] == plain(request.given)
        if same_words and all(stored.config[key] == today[key] for key in _chosen_keys(request)):
            return Match.SAME_COMMAND
    return Match.SAME_CONFIG if stored.config == today and not searches else Match.NONE


def searched_tasks(search: Mapping[str, Any] | None) -> int:
    """Says on how many tasks a rate is or was searched."""
    return search.get("tasks", ASKED_FOR) if search else 0


def why_outdated(stored: Identity, now: Identity, stream: data.Stream, where: Any) -> str | None:
    """Says why a run of the same config cannot stand for today's, in words that follow its path."""
    same_data = stored.checksum == now.checksum
    if cause := read_differently(stored.version, now.config, stream, same_data):
        return f"must be trained again, since its inputs were not today's: {cause}"
    if not same_data or differ(stored.command.get("data", {}), now.command.get("data", {})):
        return "has these settings, but other data: its data_checksum differs"
    changed = changed_dependency(stored.command, now.command, where)
    return changed and f"has these settings, but another {changed}"


def check_same(where: Any, kind: str, stored: Identity, now: Identity, stream: data.Stream) -> None:
    """Refuses to go on with a stored "run" or "sweep" that is not this one."""
    if changed := differences(stored.config, now.config):
        raise InputError(f"{where} holds a {kind} with another {changed}. Choose another --out.")
    if why := why_outdated(stored, now, stream, where):
        raise InputError(f"{where} {why}. Choose another --out.")


def _chosen_keys(request: Request) -> list[str]:
    """Lists what a stored run may not decide: the user's words and entries, and any import."""
    method = request.config["method"]
    keys = ["method", "benchmark", "scenario", "preset", *(request.given or ())]
    for entry in users_entries(method):
        keys += keyed(method, entry, {**entry.settings, **entry.defaults, **entry.untuned})
    keys = [key for key in keys if request.rate_search is None or key not in RATES]
    return keys + [name for name, setting in GENERAL.items() if setting.imports]
