"""Five processes of `cljax learn`, each with two new digits, beside one run that knew all ten."""

import functools
import io
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from cljax import data
from experiments.common.records import Output, mean_and_deviation, print_table

ROWS = ("ncm", "slda", "fecam", "ranpac", "er", "derpp", "ewc")
_CLOSED_FORM = ROWS[:4]


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    rows: Collection[str] = ROWS,
    per_class: int = 300,
    seeds: int = 10,
) -> None:
    """Both learn Class-IL MNIST from files, with every default. No example is held out."""
    records = out.records("updates")
    records.require("size", {"per_class": per_class, "seeds": seeds})
    table = []
    for method in rows:
        count = 1 if method in _CLOSED_FORM else seeds
        cell = records.cell(method, functools.partial(_both, method, data_dir, per_class, count))
        run, updates, same = (100 * np.array(cell[name]) for name in ("run", "updates", "same"))
        figures = run, updates, updates - run, same
        table.append([f"`{method}`", *(mean_and_deviation(x, 2) for x in figures)])
    print_table(["method", "one run", "five updates", "difference", "same predictions"], table)


def _both(method: str, data_dir: str | None, per_class: int, seeds: int) -> dict[str, Any]:
    mnist, found = data.load("mnist", data_dir), dict[str, list[float]]()
    rows = np.sort(np.r_[*(np.flatnonzero(mnist.y_train == y)[:per_class] for y in range(10))])
    x, y = mnist.x_train[rows], mnist.y_train[rows]
    with tempfile.TemporaryDirectory() as folder:

        def cljax(words: str) -> str:
            command = [sys.executable, "-m", "cljax", *words.split()]
            options: Any = {"cwd": folder, "text": True, "stderr": subprocess.DEVNULL}
            return subprocess.check_output(command, **options)

        def predicted(model: str) -> np.ndarray:
            return np.loadtxt(io.StringIO(cljax(f"predict {model} --data test.npy")), skiprows=1)

        tested = {"x_test": mnist.x_test, "y_test": mnist.y_test}
        np.savez(Path(folder, "all.npz"), x_train=x, y_train=y, **tested)
        np.save(Path(folder, "test.npy"), mnist.x_test)
        for task in range(5):
            np.savez(Path(folder, f"{task}.npz"), x=x[y // 2 == task], y=y[y // 2 == task])
        cljax(f"run --data all.npz --method {method} --seeds {seeds} --out run")
        for seed in range(seeds):
            cljax(f"learn run{seed} --from-run run --seed {seed} --no-holdout")
            for task in range(5):
                cljax(
                    f"learn m{seed} --data {task}.npz --method {method} --seed {seed} --no-holdout"
                )
            run, updates = predicted(f"run{seed}"), predicted(f"m{seed}")
            pairs = {"run": (run, mnist.y_test), "updates": (updates, mnist.y_test)}
            for name, (one, other) in (pairs | {"same": (run, updates)}).items():
                found.setdefault(name, []).append(float(np.mean(one == other)))
    return found
