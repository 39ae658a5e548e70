"""`cljax run`."""

import argparse
import contextlib
import functools
import itertools
import logging
import operator
import sys
import time
import warnings
from typing import Any

import jax
import numpy as np

from cljax import training
from cljax._checks import number
from cljax._errors import InputError
from cljax._files import locate, plain, write_json
from cljax._locks import locked
from cljax.cli import _rates, _requests, _warnings
from cljax.cli._comparison import run_requests
from cljax.cli._earlier import as_described, tell_of_kept_values, why_outdated
from cljax.cli._export import export_seeds
from cljax.cli._folder import Folder
from cljax.cli._found import tell_of_data
from cljax.cli._jobs import Job, Jobs, locate_runs
from cljax.cli._machine import failing_together, from_leader, leads, memory
from cljax.cli._requests import Request
from cljax.cli._side_by_side import train_all
from cljax.models._export import check_export
from cljax.recipes._build import check_before_reading
from cljax.recipes._corrections import corrections_since
from cljax.recipes._rate_search import has_rate
from cljax.recipes._stream import Streams
from cljax.recipes._validation import check_effect
from cljax.report._doubts import doubts_of, doubts_to_store, first_release_doubts, first_task_doubts
from cljax.report._results import describe, save_trajectory, scored_checksum
from cljax.report._table import summary
from cljax.training._checkpoint import sigterm
from cljax.training._checkpoint.checkpointer import stages_to_save
from cljax.training._checkpoint.store import about
from cljax.training._memory import check_state
from cljax.training._parallel.placement import Placement

_SAME_READING = {"same_reading": True}  # or `why_outdated` would have refused the stored run


def run_command(args: argparse.Namespace) -> int:
    with contextlib.ExitStack() as lock:
        with _warnings.held():
            jobs, folder = _prepare(args, lock)
        # A process that stopped alone between two methods would leave the others waiting.
        together = args.distributed is not None and not args.no_checkpoint
        with sigterm.deferred(Placement(args.devices)) if together else contextlib.nullcontext():
            runs = train_all(functools.partial(_train, folder, args), jobs, args)
        return _conclude(runs, folder)


def _conclude(runs: list[dict[str, Any]], folder: Folder) -> int:
    if not leads():
        return 1 if runs[-1]["error"] else 0
    if finished := [run for run in runs if run["finished"]]:
        from cljax.report._plot import save_figures

        print(f"\n{summary(finished)}")
        by_method = {run["config"]["method"]: run for run in finished}
        save_figures(by_method, folder.path, skip="matrix")
        print(f"\nResults and plot: {folder.path}")
    if error := runs[-1]["error"]:
        name = runs[-1]["config"]["method"]
        kept = f"What was finished is in {folder.results_file(name)}."
        print(f"cljax: {name} diverged. {error} {kept}", file=sys.stderr)
    return 1 if error else 0


def _prepare(args: argparse.Namespace, lock: contextlib.ExitStack) -> tuple[list[Job], Folder]:
    """Builds and checks every job, so that no mistake waits until another has trained."""
    jobs, found = Jobs(streams := Streams(args.data_dir)), None
    with failing_together(args):
        requests, repeated = _checked_requests(args, jobs)
        requests = _rates.asking_for_search(requests, streams, args)
        if leads():
            kind = "repeat" if args.repeat else "tuned" if args.tune_rate else ""
            path, configs = locate_runs(requests, jobs, args.out, kind)
            found = plain([path, configs])
    path, configs = from_leader(found)
    with failing_together(args):
        chosen = [jobs.of(config) for config in configs]
        folder = Folder(locate(path), [config["method"] for config in configs])
        if leads():
            lock.enter_context(locked(folder.path))
            requests, chosen = _rates.searched(folder, requests, chosen, jobs, args)
            if search := repeated.get("rate_search"):  # which chose the rate that is repeated
                chosen = [job._replace(rate_search=search) for job in chosen]
            runs = [job.as_stored(r) for job, r in zip(chosen, requests, strict=True)]
            folder.claim(runs, [job.stream for job in chosen])
            tell_of_kept_values(folder.path, requests, [job.config for job in chosen])
            tell_of_data(configs[0], streams)
    return chosen, folder


def _checked_requests(args: argparse.Namespace, jobs: Jobs) -> tuple[list[Request], Any]:
    """Also gives the results that `--repeat` names, which are otherwise empty."""
    request, repeated = _requests.repeated(args) if args.repeat else (None, {})
    requests = [request] if request else run_requests(args)
    placement = Placement(args.devices, args.spread, len(requests[0].config["seeds"]))
    number("--checkpoint-every", args.checkpoint_every)
    memory(args)
    for config, *_ in requests:
        check_before_reading(config)
    requests = [r._replace(config=jobs.of(r.config).config) for r in requests]
    for config, given, _ in requests:
        with _warnings.held(f"{config['method']}: "):
            check_effect([config], jobs.of(config).stream, refuse=given is not None)
        if args.export:
            check_export(jobs.of(config).plan.model, args.out or "runs")
        check_state(jobs.of(config).plan.outline.state, len(config["seeds"]), placement)
    if repeated:
        _check_repeatable(args.repeat, repeated, requests[0], jobs.of(requests[0].config))
    return requests, repeated


