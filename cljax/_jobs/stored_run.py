"""Trains one job, from its checkpoint if it has one, and stores its results as they come."""

import itertools
import logging
import operator
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from cljax import training
from cljax._files import plain
from cljax._jobs.export import export_seeds
from cljax._jobs.job import Job, Workplace
from cljax._store.corrections import corrections_since
from cljax._store.identity import Request
from cljax._store.loading import load_checkpoint
from cljax._store.results import describe, save_trajectory, scored_checksum
from cljax._store.run_folder import RunFiles
from cljax.recipes._doubts import first_task_doubts, run_doubts
from cljax.recipes._rate_search import has_rate
from cljax.training._checkpoint.checkpointer import stages_to_save

Results = dict[str, Any]


class StoredRun:
    """A job in the files that were claimed for it."""

    def __init__(
        self, job: Job, request: Request, files: RunFiles, place: Workplace, export: bool
    ) -> None:
        self.job, self._request, self._files = job, request, files
        self._place, self._export = place, export
        self._placement = place.placement(len(job.config["seeds"]))
        self._hosts = self._placement.hosts
        self._earlier = files.results() if self._hosts.is_leader else {}
        self._inherited: list[str] = []  # faults of the release that began it
        self._seconds_before = 0.0
        if (
            self._hosts.is_leader
            and place.checkpoint_every is not None
            and files.checkpoint.exists()
        ):
            self._seconds_before = self._earlier.get("seconds", 0)
            if begun := load_checkpoint(files.checkpoint):
                self._inherited = corrections_since(begun.version, begun.config, same_reading=True)
        self._stages_ended, self._has_trained = itertools.count(1), False

    def train(self, check: Callable[..., None] | None = None) -> Results:
        """It calls `check()` about once a second, which may raise to stop it."""
        job, place, config = self.job, self._place, self.job.config
        self._started, self._source = time.monotonic() - self._seconds_before, self._sources()
        options: dict[str, Any] = {"progress": config["method"], "on_stage": self._on_stage}
        options |= job.plan.options
        options |= place.machine | {"spread": place.spread}
        if place.checkpoint_every is not None:
            identity = job.identity(self._request)
            options["checkpoints"] = self._files.checkpoints(identity, place.checkpoint_every)
        try:
            result = training.run(
                job.plan.method, job.to_train_on, config["seeds"], log=check, **options
            )
        except training.DivergenceError as error:
            return self._keep(error.result, str(error))
        return self._finish(result)

    def _on_stage(self, result: training.Result) -> None:
        self._has_trained = True
        if next(self._stages_ended) not in stages_to_save(len(self.job.stream.schedule)):
            return
        for doubt in self._first_task_doubts(result) if self._hosts.is_leader else []:
            warnings.warn(f"{self.job.config['method']}: {doubt}", stacklevel=1)
        with self._hosts.failing_together():
            self._keep(result)

    def _finish(self, result: training.Result) -> Results:
        job, config, states = self.job, self.job.config, result.state
        if self._export:
            params = self._hosts.gather(states.params)
            with self._hosts.failing_together():
                if self._hosts.is_leader:
                    export_seeds(job, params, self._files.path, replace=self._has_trained)
        # Such a run keeps its own versions and device.
        if self._hosts.from_leader(not self._has_trained and bool(self._earlier.get("cost"))):
            if not self._hosts.is_leader:
                return self._keep(result)
            message = "%s had finished. Another --out trains it again."
            logging.getLogger("cljax").info(message, config["method"])
            doubts = [*self._earlier["warnings"], *run_doubts(config, job.stream, result.info)]
            doubts += self._first_task_doubts(result)
            return self._earlier | {"warnings": list(dict.fromkeys(doubts))}
        if self._hosts.is_leader and result.curves is not None and config["trajectory"]:
            save_trajectory(result.curves, self._files.path / "trajectory.npz")
        if config["confusion"]:
            self._source["confusion"] = plain(_confusions(job, states))
        last_batch = int(np.ravel(job.plan.options["batch_size"])[-1])
        first_seed = jax.tree.map(operator.itemgetter(0), states)
        return self._keep(
            result, cost=training.cost(job.plan.method, first_seed, job.stream, last_batch)
        )

    def _keep(self, result: Any, error: str | None = None, cost: Any = None) -> Results:
        """A run that starts afresh replaces finished results only once it has finished itself."""
        job, seconds = self.job, time.monotonic() - self._started
        results = describe(job.config, job.stream, result, seconds, error, cost) | self._source
        results["warnings"] += self._inherited + self._first_task_doubts(result)
        if self._hosts.is_leader and (results["finished"] or not self._earlier.get("finished")):
            self._files.save_results(results)
        return results

    def _sources(self) -> dict[str, Any]:
        """Gives the keys of the results that say what they came from."""
        job = self.job
        found: dict[str, Any] = {"data_checksum": job.checksum}
        found["placement"] = self._placement.describe()
        found["scored_checksum"] = scored_checksum(job.stream, job.config["evaluate_on"])
        found |= {"baseline": job.baseline} if job.baseline else {}
        if isinstance(job.to_train_on, list):
            found["classes_by_seed"] = plain([own.classes for own in job.to_train_on])
        return (
            found | job.dependencies | ({"rate_search": job.rate_search} if job.rate_search else {})
        )

    def _first_task_doubts(self, result: training.Result) -> list[str]:
        can_search = has_rate(self.job.config) and not self.job.rate_search
        return first_task_doubts(self.job.stream, result, can_search, self.job.config)


def _confusions(job: Job, states: Any) -> list[jax.Array]:
    """Counts each seed's."""
    config, own = job.config, job.to_train_on
    return [
        training.confusion_matrix(
            job.plan.method,
            jax.tree.map(operator.itemgetter(i), states),
            own[i] if isinstance(own, list) else own,
            config["evaluate_on"],
        )
        for i in range(len(config["seeds"]))
    ]
