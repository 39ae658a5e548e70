"""`cljax run`."""

import argparse
import ast
import logging
import sys
import time
import warnings
from typing import Any

import jax
from tqdm.auto import tqdm

from cljax import _checks, data, methods, recipes, training
from cljax._checks import InputError
from cljax.cli._folder import Folder
from cljax.recipes._presets import PRESETS
from cljax.report._results import describe
from cljax.report._table import summary
from cljax.training._stage import Stages

_COMPARISON = ("efc", "sgd", "slda")
_FLAGS = ("method", "benchmark", "scenario", "preset")


def run_command(args: argparse.Namespace) -> int:
    log = logging.getLogger("cljax")  # downloads announce themselves here
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)

    configs = _configs(args)
    folder = Folder(args.out, configs)
    jobs = _jobs(configs, args)
    folder.create()

    runs: list[dict[str, Any]] = []
    for config, method, stream in jobs:
        runs.append(_train(config, method, stream, folder))
        if runs[-1]["error"]:
            break
    if finished := [run for run in runs if run["finished"]]:
        from cljax.report._plot import save_plot

        print(f"\n{summary(finished)}")
        save_plot(finished, folder.plot)
        print(f"\nResults and plot: {folder.path}")
    if error := runs[-1]["error"]:
        name = runs[-1]["config"]["method"]
        kept = f"What was finished is in {folder.files[name]}."
        print(f"cljax: {name} diverged. {error} {kept}", file=sys.stderr)
    return 1 if error else 0


def _configs(args: argparse.Namespace) -> list[dict[str, Any]]:
    settings = dict(map(_setting, args.set))
    for flag in ("epochs", "tasks", "seeds"):
        value = getattr(args, flag)
        if value is not None and settings.setdefault(flag, value) != value:
            raise InputError(f"--{flag} {value} and --set {flag}={settings[flag]} disagree.")

    benchmark, names = args.benchmark or "split-digits", list(_COMPARISON)
    if args.preset is not None:
        _checks.choice("preset", args.preset, PRESETS)
        (first, _), cells = next(iter(PRESETS[args.preset].cells.items()))
        benchmark, names = args.benchmark or first, list(cells)
    if args.method:
        names = list(dict.fromkeys(n.strip() for given in args.method for n in given.split(",")))
    for name in names:
        _checks.choice("method", name, methods.registry())

    # A method's own setting goes to the methods that have it. One that none has is refused.
    own = {name: methods.registry()[name].settings for name in names}
    claimed = set().union(*own.values())
    return [
        recipes.configure(
            name,
            benchmark,
            args.scenario,
            preset=args.preset,
            **{k: v for k, v in settings.items() if k in own[name] or k not in claimed},
        )
        for name in names
    ]


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals and value):
        raise InputError(f"--set takes NAME=VALUE, got {text!r}.")
    name = name.replace("-", "_")
    if name in _FLAGS:
        raise InputError(f"Use --{name} {value}, not --set.")
    words = {"true": True, "false": False, "none": None, "null": None}
    try:
        parsed = ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, words.get(value.lower(), value)
    return name, parsed if isinstance(parsed, int | float | str | list | tuple | None) else value


def _jobs(
    configs: list[dict[str, Any]], args: argparse.Namespace
) -> list[tuple[dict[str, Any], methods.Method, data.Stream]]:
    """Builds and checks every job, so that no mistake waits until another has trained."""
    for config in configs:
        recipes.make_method(config, 2)  # before the data, which may take a download
    streams: dict[str, data.Stream] = {}
    jobs = []
    for config in configs:
        # The methods of one command share all of a stream's settings but this one.
        schedule = str(config["schedule"])
        if schedule not in streams:
            streams[schedule] = recipes.make_stream(config, args.data_dir)
        stream = streams[schedule]
        method = recipes.make_method(config, stream.num_classes)
        stages = Stages(method, stream, **recipes.training_options(config))
        jax.eval_shape(stages.init, jax.random.key(0), stream)
        jobs.append((config, method, stream))
    return jobs


def _train(
    config: dict[str, Any], method: methods.Method, stream: data.Stream, folder: Folder
) -> dict[str, Any]:
    started = time.monotonic()

    def keep(result: Any, error: str | None = None) -> dict[str, Any]:
        results = describe(config, stream, result, time.monotonic() - started, error)
        folder.save(results)
        return results

    def show(message: Any, *args: Any, **kwargs: Any) -> None:
        tqdm.write(f"cljax: warning: {message}", file=sys.stderr)

    options = recipes.training_options(config)
    options.update(progress=config["method"], on_stage=keep)
    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            return keep(training.run(method, stream, config["seeds"], **options))
        except training.DivergenceError as error:
            return keep(error.result, str(error))
