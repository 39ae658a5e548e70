"""`cljax run`."""

import argparse
import contextlib
import sys
from typing import Any

from cljax._errors import InputError
from cljax._jobs.comparison import Comparison
from cljax._store.run_folder import RunFolder
from cljax.cli import _machine, _requests, _warnings
from cljax.cli._default_methods import run_requests
from cljax.cli._plan import plan_command
from cljax.report._table import summary


def run_command(args: argparse.Namespace) -> int:
    if args.plan:
        return plan_command(args)
    with contextlib.ExitStack() as locks:
        with _warnings.held():
            with _machine.failing_together(args):
                comparison = _comparison(args)
            folder = comparison.prepare(locks)
            if _machine.is_leader() and (found := comparison.describe_data()):
                print(found, flush=True)
        runs = comparison.train()
        if _machine.is_leader():
            _conclude(runs, folder)
        return 1 if runs[-1]["error"] else 0


def _comparison(args: argparse.Namespace) -> Comparison:
    if args.tune_rate and args.repeat:
        raise InputError("--repeat takes the rate from the file, so leave out --tune-rate.")
    if args.tune_rate and args.distributed is not None:
        raise InputError(
            "--tune-rate runs on one host. Search there first, and give the rate that it prints "
            "with --set learning_rate."
        )
    place = _machine.workplace(args)
    if not args.repeat:
        return Comparison(run_requests(args), place, tune_rate=args.tune_rate, export=args.export)
    request, results = _requests.repeated(args)
    return Comparison([request], place, export=args.export, repeated=(args.repeat, results))


def _conclude(runs: list[dict[str, Any]], folder: RunFolder) -> None:
    if finished := [run for run in runs if run["finished"]]:
        from cljax.report._plot import save_figures

        print(f"\n{summary(finished)}")
        by_method = {run["config"]["method"]: run for run in finished}
        save_figures(by_method, folder.path, skip="matrix")
        print(f"\nResults and plot: {folder.path}")
    if error := runs[-1]["error"]:
        kept = f"What was finished is in {folder.runs[len(runs) - 1].results_file}."
        print(f"cljax: {runs[-1]['config']['method']} diverged. {error} {kept}", file=sys.stderr)
