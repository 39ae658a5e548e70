"""The stability gap under HCGD, working memory, ER and EFC, on rotated MNIST.

    python experiments/gap_methods.py [ROW...] --data-dir DIR

Each row is tuned for MeanFinalAcc − MeanHeight on validation data, then tested. It resumes.
"""

import argparse
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from records import FIGURES, RESULTS, Records, spread
from search import climb, runner

from cljax import recipes

RATE = {"learning_rate": 0.1}
ALONE = {"schedule": None, "grow_batch": False}
BUFFER = ALONE | {"buffer_size": 1024}
# The method, how it departs from the preset, and where the search starts. With HCGD that is the
# best rate of the same row without it.
ROWS: dict[str, tuple[str, dict[str, Any], dict[str, float]]] = {
    "joint, SGD": ("sgd", {}, RATE),
    "joint, HCGD": ("hcgd", {"second_batch": 128}, {"hcgd_rate": 0.032, "learning_rate": 0.32}),
    "SGD": ("sgd", ALONE, RATE),
    "HCGD": ("hcgd", ALONE, {"hcgd_rate": 0.001, "learning_rate": 0.01}),
    "ER": ("er", BUFFER, {"strength": 1.0} | RATE),
    "ER, HCGD": ("er", BUFFER | {"correction": "hcgd"}, {"hcgd_rate": 0.1} | RATE),
    "working memory": ("function-memory", BUFFER, {"strength": 1.3} | RATE),
    "EFC": (
        "efc",
        ALONE | {"optimizer": "adam", "max_steps": 20},
        {"beta": 0.1, "learning_rate": 1e-3},
    ),
}


def row(name: str, args: argparse.Namespace) -> Records:
    method, fixed, start = ROWS[name]
    records = Records(args.out / f"{name.replace(', ', '-').replace(' ', '-').lower()}.json")
    sizes: dict[str, Any] = {
        "width": args.width,
        "eval_every": 10,
        "eval_around": [4, 100],
        **fixed,
    }
    records.require("sizes", sizes)

    @functools.cache
    def run(on: str, examples: int) -> Any:
        settings: dict[str, Any] = sizes | {"evaluate_on": on, "eval_examples": examples}
        config = recipes.configure(method, "rotated-mnist", preset="stability-gap", **settings)
        return runner(config, args.data_dir)

    @jax.jit
    def measured(result: Any) -> dict[str, Any]:
        gaps, accuracy = result.curves.gaps(None, 5), result.metrics["average_accuracy"]
        own = {"accuracy": accuracy, "height": gaps.height, "recovered": gaps.recovered}
        return own | {"learned": result.accuracy.diagonal(), "curve": result.curves.accuracy[:, 0]}

    def score(settings: dict[str, float]) -> float:
        found = measured(run("validation", 512)(settings))
        return found["accuracy"] - found["height"].mean()

    best = climb(records, "search", score, start, min(args.points, 4 * len(start)))
    records.require("settings", best)
    for seed in range(args.seeds):
        if f"seed {seed}" not in records:
            result = run("test", 1024)(best, seed)
            records.save("steps", result.curves.steps)
            records.save(f"seed {seed}", measured(result))
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    parser.add_argument("--width", type=int, default=100, help="the study of rates has 400")
    parser.add_argument("--points", type=int, default=6)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--data-dir")
    parser.add_argument("--out", type=Path, default=RESULTS / "gap_methods")
    args = parser.parse_args()

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes = figure.subplots()
    lines = ["| | chosen | final | height | recovered | each task when new |"]
    for name in args.rows:
        records = row(name, args)
        runs = [records[f"seed {seed}"] for seed in range(args.seeds)]
        own = {key: np.array([run[key] for run in runs], float) for key in runs[0]}
        final, height = spread(100 * own["accuracy"], 1), spread(100 * own["height"].mean(1), 1)
        back = f"{own['recovered'].sum():.0f} of {own['recovered'].size}"
        new = spread(100 * own["learned"].mean(1), 1)
        lines.append(f"| {name} | {records['settings']} | {final} | {height} | {back} | {new} |")
        axes.plot(records["steps"], 100 * own["curve"].mean(0), linewidth=1, label=name)
    axes.set(xlabel="step", ylabel="first task's accuracy (%)", xlim=(400, 1500), ylim=(50, 100))
    figure.legend(loc="outside right center", frameon=False)
    if len(args.rows) == len(ROWS):
        figure.savefig(FIGURES / "gap-methods.png", dpi=100)
    print("\n".join(lines))


if __name__ == "__main__":
    main()
