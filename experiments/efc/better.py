"""Tests the presets that `tuning.py` chose, unchanged, on streams that it never saw."""

import functools
from typing import Any

import jax
import numpy as np

from cljax import methods, recipes, training
from experiments.common.records import ROOT, Output, Records, mean_and_deviation

STREAMS: dict[str, tuple[str, dict[str, Any]]] = {
    "MNIST": ("split-mnist", {}),
    "MNIST, shuffled": ("split-mnist", {"class_order": "shuffled"}),
    "Fashion-MNIST": ("split-fashion-mnist", {}),
}
# name: (the preset, and for backpropagation the search whose choice it takes)
ROWS = {
    "efc-tuned": ("efc-tuned", None),
    "backprop": ("efc-tuned", "backprop"),
    "efc-cumulative": ("efc-cumulative", None),
    "backprop, cumulative": ("efc-cumulative", "cumulative, backprop"),
    "slda": (None, None),
}


def configure(row: str, benchmark: str, stream: dict[str, Any]) -> dict[str, Any]:
    preset, search = ROWS[row]
    config = recipes.configure("efc" if preset else "slda", benchmark, preset=preset, **stream)
    if search:
        chosen = Records(ROOT / "experiments/efc/results/tuning.json")[f"judged: {search}"]
        config = {k: v for k, v in config.items() if k not in methods.registry()["efc"].settings}
        config |= {k: v for k, v in chosen.items() if k != "accuracy"}
    return config


def final(config: dict[str, Any], seeds: int, data_dir: str | None) -> dict[str, Any]:
    stream = recipes.make_stream(config, data_dir)
    options = recipes.training_options(config, stream)

    @jax.jit
    def run(rate: float, stream: Any, seed: int) -> jax.Array:
        changed = {} if config["method"] == "slda" else {"learning_rate": rate}
        method = recipes.make_method(config | changed, stream.num_classes)
        return training.train(method, stream, jax.random.key(seed), **options).accuracy[-1]

    rates = {"trained": config["learning_rate"]}
    rates |= {"untrained": 0.0} if config["method"] == "sgd" else {}
    seeds = 1 if config["method"] == "slda" else seeds  # it draws nothing
    return {k: [run(rate, stream, seed) for seed in range(seeds)] for k, rate in rates.items()}


def main(out: Output, *, data_dir: str | None = None, seeds: int = 5) -> None:
    """The tuned presets on new streams.

    Beside each are backpropagation with its own tuned settings, and the head alone on a network
    that never trains.
    """
    records = out.records("better")
    records.require("seeds", seeds)
    for name, (benchmark, stream) in STREAMS.items():
        for row in ROWS:
            run = functools.partial(final, configure(row, benchmark, stream), seeds, data_dir)
            for kind, found in records.cell(f"{row}: {name}", run).items():
                print(
                    f"{name}, {row}, {kind}: {mean_and_deviation(100 * np.mean(found, 1), 1)}",
                    flush=True,
                )
