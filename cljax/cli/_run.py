"""`cljax run`."""

import argparse
import logging
import sys
import time
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm.auto import tqdm

from cljax import data, methods, recipes, training
from cljax._checks import number
from cljax._errors import InputError
from cljax.cli import _settings
from cljax.cli._folder import Folder
from cljax.cli._machine import leads, together
from cljax.recipes._build import make_dataset, rehearse, stream_key, stream_of
from cljax.report._results import describe, save_trajectory
from cljax.report._table import summary
from cljax.training._parallel.placement import Placement

_COMPARISON = ("efc", "sgd", "slda")


class _Job(NamedTuple):
    config: dict[str, Any]
    method: methods.Method
    stream: data.Stream
    checksum: str


def run_command(args: argparse.Namespace) -> int:
    with together():
        config, checksum = _settings.repeated(args) if args.repeat else (None, None)
        configs = [config] if config else _settings.configs(args, _COMPARISON)
        Placement(args.devices, args.spread, len(configs[0]["seeds"]))
        number("--checkpoint-every", args.checkpoint_every)
        jobs = _jobs(configs, args)
        if checksum not in (None, jobs[0].checksum):
            raise InputError(f"The data is not that of {args.repeat}: its checksum differs.")
        identities = [job.config | {"data_checksum": job.checksum} for job in jobs]
        folder = Folder(args.out, identities, "repeat" if args.repeat else "")
        if leads():
            folder.claim()

    runs: list[dict[str, Any]] = []
    for job in jobs:
        runs.append(_train(job, folder, args))
        if runs[-1]["error"]:
            break
    if not leads():
        return 1 if runs[-1]["error"] else 0
    if finished := [run for run in runs if run["finished"]]:
        from cljax.report._plot import save_curves, save_plot

        print(f"\n{summary(finished)}")
        by_method = {run["config"]["method"]: run for run in finished}
        save_plot(by_method, folder.plot)
        if finished[0]["curves"]:
            save_curves(by_method, folder.path / "curves.png")
        print(f"\nResults and plot: {folder.path}")
    if error := runs[-1]["error"]:
        name = runs[-1]["config"]["method"]
        kept = f"What was finished is in {folder.files[name]}."
        print(f"cljax: {name} diverged. {error} {kept}", file=sys.stderr)
    return 1 if error else 0


def _jobs(configs: list[dict[str, Any]], args: argparse.Namespace) -> list[_Job]:
    """Builds and checks every job, so that no mistake waits until another has trained."""
    for config in configs:
        recipes.make_method(config, 2)  # before the data, which may take a download
    streams: dict[str, tuple[data.Stream, str]] = {}
    jobs = []
    for config in configs:
        if (name := stream_key(config)) not in streams:
            dataset = make_dataset(config, args.data_dir)
            streams[name] = stream_of(config, dataset), dataset.checksum()
        stream, checksum = streams[name]
        rehearse(config, stream)
        jobs.append(_Job(config, recipes.make_method(config, stream.num_classes), stream, checksum))
    return jobs


def _train(job: _Job, folder: Folder, args: argparse.Namespace) -> dict[str, Any]:
    config, method, stream, checksum = job
    name, trained = config["method"], False
    earlier = {} if args.no_checkpoint else folder.earlier.get(name, {})
    resumed = earlier.get("seconds", 0) if folder.checkpoint(name).exists() else 0
    started = time.monotonic() - resumed
    placement = Placement(args.devices, args.spread, len(config["seeds"]))

    def keep(result: Any, error: str | None = None, cost: Any = None) -> dict[str, Any]:
        results = describe(config, stream, result, time.monotonic() - started, error, cost)
        results |= {"data_checksum": checksum, "placement": placement.describe()}
        if leads():
            folder.save(results)
        return results

    def on_stage(result: training.Result) -> None:
        nonlocal trained
        trained = True
        keep(result)

    def show(message: Any, *args: Any, **kwargs: Any) -> None:
        tqdm.write(f"cljax: warning: {message}", file=sys.stderr)

    options = recipes.training_options(config, stream)
    options.update(progress=name, on_stage=on_stage, devices=args.devices, spread=args.spread)
    if not args.no_checkpoint:
        options["checkpoints"] = training.Checkpoints(
            folder.checkpoint(name), every=args.checkpoint_every, config=folder.identities[name]
        )
    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            result = training.run(method, stream, config["seeds"], **options)
        except training.DivergenceError as error:
            return keep(error.result, str(error))
    state = jax.tree.map(lambda x: x[0], placement.fetch(result.state))
    if not trained and earlier.get("cost"):  # with the versions and the device that made them
        logging.getLogger("cljax").info("%s had finished. Another --out trains it again.", name)
        return earlier
    if leads() and result.curves is not None and config["trajectory"]:
        save_trajectory(result.curves, folder.files[name].with_name("trajectory.npz"))
    last_batch = int(np.ravel(options["batch_size"])[-1])
    return keep(result, cost=training.cost(method, state, stream, last_batch))
