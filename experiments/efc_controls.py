"""How much of EFC's gain on Class-IL Split-MNIST is its dynamics, and how much its head.

    python experiments/efc_controls.py --data-dir DIR
    python experiments/efc_controls.py --width 1000 --epochs 20 --out FILE    # the paper's size

Every row has the paper's settings for EFC, with least-squares rows for new classes. EWC's strength
is chosen on validation images. Finished cells are kept, so the script resumes.
"""

import argparse
import functools
import itertools
from pathlib import Path
from typing import Any

import numpy as np
from records import RESULTS, Records, spread
from search import runner

from cljax import recipes

STRENGTHS = (1e2, 1e3, 1e4, 1e5, 1e6, 1e7)
SHARED = ("activation", "learning_rate")


def cell(method: str, settings: dict[str, Any], seeds: int, data_dir: str | None) -> dict[str, Any]:
    configure = functools.partial(recipes.configure, preset="efc", benchmark="split-mnist")
    paper = configure("efc")
    settings = {name: paper[name] for name in SHARED} | {"optimizer": "adam"} | settings
    chosen, scores = {}, []
    if method == "ewc":
        search = runner(configure(method, evaluate_on="validation", **settings), data_dir)
        scores = [search({"strength": s}).metrics["average_accuracy"] for s in STRENGTHS]
        chosen = {"strength": STRENGTHS[np.nanargmax(scores)]}
    run = runner(configure(method, **settings), data_dir)
    final = [run(chosen, seed).accuracy[-1] for seed in range(seeds)]
    return {"settings": settings | chosen, "validation": scores, "accuracy": final}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--epochs", type=int, nargs="+", default=[2])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=RESULTS / "efc_controls.json")
    args = parser.parse_args()

    records = Records(args.out)
    records.require("size", {"width": args.width, "seeds": args.seeds})
    cells: dict[str, Any] = {"no training": ("sgd", {"epochs": 1, "learning_rate": 0.0})}
    for epochs, head, method in itertools.product(
        args.epochs, ("frozen", "trained"), ("sgd", "ewc", "efc")
    ):
        cells[f"{method}, {head} head, {epochs} epochs"] = method, {"epochs": epochs, "head": head}
    for name, (method, settings) in cells.items():
        settings["width"] = args.width
        run = functools.partial(cell, method, settings, args.seeds, args.data_dir)
        final = 100 * np.array(records.cell(name, run)["accuracy"], float)
        print(f"{name}: {spread(final.mean(1), 1)}, by task {final.mean(0).round()}", flush=True)


if __name__ == "__main__":
    main()
