"""A search beside a grid of 64 points, each in a fresh process."""

import contextlib
import functools
import json
import sys
import time
from typing import Any

import numpy as np

from experiments.common.records import Output, print_table
from experiments.speed.sides import timed

RANGES = {"learning_rate": (1e-5, 1e-2), "strength": (1.0, 1e7)}
SIDE, WITHIN = 8, 0.005


def main(out: Output, *, data_dir: str | None = None, repeats: int = 3) -> None:
    """Tunes EWC on Domain-IL Split-MNIST. Each repeat trains with another seed."""
    records = out.records("search")

    def side(*arguments: Any) -> dict[str, Any]:
        given = json.dumps([time.time(), data_dir, *arguments])
        return json.loads(timed(sys.executable, "-m", __name__, given)[1])

    def turn(seed: int) -> dict[str, Any]:
        grid = side(seed, None)
        return {"grid": grid, "search": side(seed, max(grid["scores"]) - WITHIN)}

    turns = [records.cell(f"seed {i}", functools.partial(turn, i)) for i in range(repeats)]
    titles = ["seed", "the grid's best", "its time, s", "trials to within 0.5", "their time, s"]
    titles += ["times as fast", "the best of 20 trials", "their time, s"]
    print_table(titles, [[str(seed), *_cells(**turn)] for seed, turn in enumerate(turns)])


def _cells(grid: dict[str, Any], search: dict[str, Any]) -> list[str]:
    best, whole, seconds = max(grid["scores"]), grid["seconds"][-1], search["seconds"]
    near = np.flatnonzero(np.array(search["scores"]) >= best - WITHIN)
    reached = [f"over {len(seconds)}", "", ""]
    if len(near):
        reached = [str(near[0] + 1), f"{seconds[near[0]]:.1f}", f"{whole / seconds[near[0]]:.1f}"]
    usual = f"{100 * max(search['scores'][:20]):.1f}", f"{seconds[19]:.1f}"
    return [f"{100 * best:.1f}", f"{whole:.1f}", *reached, *usual]


def tuned(start: float, data_dir: str | None, seed: int, target: float | None) -> dict[str, Any]:
    """Gives each trial's score and time. With a `target` it searches, until it has met that."""
    from cljax import recipes

    config = recipes.configure("ewc", "split-mnist", "domain", seeds=[seed], epochs=2)
    found: dict[str, list[float]] = {"scores": [], "seconds": []}

    def note(trial: Any) -> None:
        found["scores"].append(np.nan_to_num(trial.score))
        found["seconds"].append(time.time() - start)
        if target and max(found["scores"]) >= target and len(found["scores"]) >= 20:
            raise StopIteration

    options: dict[str, Any] = {"data_dir": data_dir, "progress": False, "on_trial": note}
    with contextlib.suppress(StopIteration):
        if target:
            recipes.search(config, RANGES, SIDE**2, **options)
        else:
            recipes.sweep(
                config, {k: [*np.geomspace(*x, SIDE)] for k, x in RANGES.items()}, **options
            )
    return found


if __name__ == "__main__":
    print(json.dumps(tuned(*json.loads(sys.argv[1]))))
