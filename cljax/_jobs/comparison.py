"""Prepares the runs of one command, so that no mistake waits until another method has trained."""

import contextlib
import warnings
from collections.abc import Sequence
from typing import Any

from etils import epath

from cljax._errors import InputError
from cljax._files import locate, plain
from cljax._jobs import rates
from cljax._jobs.job import Job, Jobs, Workplace
from cljax._jobs.side_by_side import train_all
from cljax._jobs.stored_run import StoredRun
from cljax._store.corrections import corrections_since
from cljax._store.folders import Stored, choose_folder, matching_folders, tell_of_kept_values
from cljax._store.identity import Identity, Request, searched_tasks, why_outdated
from cljax._store.loading import identity_of
from cljax._store.run_folder import RunFolder
from cljax.models._export import check_export
from cljax.recipes._build import check_before_reading, dry_run
from cljax.recipes._rate_search import ASKED_FOR, search_setup
from cljax.recipes._validation import check_effect, warn_of_idle
from cljax.training._checkpoint import sigterm
from cljax.training._frozen import state_shapes
from cljax.training._memory import check_state
from cljax.training._parallel.hosts import Hosts


class Comparison:
    """Some methods on one benchmark. Every process makes the same calls, and the leader stores.

    Args:
      requests: One for each method.
      place: Where they run.
      tune_rate: Whether each one's rate is searched first.
      export: Whether trained decoders are saved for transformers.
      repeated: The name and the results of the run that the one request repeats, if it does.
    """

    def __init__(
        self,
        requests: Sequence[Request],
        place: Workplace,
        *,
        tune_rate: bool = False,
        export: bool = False,
        repeated: tuple[str, dict[str, Any]] | None = None,
    ) -> None:
        if not place.distributed:
            requests = [rates.with_search(request, tune_rate) for request in requests]
        self._requests, self._place, self._export = list(requests), place, export
        self._kind = "repeat" if repeated else "tuned" if tune_rate else ""
        self._repeated = repeated
        self._methods = [request.config["method"] for request in requests]
        self._jobs, self._hosts = Jobs(place.data_dir), Hosts.of_all_devices()

    def prepare(self, locks: contextlib.ExitStack) -> RunFolder:
        """Checks everything, and claims the folder for as long as `locks` lasts."""
        hosts, found = self._hosts, None
        with hosts.failing_together():
            self._check()
            if hosts.is_leader:
                found = plain(choose_folder(self._requests, self, self._place.out, self._kind))
        path, configs = hosts.from_leader(found)
        with hosts.failing_together():
            self._chosen = [self._jobs.of(config) for config in configs]
            self._folder = RunFolder(locate(path), self._methods)
            if hosts.is_leader:
                if not any(files.begun() for files in self._folder.runs):
                    self._check_effect([job.stream for job in self._chosen])
                locks.enter_context(self._folder.lock())
                self._claim()
        return self._folder

    def describe_data(self) -> str | None:
        return self._jobs.streams.describe(self._chosen[0].config)

    def train(self) -> list[dict[str, Any]]:
        """Gives each method's results, up to the first that has an error."""
        place, rows = self._place, zip(self._chosen, self._requests, self._folder.runs, strict=True)
        runs = [StoredRun(*row, place, self._export) for row in rows]
        # A process that stopped alone between two methods would leave the others waiting.
        together = place.distributed and place.checkpoint_every is not None
        with sigterm.deferred(self._hosts) if together else contextlib.nullcontext():
            return train_all(runs, place)

    # The next three are the `Contents` that a folder is searched for.

    def stored_in(self, folder: epath.Path) -> Stored:
        runs = RunFolder(folder, self._methods).runs
        begun = [next(iter(files.begun().values()), None) for files in runs]
        if self._place.out is not None or not any(begun):
            return begun
        # A default folder belongs to one command, so methods that have not begun must match too.
        return [run or files.planned() for run, files in zip(begun, runs, strict=True)]

    def why_outdated(self, request: Request, stored: Identity, folder: Any) -> str | None:
        job = self._jobs.of(stored.config)
        return why_outdated(stored, job.identity(request), job.stream, folder)

    def fingerprint(self) -> Any:
        jobs = (self._jobs.of(request.config) for request in self._requests)
        return [(job.config, job.checksum, job.dependencies.get("code")) for job in jobs]

    def _check(self) -> None:
        place, seeds = self._place, len(self._requests[0].config["seeds"])
        placement = place.placement(seeds)
        for request in self._requests:
            check_before_reading(request.config)
        if self._hosts.is_leader and not matching_folders(
            self._requests, self, place.out, self._kind
        ):
            self._check_effect()
        jobs = [self._jobs.of(request.config) for request in self._requests]
        pairs = list(zip(self._requests, jobs, strict=True))
        self._requests = [request._replace(config=job.config) for request, job in pairs]
        for request, job in pairs:
            if request.given is not None:
                warn_of_idle(job.config, job.stream, f"{job.config['method']}: ")
            if self._export:
                check_export(job.plan.model, place.out or "runs")
            check_state(job.plan.outline.state, seeds, placement)
            if placement.partition:  # which must fit the model
                state_shapes(placement.method(job.plan.method), job.stream.spec)
            if searched_tasks(request.rate_search) == ASKED_FOR:
                dry_run(*search_setup(job.config, self._jobs.streams))
        if self._repeated:
            self._check_repeatable(*self._repeated, jobs[0])

    def _check_effect(self, streams: Sequence[Any] = ()) -> None:
        """A run that is stored or repeated keeps its values, whether or not they have an effect."""
        if not self._repeated:
            check_effect([request.config for request in self._requests], streams)

    def _check_repeatable(self, where: str, results: dict[str, Any], job: Job) -> None:
        stored = identity_of(results)
        if why := why_outdated(stored, job.identity(self._requests[0]), job.stream, where):
            remedy = "Leave out --repeat to train on what is here"
            revision = results.get("weights", {}).get("revision")
            if revision and revision != job.dependencies["weights"].get("revision"):
                name = str(stored.config["weights"]).partition("@")[0]
                remedy = f"Add --set weights={name}@{revision}"
            raise InputError(f"{where} {why}. {remedy}.")
        for fault in corrections_since(stored.version, stored.config, same_reading=True):
            warnings.warn(f"The figures will differ from those of {where}: {fault}", stacklevel=1)

    def _claim(self) -> None:
        rows = list(zip(self._folder.runs, self._requests, self._chosen, strict=True))
        searches = [rates.stored_search(*row) for row in rows]  # any refusal before any search
        for i, ((_, request, job), search) in enumerate(zip(rows, searches, strict=True)):
            request, job = rates.searched(request, job, search, self._jobs, self._place)
            if self._repeated:  # whose search, if it had one, chose the rate
                job = job._replace(rate_search=self._repeated[1].get("rate_search"))
            self._requests[i], self._chosen[i] = request, job
        pairs = list(zip(self._requests, self._chosen, strict=True))
        identities = [job.identity(request) for request, job in pairs]
        self._folder.claim(identities, [job.stream for job in self._chosen])
        for request, job in pairs:
            tell_of_kept_values(self._folder.path, request, job.config)
