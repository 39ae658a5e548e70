"""Times online replay beside Avalanche's, and a stream of 1,000 tasks beside one of 100."""

import functools
import json
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from cljax import data
from experiments.common.records import Output, print_table
from experiments.speed.cases import ARRAYS, Case
from experiments.speed.sides import timed

REPLAY = Case("er", (512,), 10, 1, (0.1,))
TASKS = 100, 1000


def main(
    out: Output,
    *,
    peers: str,
    data_dir: str | None = None,
    rows: Collection[str] = ("replay", "tasks"),
    repeats: int = 3,
) -> None:
    """Sides take turns, each in a fresh process. It needs what `benchmark` needs."""
    records, mnist = out.records("streams"), data.load("mnist", data_dir)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "mnist.npz"), **{k: getattr(mnist, k) for k in ARRAYS})

        def side(python: str, module: str, case: Case) -> dict[str, Any]:
            whole, said = timed(python, "-m", f"experiments.speed.{module}", json.dumps(case), file)
            found = json.loads(said)
            return found | {
                "whole": whole,
                "ms_a_step": 1e3 * found["steady"] / found["steady_steps"],
            }

        ours = functools.partial(side, sys.executable, "streams_cljax")
        pairs = {
            "replay": lambda: [ours(REPLAY), side(peers, "streams_avalanche", REPLAY)],
            "tasks": lambda: [ours(_permuted(tasks)) for tasks in TASKS],
        }
        for name in rows:
            found = [records.cell(f"{name} {i}", pairs[name]) for i in range(repeats)]
            _print(
                found,
                ["cljax", "Avalanche"] if name == "replay" else [f"{n:,} tasks" for n in TASKS],
            )


def _permuted(tasks: int) -> Case:
    return Case("sgd", (100, 100), 16, 1, (0.01,), per_class=(200, 20), tasks=tasks)


def _print(repeats: list[Any], sides: list[str]) -> None:
    digits = {"steady": 2, "ms_a_step": 2, "whole": 1, "peak_mib": 0, "accuracy": 3}
    table = [
        [side, *(f"{np.median([turn[i][k] for turn in repeats]):.{n}f}" for k, n in digits.items())]
        for i, side in enumerate(sides)
    ]
    print_table(["", "steady, s", "ms a step", "whole, s", "peak, MiB", "accuracy"], table)
    ratios = sorted(second["steady"] / first["steady"] for first, second in repeats)
    print(f"\nRatios of the steady times: {', '.join(f'{x:.1f}' for x in ratios)}\n")
