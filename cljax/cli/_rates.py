"""The search for each method's rate, by default or with `--tune-rate`. Resuming finds it again."""

import argparse
from collections.abc import Sequence
from typing import Any

from cljax._errors import InputError
from cljax._files import plain
from cljax.cli._earlier import searched_tasks
from cljax.cli._folder import Folder
from cljax.cli._jobs import Job, Jobs
from cljax.cli._machine import memory
from cljax.cli._requests import Request
from cljax.recipes._build import dry_run
from cljax.recipes._rate_search import (
    ASKED_FOR,
    BY_DEFAULT,
    RATES,
    has_rate,
    is_cheap,
    lacks_a_tuned_rate,
    multiplied,
    search_rate,
    searched_part,
)
from cljax.recipes._stream import Streams


def asking_for_search(
    requests: Sequence[Request], streams: Streams, args: argparse.Namespace
) -> list[Request]:
    """Marks the methods whose rates are to be searched, and raises now what would stop that."""
    if not args.tune_rate:
        return [
            _by_default(request) if args.distributed is None else request for request in requests
        ]
    if args.repeat:
        raise InputError("--repeat takes the rate from the file, so leave out --tune-rate.")
    if args.distributed is not None:
        raise InputError(
            "--tune-rate runs on one host. Search there first, and give the rate that it prints "
            "with --set learning_rate."
        )
    for config in (request.config for request in requests if has_rate(request.config)):
        dry_run(*searched_part(config, streams))
    search = {"tasks": ASKED_FOR}
    return [r._replace(rate_search=search) if has_rate(r.config) else r for r in requests]


def searched(
    folder: Folder,
    requests: Sequence[Request],
    chosen: Sequence[Job],
    jobs: Jobs,
    args: argparse.Namespace,
) -> tuple[list[Request], list[Job]]:
    """The requests and their jobs, each with the rate that the folder has stored or a new one."""
    pairs = list(zip(requests, chosen, strict=True))
    stored = [_stored_search(folder, request, job) for request, job in pairs]  # refusals first
    options = {"memory": memory(args), "devices": args.devices}
    new_requests, new_jobs = [], []
    for (request, job), search in zip(pairs, stored, strict=True):
        config, tasks = job.config, searched_tasks(search)
        if search and "multiplier" not in search:
            search = None
            if tasks == ASKED_FOR or is_cheap(config, jobs.streams):
                label = f"{config['method']}'s rate"
                search = plain(search_rate(config, jobs.streams, label, tasks, **options)._asdict())
                config = config | multiplied(config, search["multiplier"])
        rates = {name: config[name] for name in RATES} if search else {}
        new_requests.append(request._replace(config=request.config | rates, rate_search=search))
        new_jobs.append(jobs.of(config)._replace(rate_search=search))
    return new_requests, new_jobs


def _by_default(request: Request) -> Request:
    chose_a_rate = request.given is None or not request.given.keys().isdisjoint(RATES)
    if chose_a_rate or not lacks_a_tuned_rate(request.config):
        return request
    return request._replace(rate_search={"tasks": BY_DEFAULT})


def _stored_search(folder: Folder, request: Request, job: Job) -> dict[str, Any] | None:
    """What the folder's run found, or else the request's own search if it is yet to be made."""
    if request.rate_search is None:
        return None
    method, tasks = job.config["method"], searched_tasks(request.rate_search)
    planned = folder.planned(method)
    if planned and planned.config == plain(job.config):
        search = planned.command.get("rate_search")
        same_command = planned.command.get("given") == plain(request.given)
        if searched_tasks(search) == tasks or (same_command and not search and tasks == BY_DEFAULT):
            return search
    if not folder.begun(method):
        return request.rate_search
    if tasks == BY_DEFAULT:  # a run that began with no search ends so, or `claim` refuses it
        return None
    raise InputError(f"{folder.path} holds a run of another command. Choose another --out.")
