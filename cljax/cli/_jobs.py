"""Builds a command's runs, and finds the folder in which they have begun or will."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from etils import epath

from cljax import data
from cljax._errors import InputError
from cljax._files import locate, plain
from cljax.cli._dependencies import Dependencies
from cljax.cli._earlier import (
    OTHER,
    Earlier,
    command_record,
    earlier,
    likeness,
    tell_of_outdated,
    why_outdated,
)
from cljax.cli._folder import Folder, default_folder, default_folders
from cljax.cli._requests import Request
from cljax.recipes._build import Plan, dry_run
from cljax.recipes._fitted import fitted
from cljax.recipes._stored import format_1_config
from cljax.recipes._stream import Streams


class Job(NamedTuple):
    """One method's run, built and checked."""

    config: dict[str, Any]
    stream: data.Stream  # the first seed's
    to_train_on: data.Stream | list[data.Stream]  # that one, or each seed's own
    plan: Plan
    checksum: str  # of the data
    dependencies: dict[str, Any]  # hashes of its pretrained weights and of the user's own code
    rate_search: dict[str, Any] | None = None  # what the search found

    @property
    def code(self) -> dict[str, str]:
        return self.dependencies.get("code", {})

    @property
    def identity(self) -> dict[str, Any]:
        return plain(self.config | {"data_checksum": self.checksum})

    def as_stored(self, request: Request) -> Earlier:
        return earlier(self.config, self.checksum, command_record(request, self.dependencies))


class Jobs:
    """Builds each config once."""

    def __init__(self, streams: Streams) -> None:
        self.streams = streams
        self._dependencies = Dependencies()
        self._built: dict[str, Job] = {}

    def of(self, config: dict[str, Any]) -> Job:
        """Its config has a number for each setting that was "auto"."""
        config = fitted(config, self.streams)
        if (key := repr(sorted(plain(config).items()))) not in self._built:
            stream = self.streams.stream(config)
            plan = dry_run(config, stream)
            dependencies = self._dependencies.of(config, stream, plan)
            streams, checksum = self.streams.to_train_on(config), self.streams.checksum(config)
            self._built[key] = Job(config, stream, streams, plan, checksum, dependencies)
        return self._built[key]


def locate_runs(
    requests: Sequence[Request], jobs: Jobs, out: str | None, kind: str
) -> tuple[epath.Path, list[dict[str, Any]]]:
    """The folder, and the configs to run: those that it has stored, or else today's."""
    today = [request.config for request in requests]
    methods = [config["method"] for config in today]
    candidates = []
    for path in default_folders(today, kind) if out is None else [locate(out)]:
        # A folder that cannot be read is no candidate. If it is the one to use, `claim` says why.
        with contextlib.suppress(InputError, OSError):
            stored = _stored_runs(Folder(path, methods), requests, None if out else kind)
            ranks = [likeness(r, run) for r, run in zip(requests, stored, strict=True) if run]
            candidates += [(max(ranks), path, stored)] if ranks and max(ranks) < OTHER else []
    others = []
    for _, path, stored in sorted(candidates, key=lambda candidate: candidate[0]):
        configs = [run.config if run else config for run, config in zip(stored, today, strict=True)]
        pairs = zip(stored, requests, strict=True)
        changes = (_change(run, request, jobs, path) for run, request in pairs if run)
        if out is not None or not (change := next(filter(None, changes), None)):
            return path, configs
        others.append((path, change))
    if out is not None:
        return locate(out), today
    for path, change in others[-1:]:
        tell_of_outdated(path, change)
    built = [jobs.of(config) for config in today]
    more = [job.code for job in built] if any(job.code for job in built) else None
    return default_folder([job.identity for job in built], kind, more, dict(others)), today


def _stored_runs(
    folder: Folder, requests: Sequence[Request], kind: str | None
) -> list[Earlier | None]:
    """None for a method that is free to take today's defaults. `kind` is None for an `--out`."""
    begun = [next(iter(folder.begun(r.config["method"]).values()), None) for r in requests]
    if kind is None or all(begun) or not any(begun):
        return begun
    # A default folder belongs to one command, so the methods that have not begun must match too.
    pairs = zip(begun, requests, strict=True)
    runs = [run or folder.planned(request.config["method"]) for run, request in pairs]
    if all(runs):
        return runs
    checksum = next(run.checksum for run in begun if run)
    old = [format_1_config(r.config, r.given or {}) for r in requests]
    if (
        default_folder([config | {"data_checksum": checksum} for config in old], kind)
        != folder.path
    ):
        return [None] * len(requests)
    return [run or earlier(config, checksum, {}) for run, config in zip(runs, old, strict=True)]


def _change(stored: Earlier, request: Request, jobs: Jobs, path: epath.Path) -> str | None:
    job = jobs.of(stored.config)
    return why_outdated(stored, job.as_stored(request), job.stream, path)
