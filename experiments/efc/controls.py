"""How much of EFC's gain on Class-IL Split-MNIST is its dynamics, and how much its head."""

import functools
from collections.abc import Collection
from typing import Any

import numpy as np

from cljax import recipes
from experiments.common.records import Output, Records, mean_and_deviation, print_table
from experiments.common.runs import Settings, runner
from experiments.common.search import around, grid, search

STRENGTHS = (1e2, 1e3, 1e4, 1e5, 1e6, 1e7)
HEADS = ("frozen", "trained")
ROWS = ("untrained", *(f"{method}-{head}" for head in HEADS for method in ("sgd", "ewc", "efc")))
SHARED = ("activation", "learning_rate")


def cell(
    records: Records, name: str, method: str, settings: Settings, seeds: int, data_dir: str | None
) -> dict[str, Any]:
    configure = functools.partial(recipes.configure, preset="efc", benchmark="split-mnist")
    paper = configure("efc")
    settings = {name: paper[name] for name in SHARED} | settings
    settings |= {"optimizer": "adam"} if settings["learning_rate"] else {}
    chosen = {}
    if method == "ewc":
        validate = runner(configure(method, evaluate_on="validation", **settings), data_dir)

        def score(point: Settings) -> Any:
            return validate(point).metrics["average_accuracy"]

        searched = functools.partial(search, records, f"search {name}", score)
        chosen = searched(around(searched(grid({"strength": STRENGTHS})), len(STRENGTHS) + 2))
    run = runner(configure(method, **settings), data_dir)
    final = [run(chosen, seed).accuracy[-1] for seed in range(seeds)]
    return {"settings": settings | chosen, "accuracy": final}


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    width: int = 256,
    epochs: int = 2,
    seeds: int = 3,
    rows: Collection[str] = ROWS,
) -> None:
    """Backpropagation and EWC with EFC's head and rate. The paper has width 1000 and 20 epochs.

    Every row has the paper's settings for EFC, with least-squares rows for new classes. EWC's
    strength is chosen on validation images, from six decades and then two half decades.
    """
    records = out.records(f"controls_{width}")
    records.require("size", {"width": width, "seeds": seeds})
    table = []
    for row in rows:
        settings: Settings
        if row == "untrained":
            name, method, settings = "no training", "sgd", {"epochs": 1, "learning_rate": 0.0}
        else:
            method, head = row.split("-")
            name, settings = f"{method}, {head} head, {epochs} epochs", {"epochs": epochs}
            settings["head"] = head
        settings["width"] = width
        run = functools.partial(cell, records, name, method, settings, seeds, data_dir)
        final = 100 * np.array(records.cell(name, run)["accuracy"], float)
        by_task = ", ".join(f"{x:.0f}" for x in final.mean(0))
        table.append([name, mean_and_deviation(final.mean(1), 1), by_task])
    print_table([f"width {width}", "accuracy", "by task"], table)
