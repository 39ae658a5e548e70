"""`cljax sweep`."""

import argparse
import contextlib
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from cljax import training
from cljax._errors import InputError
from cljax._files import plain
from cljax._locks import locked
from cljax.cli import _requests, _warnings
from cljax.cli._config_file import NAMES
from cljax.cli._earlier import tell_of_kept_values
from cljax.cli._found import tell_of_data
from cljax.cli._machine import failing_together, from_leader, leads, memory
from cljax.cli._requests import Request
from cljax.cli._sweep_file import SweepFile
from cljax.recipes._config import override
from cljax.recipes._fitted import fitted
from cljax.recipes._objective import parse
from cljax.recipes._rate_search import lacks_a_tuned_rate
from cljax.recipes._setting import spell
from cljax.recipes._stream import Streams
from cljax.recipes._sweep import Sweep, checked_points
from cljax.recipes._validation import check_effect
from cljax.report._ranking import ranking
from cljax.report._results import describe_trial

_ON_VALIDATION = {"evaluate_on": "validation"}


def sweep_command(args: argparse.Namespace) -> int:
    with contextlib.ExitStack() as lock:
        return _sweep(args, lock)


def _sweep(args: argparse.Namespace, lock: contextlib.ExitStack) -> int:
    streams, file, work = Streams(args.data_dir), None, None
    with _warnings.held():
        with failing_together(args):
            request, points = _checked_request(args)
            if leads():
                file = SweepFile(request, points, args.objective, streams, args.out)
                work = plain([file.config, file.pending()])
        config, pending = from_leader(work)
        with failing_together(args):
            sweep = Sweep(config, pending, args.objective, streams) if pending else None
            if sweep and file:
                lock.enter_context(locked(file.path.parent, "sweep"))
                file.check_unchanged()

    def keep(trial: training.Trial) -> None:
        if file:
            own = override(config, trial.settings)
            file.add(describe_trial(own, streams.stream(own), trial))

    if file:
        tell_of_kept_values(file.path, [request], [config])
        tell_of_data(fitted(override(config, points[0]), streams), streams)
    if sweep:
        sweep.run(keep, memory=memory(args), devices=args.devices, progress=config["method"])
    if not file:
        return 0
    print(f"\n{ranking(config, parse(args.objective), file.trials)}\n\nResults: {file.path}")
    if file.trials[0]["score"] is None:
        print("cljax: Every setting diverged or has no value of the objective.", file=sys.stderr)
        return 1
    print(f"To test the best: {_run_command(args, request, config, file.trials[0]['settings'])}")
    return 0


def _checked_request(args: argparse.Namespace) -> tuple[Request, list[dict[str, Any]]]:
    if _requests.flag_settings(args).get("evaluate_on", "validation") != "validation":
        raise InputError("A sweep ranks on validation data. Test its winner with cljax run.")
    if not args.grid:
        raise InputError("A sweep needs a grid, such as --grid learning_rate=1e-4,1e-3.")
    memory(args)
    parse(args.objective)
    grid = _requests.grid(args)
    (config, given, _), *others = _requests.requests(args, ("sgd",), tuple(grid))
    if others:
        raise InputError("A sweep is of one method. Name it with --method.")
    request = Request(override(config, _ON_VALIDATION), (given or {}) | _ON_VALIDATION)
    points = checked_points(request.config, grid)
    if twice := points[0].keys() & (given or {}).keys():
        raise InputError(f"{min(twice)} is given twice. List all its values in one --grid.")
    check_effect([override(request.config, point) for point in points], refuse=True)
    return request, points


def _run_command(
    args: argparse.Namespace, request: Request, config: Mapping[str, Any], best: Mapping[str, Any]
) -> str:
    """It names any stored value that is not today's default."""
    words = ["cljax", "run"]
    for plugin in args.plugins:
        words += ["--plugin", plugin]
    for flag in NAMES:
        words += [f"--{flag}", config[flag]] if config[flag] else []
    words += ["--data-dir", str(args.data_dir)] if args.data_dir else []
    kept = {name: value for name, value in config.items() if value != plain(request.config[name])}
    if lacks_a_tuned_rate(config):  # or the run would search for another
        kept["learning_rate"] = config["learning_rate"]
    for name, value in {**kept, **(request.given or {}), **best}.items():
        if name not in ("seeds", "evaluate_on", "validation"):
            words += ["--set", f"{name}={spell(value)}"]
    return shlex.join(words)
