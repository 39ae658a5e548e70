"""The search for a method's rate, by default or with `--tune-rate`. Resuming finds it again."""

from typing import Any

from cljax._errors import InputError
from cljax._files import plain
from cljax._jobs.job import Job, Jobs, Workplace
from cljax._store.identity import Request, searched_tasks
from cljax._store.run_folder import RunFiles
from cljax.recipes._rate_search import (
    ASKED_FOR,
    BY_DEFAULT,
    RATES,
    has_rate,
    is_cheap,
    lacks_a_tuned_rate,
    multiplied,
    search_rate,
)


def with_search(request: Request, asked_for: bool) -> Request:
    """Marks a request whose rate is to be searched."""
    if asked_for and has_rate(request.config):
        return request._replace(rate_search={"tasks": ASKED_FOR})
    chose_a_rate = request.given is None or not request.given.keys().isdisjoint(RATES)
    if chose_a_rate or not lacks_a_tuned_rate(request.config):
        return request
    return request._replace(rate_search={"tasks": BY_DEFAULT})


def stored_search(files: RunFiles, request: Request, job: Job) -> dict[str, Any] | None:
    """Gives what the stored run found, or else the request's own search if it is yet to be made."""
    if request.rate_search is None:
        return None
    tasks, planned = searched_tasks(request.rate_search), files.planned()
    if planned and planned.config == plain(job.config):
        search = planned.command.get("rate_search")
        same_command = planned.command.get("given") == plain(request.given)
        if searched_tasks(search) == tasks or (same_command and not search and tasks == BY_DEFAULT):
            return search
    if not files.begun():
        return request.rate_search
    if tasks == BY_DEFAULT:  # a run that began with no search ends so, or `claim` refuses it
        return None
    raise InputError(f"{files.path} holds a run of another command. Choose another --out.")


def searched(
    request: Request, job: Job, search: dict[str, Any] | None, jobs: Jobs, place: Workplace
) -> tuple[Request, Job]:
    """Makes a `stored_search` that is still due, and gives the request and the job its rate."""
    config, tasks = job.config, searched_tasks(search)
    if search and "multiplier" not in search:
        search = None
        if tasks == ASKED_FOR or is_cheap(config, jobs.streams):
            found = search_rate(
                config, jobs.streams, f"{config['method']}'s rate", tasks, **place.machine
            )
            search, config = plain(found._asdict()), config | multiplied(config, found.multiplier)
    rates = {name: config[name] for name in RATES} if search else {}
    request = request._replace(config=request.config | rates, rate_search=search)
    return request, jobs.of(config)._replace(rate_search=search)
