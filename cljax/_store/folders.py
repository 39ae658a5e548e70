"""Finds the folder in which a command's runs have begun, or names a new one."""

import contextlib
import hashlib
import json
import logging
import re
from collections.abc import Sequence
from typing import Any, Protocol

from etils import epath

from cljax._errors import InputError
from cljax._files import locate, plain
from cljax._store.identity import Identity, Match, Request, match_stored_run
from cljax.recipes._setting import Config, spell

Stored = list[Identity | None]  # for each request; None if it is free to take today's defaults


class Contents(Protocol):
    """What the search needs to know of runs, or of a sweep."""

    def stored_in(self, folder: epath.Path) -> Stored:
        """Reads what the folder has of each request."""

    def why_outdated(self, request: Request, stored: Identity, folder: epath.Path) -> str | None:
        """Does `identity.why_outdated`, with the stored config built today."""

    def fingerprint(self) -> Any:
        """Gives plain values that tell today's requests from any other's."""


def matching_folders(
    requests: Sequence[Request], contents: Contents, out: str | None, kind: str
) -> list[tuple[epath.Path, Stored]]:
    """Lists the folders whose runs all match their requests, the best first. It reads no data."""
    pattern, found = f"{_stem(requests, kind)}-{'?' * 8}", []
    for folder in sorted(epath.Path("runs").glob(pattern)) if out is None else [locate(out)]:
        # One that cannot be read is no match. If it is the one to use, claiming it says why.
        with contextlib.suppress(InputError, OSError):
            pairs = zip(requests, stored := contents.stored_in(folder), strict=True)
            matches = [match_stored_run(r, run, out is not None) for r, run in pairs if run]
            if matches and max(matches) < Match.NONE:
                found.append((max(matches), folder, stored))
    return [(folder, stored) for _, folder, stored in sorted(found, key=lambda one: one[0])]


def choose_folder(
    requests: Sequence[Request], contents: Contents, out: str | None, kind: str
) -> tuple[epath.Path, list[dict[str, Any]]]:
    """Gives the folder, and the configs to run: those that it has stored, or else today's.

    Args:
      out: The folder that the user named, if any.
      kind: A word for the start of a default folder's name.
    """
    outdated: dict[epath.Path, str] = {}
    for folder, stored in matching_folders(requests, contents, out, kind):
        pairs = list(zip(requests, stored, strict=True))
        reasons = (contents.why_outdated(request, run, folder) for request, run in pairs if run)
        if out is not None or not (why := next(filter(None, reasons), None)):
            return folder, [(run or request).config for request, run in pairs]
        outdated[folder] = why
    today = [request.config for request in requests]
    if out is not None:
        return locate(out), today
    for folder, why in list(outdated.items())[-1:]:
        _tell(f"{folder} {why}. It is left as it is.")
    stem, hashed = _stem(requests, kind), contents.fingerprint()
    while (folder := epath.Path("runs", f"{stem}-{short_hash(hashed)}")) in outdated:
        hashed = [hashed]
    return folder, today


def tell_of_kept_values(where: epath.Path, request: Request, config: Config) -> None:
    today = plain(request.config)
    if kept := [f"{k}={spell(x)}" for k, x in plain(config).items() if x != today.get(k)]:
        _tell(
            f"{config['method']} in {where} keeps its stored values: {', '.join(kept)}. Another "
            "--out takes today's defaults."
        )


def short_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:8]


def safe_name(name: str, also: str = "") -> str:
    """Keeps the characters that any file system takes, and `also` those."""
    return re.sub(rf"[^\w.{also}-]|^\.", "_", name)


def _stem(requests: Sequence[Request], kind: str) -> str:
    first, methods = requests[0].config, (request.config["method"] for request in requests)
    return safe_name(
        "-".join(filter(None, [kind, first["benchmark"], first["scenario"], *methods]))
    )


def _tell(message: str) -> None:
    logging.getLogger("cljax").warning("cljax: %s", message)
