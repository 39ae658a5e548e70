"""Permuted MNIST: working memory against retraining on the same cache, EWC, SI and plain Adam."""

import functools
from collections.abc import Collection
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cljax import recipes
from experiments.common.records import Output, Records, mean_and_deviation
from experiments.common.runs import Settings, runner
from experiments.common.search import around, tune_then_test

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


def row(
    records: Records,
    name: str,
    epochs: int,
    search_epochs: int,
    per_class: int | None,
    replay_size: int,
    budget: int,
    seeds: int,
    data_dir: str | None,
) -> list[Any]:
    method, fixed, start = ROWS[name]
    sizes = {"tasks": 8, "width": 400, **fixed}
    sizes |= {"per_class": per_class} if per_class else {}
    sizes |= {"replay_size": replay_size} if method in ("function-memory", "retrain") else {}
    records.require("sizes", sizes | {"epochs": epochs, "search_epochs": search_epochs})

    @functools.cache
    def run(on: str, epochs: int) -> Any:
        config = recipes.configure(method, "permuted-mnist", evaluate_on=on, epochs=epochs, **sizes)
        return runner(config, data_dir)

    def score(settings: dict[str, float]) -> float:
        return run("validation", search_epochs)(settings).metrics["average_accuracy"]

    def test(settings: Settings, seed: int) -> Any:
        return run("test", epochs)(settings, seed).accuracy

    points = budget if len(start) > 1 else min(budget, 4)
    return tune_then_test(records, score, around(start, points), test, seeds)


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    epochs: int = 2,
    search_epochs: int = 1,
    per_class: int | None = None,
    replay_size: int = 128,
    budget: int = 6,
    seeds: int = 3,
    rows: Collection[str] = ROWS,
) -> None:
    """Tunes each method on validation data, then tests it.

    The paper probably has 20 epochs. `--replay-size 1024` is the whole cache.
    """
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    first, mean = figure.subplots(1, 2, sharey=True)
    lines = ["| | chosen | all tasks | first task | last task |", "|---|---|---|---|---|"]
    for name in rows:
        records = out.records(f"working_memory_{epochs}/{name}")
        sizes = epochs, search_epochs, per_class, replay_size
        runs = row(records, name, *sizes, budget, seeds, data_dir)
        accuracy = 100 * np.array(runs, float)
        final, tasks = accuracy[:, -1], np.arange(1, 9)
        cells = map(mean_and_deviation, (final.mean(1), final[:, 0], final[:, -1]))
        lines.append(f"| {name} | {records['settings']} | {' | '.join(cells)} |")
        so_far = np.tril(accuracy).sum(2) / tasks
        for axes, curve in ((first, accuracy[..., 0]), (mean, so_far)):
            axes.errorbar(tasks, curve.mean(0), curve.std(0, ddof=1), marker=".", label=name)
    first.set(xlabel="tasks trained", ylabel="test accuracy (%)", title="The first task")
    mean.set(xlabel="tasks trained", title="Mean over the tasks so far")
    figure.legend(*mean.get_legend_handles_labels(), loc="outside right center", frameon=False)
    if len(rows) == len(ROWS):
        out.draw(figure, "working-memory")
    print("\n".join(lines))
