"""Permuted MNIST: working memory against retraining on the same cache, EWC, SI and plain Adam.

    python experiments/working_memory.py [ROW...] --data-dir DIR

Each row is tuned on validation data, and then run on test data. It resumes.
"""

import argparse
import functools
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from records import FIGURES, RESULTS, Records, spread
from search import climb, runner

from cljax import recipes

RATE = {"learning_rate": 1e-3}
# The method, its fixed settings, and where the search starts.
ROWS: dict[str, tuple[str, dict[str, Any], dict[str, float]]] = {
    "memory": ("function-memory", {}, {"strength": 1.3} | RATE),
    "retrain": ("retrain", {}, {"strength": 1.0} | RATE),
    "memory-jvp": ("function-memory", {"measure": "jvp"}, {"strength": 1.3} | RATE),
    "ewc": ("ewc", {}, {"strength": 500.0} | RATE),
    "si": ("si", {}, {"strength": 1.0} | RATE),
    "adam": ("sgd", {}, RATE),
}


def row(name: str, args: argparse.Namespace) -> Records:
    method, fixed, start = ROWS[name]
    records = Records(args.out / f"{name}.json")
    sizes = {"tasks": 8, "width": 400, **fixed}
    sizes |= {"replay_size": args.replay_size} if method in ("function-memory", "retrain") else {}
    records.require("sizes", sizes | {"epochs": args.epochs, "search_epochs": args.search_epochs})

    @functools.cache
    def run(on: str, epochs: int) -> Any:
        config = recipes.configure(method, "permuted-mnist", evaluate_on=on, epochs=epochs, **sizes)
        return runner(config, args.data_dir)

    def score(settings: dict[str, float]) -> float:
        return run("validation", args.search_epochs)(settings).metrics["average_accuracy"]

    best = climb(records, "search", score, start, min(args.points, 4 * len(start)))
    records.require("settings", best)
    for seed in range(args.seeds):
        if f"seed {seed}" not in records:
            records.save(f"seed {seed}", run("test", args.epochs)(best, seed).accuracy)
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    parser.add_argument("--epochs", type=int, default=2, help="the paper probably has 20")
    parser.add_argument("--search-epochs", type=int, default=1)
    parser.add_argument("--replay-size", type=int, default=128, help="1024 is the whole cache")
    parser.add_argument("--points", type=int, default=6)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--data-dir")
    parser.add_argument("--out", type=Path, default=RESULTS / "working_memory")
    args = parser.parse_args()

    figure = Figure(figsize=(9, 3.3), layout="constrained")
    first, mean = figure.subplots(1, 2, sharey=True)
    lines = ["| | chosen | all tasks | first task | last task |", "|---|---|---|---|---|"]
    for name in args.rows:
        records = row(name, args)
        accuracy = 100 * np.array([records[f"seed {s}"] for s in range(args.seeds)], float)
        final, tasks = accuracy[:, -1], np.arange(1, 9)
        cells = map(spread, (final.mean(1), final[:, 0], final[:, -1]))
        lines.append(f"| {name} | {records['settings']} | {' | '.join(cells)} |")
        so_far = np.tril(accuracy).sum(2) / tasks
        for axes, curve in ((first, accuracy[..., 0]), (mean, so_far)):
            axes.errorbar(tasks, curve.mean(0), curve.std(0, ddof=1), marker=".", label=name)
    first.set(xlabel="tasks trained", ylabel="test accuracy (%)", title="The first task")
    mean.set(xlabel="tasks trained", title="Mean over the tasks so far")
    figure.legend(*mean.get_legend_handles_labels(), loc="outside right center", frameon=False)
    if len(args.rows) == len(ROWS):
        figure.savefig(FIGURES / "working-memory.png", dpi=100)
    print("\n".join(lines))


if __name__ == "__main__":
    main()
