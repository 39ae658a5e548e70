"""`cljax run --tune-rate`: searches each method's rate once, and finds it again on resuming."""

import argparse
from collections.abc import Sequence
from typing import Any

from cljax._errors import InputError
from cljax._files import plain
from cljax.cli._folder import Folder
from cljax.cli._jobs import Job, Jobs
from cljax.cli._machine import memory
from cljax.cli._requests import Request
from cljax.recipes._build import dry_run
from cljax.recipes._rate_search import RATES, has_rate, multiplied, search_rate, searched_part
from cljax.recipes._stream import Streams


def asking_for_search(
    requests: Sequence[Request], streams: Streams, args: argparse.Namespace
) -> list[Request]:
    """Marks the methods that have a rate, and raises now what would stop their searches."""
    if args.repeat:
        raise InputError("--repeat takes the rate from the file, so leave out --tune-rate.")
    if args.distributed is not None:
        raise InputError(
            "--tune-rate runs on one host. Search there first, and give the rate that it prints "
            "with --set learning_rate."
        )
    for config in (request.config for request in requests if has_rate(request.config)):
        dry_run(*searched_part(config, streams))
    return [r._replace(rate_search={}) if has_rate(r.config) else r for r in requests]


def searched(
    folder: Folder,
    requests: Sequence[Request],
    chosen: Sequence[Job],
    jobs: Jobs,
    args: argparse.Namespace,
) -> tuple[list[Request], list[Job]]:
    """The requests and their jobs, each with the rate that the folder has stored or a new one."""
    pairs = list(zip(requests, (job.config for job in chosen), strict=True))
    stored = [_stored_search(folder, *pair) for pair in pairs]  # any refusal comes first
    options = {"memory": memory(args), "devices": args.devices}
    new_requests, new_jobs = [], []
    for (request, config), search in zip(pairs, stored, strict=True):
        if request.rate_search is not None:
            if search is None:
                label = f"{config['method']}'s rate"
                search = plain(search_rate(config, jobs.streams, label, **options)._asdict())
                config = config | multiplied(config, search["multiplier"])
            rates = {name: config[name] for name in RATES}
            request = request._replace(config=request.config | rates, rate_search=search)
        new_requests.append(request)
        new_jobs.append(jobs.of(config)._replace(rate_search=search))
    return new_requests, new_jobs


def _stored_search(
    folder: Folder, request: Request, config: dict[str, Any]
) -> dict[str, Any] | None:
    if request.rate_search is None:
        return None
    planned = folder.planned(config["method"])
    if planned and planned.config == plain(config) and planned.command.get("rate_search"):
        return planned.command["rate_search"]
    if folder.begun(config["method"]):
        raise InputError(f"{folder.path} holds a run of another command. Choose another --out.")
    return None
