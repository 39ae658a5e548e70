"""Chooses each method's default settings on validation data.

    python experiments/tune.py --data-dir DIR

All methods share one network, batch size and number of epochs. Each gets a grid over the learning
rate and its main setting, scored by the final average accuracy on a tenth of the training set. The
test set is never read. Finished grids are kept, so the script resumes. The winners are written into
the package.
"""

import argparse
import itertools
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cljax import recipes, training

ROOT = Path(__file__).resolve().parents[1]
TARGETS = [
    *(("split-digits", scenario) for scenario in ("class", "task", "domain")),
    *(("split-mnist", scenario) for scenario in ("class", "task", "domain")),
    ("rotated-mnist", "domain"),
    ("permuted-mnist", "domain"),
]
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
    "slda": {"shrinkage": [1e-4, 1e-3, 1e-2, 0.1, 0.3, 0.6]},
}


def search(method: str, benchmark: str, scenario: str, seeds: int, data_dir: str | None) -> Any:
    """Each point of the grid with its score. The settings are traced, so this compiles once."""
    config = recipes.configure(method, benchmark, scenario, evaluate_on="validation")
    stream = recipes.make_stream(config, data_dir)

    @jax.jit
    def score(settings: dict[str, Any], stream: Any, key: jax.Array) -> jax.Array:
        learner = recipes.make_method(config | settings, stream.num_classes)
        result = training.train(learner, stream, key, **recipes.training_options(config))
        return result.metrics["average_accuracy"]

    grid, points = GRIDS[method], []
    for values in itertools.product(*grid.values()):
        settings = dict(zip(grid, values, strict=True))
        # These seeds are not among those that the reported runs use.
        mean = np.mean([score(settings, stream, jax.random.key(100 + s)) for s in range(seeds)])
        points.append([*values, round(float(mean), 4) if np.isfinite(mean) else None])
    return {"columns": [*grid, "accuracy"], "seeds": seeds, "points": points}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument("--seeds", type=int, default=1, help="for MNIST; digits gets 3 times more")
    parser.add_argument("--benchmark", help="search only this one")
    args = parser.parse_args()

    tuned: dict[str, Any] = {}
    for benchmark, scenario in TARGETS:
        file = ROOT / f"experiments/results/tuning/{benchmark}-{scenario}.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        grids = json.loads(file.read_text()) if file.exists() else {}
        seeds = args.seeds * (3 if benchmark == "split-digits" else 1)
        for method in GRIDS:
            if method not in grids and args.benchmark in (None, benchmark):
                grids[method] = search(method, benchmark, scenario, seeds, args.data_dir)
                lines = (f" {json.dumps(name)}: {json.dumps(g)}" for name, g in grids.items())
                file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
            if method in grids:
                *best, accuracy = max(grids[method]["points"], key=lambda point: point[-1] or 0)
                chosen = dict(zip(grids[method]["columns"], best, strict=False))
                tuned.setdefault(benchmark, {}).setdefault(scenario, {})[method] = chosen
                print(benchmark, scenario, method, chosen, accuracy, flush=True)
    (ROOT / "cljax/recipes/tuned.json").write_text(json.dumps(tuned, indent=1) + "\n")


if __name__ == "__main__":
    main()
