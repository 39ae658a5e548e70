"""The methods that `cljax run` compares when the user names none."""

import argparse
import warnings

from cljax._errors import InputError
from cljax._store.identity import Request
from cljax.cli import _requests
from cljax.recipes._build import check_before_reading
from cljax.recipes._sections import GENERAL

_WITHOUT_EFC = ("er", "sgd", "slda")


def run_requests(args: argparse.Namespace) -> list[Request]:
    """A default method gives way if it cannot run with settings that plain training can."""
    asked = _requests.requests(args)
    if _requests.names_methods(args):
        return asked
    refusals = {request.config["method"]: _refusal(request) for request in asked}
    if refusals["sgd"] or any(refusals[r.config["method"]] and _is_meant(r) for r in asked):
        return asked
    if refusals.get("efc"):
        asked = _requests.requests(args, _WITHOUT_EFC)
    for method, why in refusals.items():
        if why:
            warnings.warn(f"{method} is left out of the default methods. {why}", stacklevel=1)
    return [request for request in asked if not _refusal(request)]


def _is_meant(request: Request) -> bool:
    """Whether the user gave a setting of its own."""
    return not {*GENERAL, "seeds"}.issuperset(request.given or ())


def _refusal(request: Request) -> str | None:
    try:
        with warnings.catch_warnings(record=True):
            check_before_reading(request.config)
    except InputError as error:
        return str(error)
    return None
