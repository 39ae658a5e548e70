"""`cljax sweep`."""

import argparse
import contextlib
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from cljax import checks
from cljax._errors import InputError
from cljax._files import plain
from cljax._jobs.search import StoredSearch
from cljax._jobs.sweep import StoredSweep
from cljax._store.identity import Request
from cljax.cli import _machine, _requests, _warnings
from cljax.cli._config_file import NAMES
from cljax.recipes._config import override
from cljax.recipes._objective import parse
from cljax.recipes._rate_search import lacks_a_tuned_rate
from cljax.recipes._search import Space
from cljax.recipes._setting import spell
from cljax.recipes._sweep import checked_points
from cljax.report._ranking import ranking
from cljax.training._search import TRIALS

_ON_VALIDATION = {"evaluate_on": "validation"}


def sweep_command(args: argparse.Namespace) -> int:
    with contextlib.ExitStack() as locks:
        with _warnings.held():
            with _machine.failing_together(args):
                place, (request, space, points) = _machine.workplace(args), _checked_request(args)
            sweep = StoredSweep(request, points, args.objective, place)
            if space.ranges:
                sweep = StoredSearch(request, space, args.trials or TRIALS, args.objective, place)
            sweep.prepare(locks)
        if sweep.file and (found := sweep.describe_data()):
            print(found, flush=True)
        sweep.train()
    if not sweep.file:
        return 0
    config, trials = sweep.config, sweep.file.trials
    if isinstance(sweep, StoredSearch) and (left := len(sweep.study.trials) - sweep.study.finished):
        print(f"Other workers have the last {left} trials. Results: {sweep.file.path}")
        return 0
    table = ranking(config, parse(args.objective), trials, space.ranges)
    print(f"\n{table}\n\nResults: {sweep.file.path}")
    if trials[0]["score"] is None:
        print("cljax: Every setting diverged or has no value of the objective.", file=sys.stderr)
        return 1
    print(f"To test the best: {_run_command(args, request, config, trials[0]['settings'])}")
    return 0


def _checked_request(args: argparse.Namespace) -> tuple[Request, Space, list[dict[str, Any]]]:
    if _requests.flag_settings(args).get("evaluate_on", "validation") != "validation":
        raise InputError("A sweep ranks on validation data. Test its winner with cljax run.")
    if not args.grid and not args.search:
        raise InputError(
            "A sweep needs a grid, such as --grid learning_rate=1e-4,1e-3, or a range, such as "
            "--search learning_rate=1e-5:1e-2."
        )
    if args.trials is not None and not args.search:
        raise InputError("--trials goes with --search. A grid trains all its points.")
    checks.count("--trials", args.trials, optional=True)
    parse(args.objective)
    grid, ranges = _requests.grid(args), _requests.ranges(args)
    (config, given, _), *others = _requests.requests(args, ("sgd",), (*grid, *ranges))
    if others:
        raise InputError("A sweep is of one method. Name it with --method.")
    request = Request(override(config, _ON_VALIDATION), (given or {}) | _ON_VALIDATION)
    space = Space.of(request.config, ranges, grid)
    points = checked_points(request.config, space.corners if ranges else grid)
    if twice := points[0].keys() & (given or {}).keys():
        raise InputError(f"{min(twice)} is given twice. List all its values in one --grid.")
    return request, space, points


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
