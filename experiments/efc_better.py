"""Tests the presets that `efc_tuning.py` chose, unchanged, on streams that it never saw.

    python experiments/efc_better.py --data-dir DIR

Beside each are backpropagation with its own tuned settings, and the head alone on a network that
never trains. Finished cells are kept, so the script resumes.
"""

import argparse
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
from records import RESULTS, Records, spread

from cljax import methods, recipes, training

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
        chosen = Records(RESULTS / "efc_tuning.json")[f"judged: {search}"]
        config = {k: v for k, v in config.items() if k not in methods.registry()["efc"].settings}
        config |= {k: v for k, v in chosen.items() if k != "accuracy"}
    return config


def final(config: dict[str, Any], seeds: int, data_dir: str | None) -> dict[str, Any]:
    stream = recipes.make_stream(config, data_dir)
    options = recipes.training_options(config, stream)

    @jax.jit
    def run(rate: float, stream: Any, seed: int) -> jax.Array:
        method = recipes.make_method(config | {"learning_rate": rate}, stream.num_classes)
        return training.train(method, stream, jax.random.key(seed), **options).accuracy[-1]

    rates = {"trained": config["learning_rate"]}
    rates |= {"untrained": 0.0} if config["method"] == "sgd" else {}
    seeds = 1 if config["method"] == "slda" else seeds  # it draws nothing
    return {k: [run(rate, stream, seed) for seed in range(seeds)] for k, rate in rates.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=RESULTS / "efc_better.json")
    args = parser.parse_args()

    records = Records(args.out)
    records.require("seeds", args.seeds)
    for name, (benchmark, stream) in STREAMS.items():
        for row in ROWS:
            run = functools.partial(
                final, configure(row, benchmark, stream), args.seeds, args.data_dir
            )
            for kind, found in records.cell(f"{row}: {name}", run).items():
                print(f"{name}, {row}, {kind}: {spread(100 * np.mean(found, 1), 1)}", flush=True)


if __name__ == "__main__":
    main()
