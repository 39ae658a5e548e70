"""`cljax sweep`."""

import argparse
import itertools
import math
import shlex
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from etils import epath
from jax.experimental import multihost_utils

from cljax import recipes, training
from cljax._checks import number
from cljax._errors import InputError
from cljax._files import locate, plain, read_json, write_json
from cljax.cli import _settings
from cljax.cli._folder import check_writable, default_folder
from cljax.cli._machine import leads, together
from cljax.recipes._build import make_dataset
from cljax.recipes._config import override
from cljax.recipes._objective import parse
from cljax.report._results import FORMAT, describe_trial, provenance
from cljax.report._table import ranking
from cljax.training._sweep import grid_points, rank


def sweep_command(args: argparse.Namespace) -> int:
    if _settings.given_settings(args).get("evaluate_on", "validation") != "validation":
        raise InputError("A sweep ranks on validation data. Test its winner with cljax run.")
    if not args.grid:
        raise InputError("A sweep needs a grid, such as --grid learning_rate=1e-4,1e-3.")
    if args.memory is not None:
        number("--memory", args.memory, positive=True)
    config, *others = _settings.configs(args, ("sgd",))
    if others:
        raise InputError("A sweep is of one method. Name it with --method.")
    config, grid = override(config, {"evaluate_on": "validation"}), _settings.grid(args)
    identity = plain({"config": config, "swept": sorted(grid), "objective": parse(args.objective)})
    if config["data"] is not None:  # a file of one's own may change
        identity["data_checksum"] = make_dataset(config, args.data_dir).checksum()
    folder = default_folder([config], "sweep", identity) if args.out is None else locate(args.out)
    file = folder / "sweep.json"

    with together():
        trials = _finished_trials(file, identity) if leads() else []
        done, points = [trial["settings"] for trial in trials], grid_points(grid)
        due = np.array([plain(point) not in done for point in points])
        if leads() and due.any():
            check_writable(file.parent)
    pending = list(itertools.compress(points, multihost_utils.broadcast_one_to_all(due)))

    def keep(trial: training.Trial) -> None:
        trials.append(describe_trial(config, trial))
        trials.sort(key=lambda trial: rank(trial["score"]))
        file.parent.mkdir(parents=True, exist_ok=True)
        write_json({"format": FORMAT, **identity, "trials": trials, **provenance()}, file)

    if pending:
        memory = None if args.memory is None else math.ceil(args.memory * 2**30)
        options: dict[str, Any] = {"data_dir": args.data_dir, "memory": memory}
        options |= {"devices": args.devices, "on_trial": keep if leads() else None}
        recipes.sweep(config, pending, args.objective, progress=config["method"], **options)

    if not leads():
        return 0
    print(f"\n{ranking(config, identity['objective'], trials, _settings.spell)}\n\nResults: {file}")
    if trials[0]["score"] is None:
        print("cljax: Every setting diverged or has no value of the objective.", file=sys.stderr)
        return 1
    print(f"To test the best: {_run_command(args, config, trials[0]['settings'])}")
    return 0


def _finished_trials(file: epath.Path, identity: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Refuses a file that is another sweep's. The grid's values may have changed."""
    if not file.exists():
        return []
    old = read_json(file, "config", FORMAT)
    if changed := [name for name in identity if old.get(name) != identity[name]]:
        what = {"swept": "grid over other settings"}.get(changed[0], changed[0])
        raise InputError(f"{file} holds a sweep with another {what}. Choose another --out.")
    return old["trials"]


def _run_command(args: argparse.Namespace, config: Mapping[str, Any], best: Any) -> str:
    words = ["cljax", "run"]
    for flag in _settings.FLAGS:
        words += [f"--{flag}", config[flag]] if config[flag] else []
    words += ["--data-dir", str(args.data_dir)] if args.data_dir else []
    for name, value in (_settings.given_settings(args) | best).items():
        if name not in ("seeds", "evaluate_on", "validation"):
            words += ["--set", f"{name}={_settings.spell(value)}"]
    return shlex.join(words)
