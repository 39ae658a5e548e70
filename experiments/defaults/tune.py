"""Chooses each method's default settings on validation data."""

import functools
import itertools
import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from cljax import data, methods, recipes, training
from experiments.common.records import ROOT, Output, Records
from experiments.common.runs import SEARCH_SEED, Settings, runner
from experiments.common.search import grid, search

TARGETS = [
    *itertools.product(("split-mnist", "split-digits"), ("class", "task")),
    ("split-digits", "domain"),
]
MOST_EXTRA = 3  # points beyond a grid's edges
BOUNDS = {"shrinkage": 1.0}
RATES = [1e-4, 5e-4, 2.5e-3]
PLAIN = {"learning_rate": [3e-5, 1e-4, 3e-4, 1e-3, 3e-3]}
GRIDS: dict[str, dict[str, list[Any]]] = {
    "efc": {"learning_rate": [2e-5, 1e-4, 5e-4], "beta": [0.01, 0.1, 1.0, 10.0]},
    "sgd": PLAIN,
    "joint": PLAIN,
    "ewc": {"learning_rate": RATES, "strength": [1e1, 1e3, 1e5, 1e7]},
    "oewc": {"learning_rate": RATES, "strength": [1e1, 1e3, 1e5, 1e7]},
    "si": {"learning_rate": RATES, "strength": [0.3, 3.0, 30.0, 300.0]},
    "lwf": {"learning_rate": RATES, "strength": [0.1, 0.5, 2.5, 12.5]},
    "er": {"learning_rate": RATES, "strength": [0.1, 0.5, 2.5, 12.5]},
    "der": {"learning_rate": RATES, "alpha": [0.1, 0.5, 2.5, 12.5]},
    "derpp": {"learning_rate": RATES, "alpha": [0.1, 0.5, 2.5, 12.5]},
    "function-memory": {"learning_rate": RATES, "strength": [0.5, 2.5, 12.5, 62.5]},
    "retrain": {"learning_rate": RATES, "strength": [0.1, 0.5, 2.5, 12.5]},
    "hcgd": {"learning_rate": RATES, "hcgd_rate": [1e-4, 1e-3, 1e-2]},
    "agem": PLAIN,
    "csqn": {"learning_rate": RATES, "strength": [1e1, 1e2, 1e3, 1e4]},
    "gcr": {"learning_rate": RATES, "alpha": [0.1, 0.5, 2.5, 12.5]},
    "cclis": {"learning_rate": RATES, "strength": [0.1, 0.5, 2.5, 12.5]},
    "pnn": PLAIN,
    "hnet": {"learning_rate": RATES, "beta": [0.01, 0.1, 1.0, 10.0]},
    "pah": {"learning_rate": RATES, "strength": [0.1, 0.5, 2.5, 12.5]},
    "slda": {"shrinkage": [1e-4, 1e-3, 1e-2, 0.1, 0.3, 0.6]},
}


def variants(method: str, scenario: str) -> dict[str, dict[str, Any]]:
    """Settings that each get a whole grid. DER and GCR store logits of classes not yet seen,
    so it matters whether those were trained."""
    if method not in ("der", "derpp", "gcr") or scenario != "class":
        return {method: {}}
    return {method: {"active_classes": "seen"}, f"{method}, all": {"active_classes": "all"}}


def tune(
    records: Records, method: str, target: Settings, stream: Callable[[], data.Stream]
) -> Settings:
    """The best point of any of the method's variants, on the stream that `target` names."""
    found = []
    for name, fixed in variants(method, target["scenario"]).items():
        run = runner(recipes.configure(method, **target, **fixed), None, stream)
        measure = functools.partial(_accuracy, run, records["seeds"])
        best = search(records, name, measure, grid(GRIDS[method], MOST_EXTRA, BOUNDS))
        accuracy = records[name][json.dumps(best, sort_keys=True)]
        found.append((accuracy or 0, {key: best[key] for key in GRIDS[method]} | fixed))
    accuracy, chosen = max(found, key=lambda pair: pair[0])
    print(records.file.stem, method, chosen, accuracy, flush=True)
    return chosen


def _accuracy(run: Callable[..., training.Result], seeds: int, point: Settings) -> float:
    runs = (run(point, SEARCH_SEED + seed) for seed in range(seeds))
    return round(float(np.mean([result.metrics["average_accuracy"] for result in runs])), 4)


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    seeds: int = 1,
    benchmark: str | None = None,
    rows: Collection[str] = GRIDS,
) -> None:
    """Searches a grid over each method's learning rate and main setting.

    All methods share one network, batch size and number of epochs. The score is the final average
    accuracy on a tenth of the training set, and test accuracy is never computed. A winner on an
    edge extends its grid. The digits get three times the seeds. The winners are written into the
    package, or with `--out` into that folder.
    """
    in_package = out.results == Path(__file__).resolve().parent / "results"
    file = (ROOT / "cljax/recipes" if in_package else out.results) / "tuned.json"
    tuned = json.loads(file.read_bytes()) if file.exists() else {}
    for name, scenario in (target for target in TARGETS if benchmark in (None, target[0])):
        records = out.records(f"{name}-{scenario}")
        records.require("seeds", seeds * (3 if name == "split-digits" else 1))
        target: Settings = {"benchmark": name, "scenario": scenario, "evaluate_on": "validation"}
        config = recipes.configure("sgd", **target)
        stream = functools.cache(functools.partial(recipes.make_stream, config, data_dir))
        for method in (row for row in rows if scenario in methods.registry()[row].scenarios):
            chosen = tune(records, method, target, stream)
            tuned.setdefault(name, {}).setdefault(scenario, {})[method] = chosen
            file.write_text(json.dumps(tuned, indent=1) + "\n")
