"""Trains a command's methods, on a thread each where cores would otherwise be idle."""

import contextlib
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

from cljax._jobs.job import Workplace
from cljax._jobs.stored_run import Results, StoredRun
from cljax.training._checkpoint import sigterm
from cljax.training._memory import size_of
from cljax.training._parallel.executor import choose_executor
from cljax.training._parallel.hosts import Hosts
from cljax.training._parallel.placement import Placement


def train_all(runs: list[StoredRun], place: Workplace) -> list[Results]:
    """Gives the results in order, up to the first with an error. Later runs stop or never begin."""
    if (width := _width(runs, place)) > 1:
        return _on_threads(runs, width, saves=place.checkpoint_every is not None)
    finished = []
    for run in runs:
        finished.append(run.train())
        if finished[-1]["error"]:
            break
    return finished


def _width(runs: list[StoredRun], place: Workplace) -> int:
    """A user's own code goes alone, since it need not be safe on threads."""
    jobs = [run.job for run in runs]
    if place.devices or place.mesh or any("code" in job.dependencies for job in jobs):
        return 1
    largest = max(size_of(job.plan.outline.state) for job in jobs)
    with choose_executor(Placement(None), place.memory) as executor:
        return min(len(jobs), executor.jobs_at_once(len(jobs[0].config["seeds"]), largest))


def _on_threads(runs: list[StoredRun], width: int, saves: bool) -> list[Results]:
    wanted, threads, finished = [True] * len(runs), set(), []

    def work(i: int) -> Results:
        def check(*_: Any) -> None:
            if not wanted[i] and not sigterm.stop_is_due(Hosts()):  # which saves first
                raise CancelledError

        threads.add(threading.get_ident())
        if not wanted[i]:
            raise CancelledError
        failed = True
        try:
            failed = (results := runs[i].train(check))["error"]
            return results
        finally:
            if failed:
                wanted[i + 1 :] = [False] * (len(runs) - i - 1)

    signals = sigterm.passed_on(threads) if saves else contextlib.nullcontext()
    with signals, ThreadPoolExecutor(width) as pool:
        try:
            for results in pool.map(work, range(len(runs))):
                finished.append(results)
                if results["error"]:
                    break
        finally:
            wanted[:] = [False] * len(runs)
    return finished