def _check_repeatable(where: str, results: dict[str, Any], request: Request, job: Job) -> None:
    stored = as_described(results, results["data_checksum"])
    if why := why_outdated(stored, job.as_stored(request), job.stream, where):
        remedy = "Leave out --repeat to train on what is here"
        revision = results.get("weights", {}).get("revision")
        if revision and revision != job.dependencies["weights"].get("revision"):
            name = str(results["config"]["weights"]).partition("@")[0]
            remedy = f"Add --set weights={name}@{revision}"
        raise InputError(f"{where} {why}. {remedy}.")
    for correction in corrections_since(results | _SAME_READING):
        warnings.warn(f"The figures will differ from those of {where}: {correction}", stacklevel=1)


def _confusions(job: Job, states: Any) -> list[jax.Array]:
    """Each seed's."""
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


def _train(folder: Folder, args: argparse.Namespace, job: Job, check: Any) -> dict[str, Any]:
    config, stream, method = job.config, job.stream, job.plan.method
    name, trained = config["method"], False
    earlier = folder.results(name) if leads() else {}
    resumes = leads() and not args.no_checkpoint and folder.checkpoint(name).exists()
    begun = about(folder.checkpoint(name)) if resumes else None  # `claim` has checked it
    inherited = first_release_doubts(config) if begun and "build" not in begun else []
    inherited += corrections_since(begun | _SAME_READING) if begun else []
    started = time.monotonic() - (earlier.get("seconds", 0) if resumes else 0)
    placement = Placement(args.devices, args.spread, len(config["seeds"]))
    source: dict[str, Any] = {"data_checksum": job.checksum, "placement": placement.describe()}
    source |= {"scored_checksum": scored_checksum(stream, config["evaluate_on"])}
    if isinstance(job.to_train_on, list):
        source |= {"classes_by_seed": plain([own.classes for own in job.to_train_on])}
    source |= job.dependencies
    source |= {"rate_search": job.rate_search} if job.rate_search else {}

    def unlearnt(result: training.Result) -> list[str]:
        can_search = has_rate(config) and not job.rate_search
        return first_task_doubts(stream, result, can_search, config)

    def keep(result: Any, error: str | None = None, cost: Any = None) -> dict[str, Any]:
        """A run that starts afresh replaces finished results only once it has finished itself."""
        results = describe(config, stream, result, time.monotonic() - started, error, cost) | source
        results["warnings"] += inherited + unlearnt(result)
        if leads() and (results["finished"] or not earlier.get("finished")):
            write_json(results, folder.results_file(name))
        return results

    ended = itertools.count(1)

    def on_stage(result: training.Result) -> None:
        nonlocal trained
        trained = True
        if next(ended) not in stages_to_save(len(stream.schedule)):
            return
        for doubt in unlearnt(result) if leads() else []:
            warnings.warn(f"{name}: {doubt}", stacklevel=1)
        with placement.failing_together():
            keep(result)

    options: dict[str, Any] = job.plan.options | {"progress": name, "on_stage": on_stage}
    options |= {
        "devices": args.devices,
        "spread": args.spread,
        "memory": memory(args),
        "log": check,
    }
    if not args.no_checkpoint:
        options["checkpoints"] = training.Checkpoints(
            folder.checkpoint(name),
            every=args.checkpoint_every,
            config=begun["config"] if begun else job.identity,
        )
    try:
        result = training.run(method, job.to_train_on, config["seeds"], **options)
    except training.DivergenceError as error:
        return keep(error.result, str(error))
    states = placement.fetch(result.state)
    state = jax.tree.map(lambda x: x[0], states)
    with placement.failing_together():
        if args.export and leads():
            export_seeds(job, states.params, folder.results_file(name).parent, replace=trained)
    if not trained and earlier.get("cost"):  # with the versions and the device that made them
        logging.getLogger("cljax").info("%s had finished. Another --out trains it again.", name)
        earlier |= _SAME_READING
        doubts = [*doubts_of(earlier), *doubts_to_store(config, stream, result.info)]
        doubts += unlearnt(result)
        return earlier | {"warnings": list(dict.fromkeys(doubts))}
    if leads() and result.curves is not None and config["trajectory"]:
        save_trajectory(result.curves, folder.results_file(name).with_name("trajectory.npz"))
    if config["confusion"]:
        source["confusion"] = plain(_confusions(job, states))
    last_batch = int(np.ravel(options["batch_size"])[-1])
    return keep(result, cost=training.cost(method, state, stream, last_batch))
