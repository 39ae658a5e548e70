"""Electricity, row by row, beside River's usual learners."""

import functools
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from cljax import data, recipes, training
from cljax.data._stream import unstack_tasks
from experiments.common.records import Output, mean_and_deviation, print_table
from experiments.speed.sides import timed

_RATES = [{"optimizer": "adam", "learning_rate": x} for x in (3e-4, 1e-3, 3e-3)]
_RATES += [{"optimizer": "sgd", "learning_rate": x} for x in (0.003, 0.01, 0.03, 0.1, 0.3)]
# Each learner's first point is its default.
OURS: dict[str, tuple[str, list[dict[str, Any]]]] = {
    "`sgd`": ("sgd", [{}, *_RATES[:1], *_RATES[2:]]),
    "`er`": ("er", [{}, *_RATES[:1], *_RATES[2:]]),
    "`slda`": ("slda", [{}, *({"shrinkage": x} for x in (0.001, 0.01, 0.3, 0.9))]),
}
_TREES = [{"grace_period": n, "delta": d} for n in (200, 50, 20) for d in (1e-7, 1e-2)]
RIVERS: dict[str, list[dict[str, Any]]] = {
    "logistic regression": [{"rate": x} for x in (0.01, 0.003, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)],
    "naive Bayes": [{}],
    "Hoeffding tree": _TREES,
    "Hoeffding adaptive tree": _TREES,
    "adaptive random forest": [
        {"grace_period": n, "lambda_value": k} for n in (50, 20) for k in (6, 10)
    ],
}


def main(out: Output, *, peers: str, table: str, seeds: int = 3) -> None:
    """Each row is predicted and then learnt. `peers` needs River.

    Every learner meets the rows that `cljax run --set time=rows` trains on. Its settings are chosen
    by the online accuracy in the first of the five windows, and the other four are reported.
    """
    records, lines = out.records("electricity"), []
    with tempfile.TemporaryDirectory() as folder:
        ours = {k: (functools.partial(_ours, m, table), grid) for k, (m, grid) in OURS.items()}
        river = functools.partial(_river, peers, table, Path(folder, "rows.npz"))
        rivers = {f"River: {k}": (functools.partial(river, k), grid) for k, grid in RIVERS.items()}
        for name, (run, grid) in (ours | rivers).items():

            def cell(run: Any = run, grid: Any = grid) -> dict[str, Any]:
                first = [run(point, 1, [100])[0][0] for point in grid]
                best = grid[int(np.argmax(first))]
                default = run(grid[0], 5, range(seeds))
                tuned = default if best == grid[0] else run(best, 5, range(seeds))
                return {"search": first, "settings": best, "default": default, "tuned": tuned}

            found = records.cell(name, cell)
            later = (100 * np.array(found[k])[:, 1:].mean(1) for k in ("default", "tuned"))
            chosen = ", ".join(f"{k}={x}" for k, x in found["settings"].items()) or "the default"
            lines.append([name, *(mean_and_deviation(x, 1) for x in later), chosen])
    repeated = 100 * np.mean(records.cell("last label", lambda: _last_label(table))[1:])
    lines.append(["repeating the last label", f"{repeated:.1f}"])
    print_table(["learner", "default", "tuned", "settings"], lines)


def _stream(table: str) -> data.Stream:
    return recipes.make_stream(recipes.configure("sgd", "windows", data=table))


def _ours(method: str, table: str, point: dict[str, Any], windows: int, seeds: Any) -> Any:
    """[seed, window]: the online accuracy."""
    config = recipes.configure(method, "windows", data=table, **point)
    stream = _stream(table).reschedule(list(range(windows)))
    options: Any = recipes.training_options(config, stream) | {"progress": False}
    try:
        result = training.run(recipes.make_method(config, 2), stream, list(seeds), **options)
    except training.DivergenceError:
        return [[0.0] * windows] * len(seeds)
    return np.asarray(result.info["online_accuracy"]).tolist()


def _windows(table: str) -> list[np.ndarray]:
    return [rows for *_, rows in unstack_tasks(_stream(table).train)]


def _river(
    peers: str, table: str, file: Path, name: str, point: dict[str, Any], windows: int, seeds: Any
) -> Any:
    if not file.exists():
        cells = np.loadtxt(table, delimiter=",", skiprows=1)
        np.savez(file, *(cells[rows] for rows in _windows(table)))
    side = "-m", "experiments.keep_learning.river_side", file
    return [
        json.loads(timed(peers, *side, json.dumps([name, point, windows, s]))[1]) for s in seeds
    ]


def _last_label(table: str) -> list[float]:
    y = np.loadtxt(table, delimiter=",", skiprows=1)[:, -1]
    return [float(np.mean(y[rows] == y[rows - 1])) for rows in _windows(table)]
