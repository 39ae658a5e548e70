"""`cljax run`."""

import argparse
import sys
import time
import warnings
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from cljax import data, methods, recipes, training
from cljax.cli import _settings
from cljax.cli._folder import Folder
from cljax.cli._machine import leads, together
from cljax.recipes._build import rehearse, stream_key
from cljax.report._results import describe, save_trajectory
from cljax.report._table import summary
from cljax.training._placement import Placement

_COMPARISON = ("efc", "sgd", "slda")


def run_command(args: argparse.Namespace) -> int:
    with together():
        configs = _settings.configs(args, _COMPARISON)
        Placement(args.devices, args.spread, len(configs[0]["seeds"]))
        folder = Folder(args.out, configs) if leads() else None
        jobs = _jobs(configs, args)
        if folder:
            folder.create()

    runs: list[dict[str, Any]] = []
    for config, method, stream in jobs:
        runs.append(_train(config, method, stream, folder, args))
        if runs[-1]["error"]:
            break
    if folder is None:
        return 1 if runs[-1]["error"] else 0
    if finished := [run for run in runs if run["finished"]]:
        from cljax.report._plot import save_curves, save_plot

        print(f"\n{summary(finished)}")
        save_plot(finished, folder.plot)
        if finished[0]["curves"]:
            save_curves(finished, folder.path / "curves.png")
        print(f"\nResults and plot: {folder.path}")
    if error := runs[-1]["error"]:
        name = runs[-1]["config"]["method"]
        kept = f"What was finished is in {folder.files[name]}."
        print(f"cljax: {name} diverged. {error} {kept}", file=sys.stderr)
    return 1 if error else 0


def _jobs(
    configs: list[dict[str, Any]], args: argparse.Namespace
) -> list[tuple[dict[str, Any], methods.Method, data.Stream]]:
    """Builds and checks every job, so that no mistake waits until another has trained."""
    for config in configs:
        recipes.make_method(config, 2)  # before the data, which may take a download
    streams: dict[str, data.Stream] = {}
    jobs = []
    for config in configs:
        if (name := stream_key(config)) not in streams:
            streams[name] = recipes.make_stream(config, args.data_dir)
        stream = streams[name]
        rehearse(config, stream)
        jobs.append((config, recipes.make_method(config, stream.num_classes), stream))
    return jobs


def _train(
    config: dict[str, Any],
    method: methods.Method,
    stream: data.Stream,
    folder: Folder | None,
    args: argparse.Namespace,
) -> dict[str, Any]:
    """Only the process that leads has a `folder`."""
    started = time.monotonic()
    placement = Placement(args.devices, args.spread, len(config["seeds"]))

    def keep(result: Any, error: str | None = None, cost: Any = None) -> dict[str, Any]:
        results = describe(config, stream, result, time.monotonic() - started, error, cost)
        results["placement"] = placement.describe()
        if folder:
            folder.save(results)
        return results

    def show(message: Any, *args: Any, **kwargs: Any) -> None:
        tqdm.write(f"cljax: warning: {message}", file=sys.stderr)

    options = recipes.training_options(config, stream)
    options.update(progress=config["method"], on_stage=keep)
    options.update(devices=args.devices, spread=args.spread)
    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            result = training.run(method, stream, config["seeds"], **options)
        except training.DivergenceError as error:
            return keep(error.result, str(error))
    if folder and result.curves is not None and config["trajectory"]:
        save_trajectory(result.curves, folder.files[config["method"]].with_name("trajectory.npz"))
    state = jax.tree.map(lambda x: x[0], placement.fetch(result.state))
    last_batch = int(np.ravel(options["batch_size"])[-1])
    return keep(result, cost=training.cost(method, state, stream, last_batch))
