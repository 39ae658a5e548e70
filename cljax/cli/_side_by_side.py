"""Trains a command's methods, on a thread each where cores would otherwise be idle."""

import argparse
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

from cljax.cli._jobs import Job
from cljax.training._checkpoint import sigterm
from cljax.training._memory import COPIES, size_of
from cljax.training._parallel.lanes import Lanes, cores
from cljax.training._parallel.placement import Placement

Results = dict[str, Any]
# `train(job, check)` calls `check()` about once a second, which raises if the job is to stop.
Train = Callable[[Job, Callable[..., None] | None], Results]


def train_all(train: Train, jobs: list[Job], args: argparse.Namespace) -> list[Results]:
    """The results in order, up to the first that has an error. Later jobs stop or never begin."""
    if (width := _width(jobs, args)) > 1:
        return _on_threads(train, jobs, width, saves=not args.no_checkpoint)
    runs = []
    for job in jobs:
        runs.append(train(job, None))
        if runs[-1]["error"]:
            break
    return runs


def _width(jobs: list[Job], args: argparse.Namespace) -> int:
    """A user's own code goes alone, since it need not be safe on threads."""
    if args.devices is not None or args.memory is not None or any(job.code for job in jobs):
        return 1
    seeds = len(jobs[0].config["seeds"])
    largest = COPIES * seeds * max(size_of(job.plan.outline.state) for job in jobs)
    with Lanes(Placement(None), None) as lanes:
        fit = lanes.memory // (2 * largest)
        return min(len(jobs), cores() // seeds, fit) if lanes.apart else 1


def _on_threads(train: Train, jobs: list[Job], width: int, saves: bool) -> list[Results]:
    wanted, threads, runs = [True] * len(jobs), set(), []

    def work(i: int) -> Results:
        def check(*_: Any) -> None:
            if not wanted[i] and not sigterm.stop_is_due(Placement(None)):  # which saves first
                raise CancelledError

        threads.add(threading.get_ident())
        if not wanted[i]:
            raise CancelledError
        failed = True
        try:
            failed = (results := train(jobs[i], check))["error"]
            return results
        finally:
            if failed:
                wanted[i + 1 :] = [False] * (len(jobs) - i - 1)

    signals = sigterm.passed_on(threads) if saves else contextlib.nullcontext()
    with signals, ThreadPoolExecutor(width) as pool:
        try:
            for results in pool.map(work, range(len(jobs))):
                runs.append(results)
                if results["error"]:
                    break
        finally:
            wanted[:] = [False] * len(jobs)
    return runs
