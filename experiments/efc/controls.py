"""How much of EFC's gain on Class-IL Split-MNIST is its dynamics, and how much its head."""

import functools
import itertools
from typing import Any

import numpy as np

from cljax import recipes
from experiments.common.records import Output, Records, mean_and_deviation
from experiments.common.runs import Settings, runner
from experiments.common.search import grid, search

STRENGTHS = (1e2, 1e3, 1e4, 1e5, 1e6, 1e7)
SHARED = ("activation", "learning_rate")


def cell(
    records: Records, name: str, method: str, settings: Settings, seeds: int, data_dir: str | None
) -> dict[str, Any]:
    configure = functools.partial(recipes.configure, preset="efc", benchmark="split-mnist")
    paper = configure("efc")
    settings = {name: paper[name] for name in SHARED} | {"optimizer": "adam"} | settings
    chosen = {}
    if method == "ewc":
        validate = runner(configure(method, evaluate_on="validation", **settings), data_dir)
        chosen = search(
            records,
            f"search {name}",
            lambda point: validate(point).metrics["average_accuracy"],
            grid({"strength": STRENGTHS}, extra=2),
        )
    run = runner(configure(method, **settings), data_dir)
    final = [run(chosen, seed).accuracy[-1] for seed in range(seeds)]
    return {"settings": settings | chosen, "accuracy": final}


def main(
    out: Output, *, data_dir: str | None = None, width: int = 256, epochs: int = 2, seeds: int = 3
) -> None:
    """Backpropagation and EWC with EFC's head and rate. The paper has width 1000 and 20 epochs.

    Every row has the paper's settings for EFC, with least-squares rows for new classes. EWC's
    strength is chosen on validation images.
    """
    records = out.records(f"controls_{width}")
    records.require("size", {"width": width, "seeds": seeds})
    cells: dict[str, Any] = {"no training": ("sgd", {"epochs": 1, "learning_rate": 0.0})}
    for head, method in itertools.product(("frozen", "trained"), ("sgd", "ewc", "efc")):
        cells[f"{method}, {head} head, {epochs} epochs"] = method, {"epochs": epochs, "head": head}
    for name, (method, settings) in cells.items():
        settings["width"] = width
        run = functools.partial(cell, records, name, method, settings, seeds, data_dir)
        final = 100 * np.array(records.cell(name, run)["accuracy"], float)
        print(
            f"{name}: {mean_and_deviation(final.mean(1), 1)}, by task {final.mean(0).round()}",
            flush=True,
        )
