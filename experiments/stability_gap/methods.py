"""The stability gap under HCGD, working memory, ER and EFC, on rotated MNIST."""

import functools
from collections.abc import Collection
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from cljax import recipes
from experiments.common.records import Output, Records, mean_and_deviation
from experiments.common.runs import Settings, runner
from experiments.common.search import around, tune_then_test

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


def row(
    out: Output, name: str, width: int, budget: int, seeds: int, data_dir: str | None
) -> Records:
    method, fixed, start = ROWS[name]
    records = out.records(f"methods/{name.replace(', ', '-').replace(' ', '-').lower()}")
    sizes: Settings = {"width": width, "eval_every": 10, "eval_around": [4, 100], **fixed}
    records.require("sizes", sizes)

    @functools.cache
    def run(on: str, examples: int) -> Any:
        settings: dict[str, Any] = sizes | {"evaluate_on": on, "eval_examples": examples}
        config = recipes.configure(method, "rotated-mnist", preset="stability-gap", **settings)
        return runner(config, data_dir)

    @jax.jit
    def measured(result: Any) -> dict[str, Any]:
        gaps, accuracy = result.curves.gaps(None, 5), result.metrics["average_accuracy"]
        own = {"accuracy": accuracy, "height": gaps.height, "recovered": gaps.recovered}
        return own | {"learned": result.accuracy.diagonal(), "curve": result.curves.accuracy[:, 0]}

    def score(settings: dict[str, float]) -> float:
        found = measured(run("validation", 512)(settings))
        return found["accuracy"] - found["height"].mean()

    def test(settings: Settings, seed: int) -> dict[str, Any]:
        result = run("test", 1024)(settings, seed)
        records.save("steps", result.curves.steps)
        return measured(result)

    tune_then_test(records, score, around(start, min(budget, 4 * len(start))), test, seeds)
    return records


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    width: int = 100,
    budget: int = 6,
    seeds: int = 3,
    rows: Collection[str] = ROWS,
) -> None:
    """Tunes each method for accuracy less height on validation data, then tests it.

    The study of rates has width 400.
    """
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes = figure.subplots()
    lines = ["| | chosen | final | height | recovered | each task when new |"]
    for name in rows:
        records = row(out, name, width, budget, seeds, data_dir)
        runs = [records[f"seed {seed}"] for seed in range(seeds)]
        own = {key: np.array([run[key] for run in runs], float) for key in runs[0]}
        final, height = (
            mean_and_deviation(100 * own["accuracy"], 1),
            mean_and_deviation(100 * own["height"].mean(1), 1),
        )
        back = f"{own['recovered'].sum():.0f} of {own['recovered'].size}"
        new = mean_and_deviation(100 * own["learned"].mean(1), 1)
        lines.append(f"| {name} | {records['settings']} | {final} | {height} | {back} | {new} |")
        axes.plot(records["steps"], 100 * own["curve"].mean(0), linewidth=1, label=name)
    axes.set(xlabel="step", ylabel="first task's accuracy (%)", xlim=(400, 1500), ylim=(50, 100))
    figure.legend(loc="outside right center", frameon=False)
    if len(rows) == len(ROWS):
        out.draw(figure, "gap-methods")
    print("\n".join(lines))
