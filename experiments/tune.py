"""Chooses each method's default settings on validation data.

    python experiments/tune.py --data-dir DIR

All methods share one network, batch size and number of epochs. Each gets a grid over the learning
rate and its main setting, scored by the final average accuracy on a tenth of the training set. A
winner on an edge extends its grid. Test accuracy is never computed. Finished grids are kept, so the
script resumes. The winners are written into the package.
"""

import argparse
import itertools
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cljax import methods, recipes, training

ROOT = Path(__file__).resolve().parents[1]
TARGETS = [
    *itertools.product(("split-mnist", "split-digits"), ("class", "task")),
    ("split-digits", "domain"),
]
MOST_EXTRA = 3  # points beyond a grid's edges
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


def pending(grid: dict[str, list[float]], points: list[list[Any]]) -> list[float] | None:
    """The next point: the grid's, then one step past an edge that the best point lies on."""
    tried = [point[:-1] for point in points]
    candidates = [list(values) for values in itertools.product(*grid.values())]
    if len(candidates) <= len(points) < len(candidates) + MOST_EXTRA:
        best = winner(points)[:-1]
        for i, (name, values) in enumerate(grid.items()):
            factor = (values[-1] / values[0]) ** (1 / (len(values) - 1))
            beyond = factor if best[i] >= values[-1] else 1 / factor if best[i] <= values[0] else 1
            value = float(f"{best[i] * beyond:.2g}")
            if beyond != 1 and not (name == "shrinkage" and value > 1):
                candidates.append([*best[:i], value, *best[i + 1 :]])
    return next((values for values in candidates if values not in tried), None)


def winner(points: list[list[Any]]) -> list[Any]:
    return max(points, key=lambda point: point[-1] or 0)


def search(config: dict[str, Any], points: list[Any], seeds: int, data_dir: str | None) -> None:
    """Adds points with their scores. The settings are traced, so this compiles once."""
    stream, grid = recipes.make_stream(config, data_dir), GRIDS[config["method"]]

    @jax.jit
    def score(settings: dict[str, Any], stream: Any, key: jax.Array) -> jax.Array:
        learner = recipes.make_method(config | settings, stream.num_classes)
        result = training.train(learner, stream, key, **recipes.training_options(config, stream))
        return result.metrics["average_accuracy"]

    while values := pending(grid, points):
        settings = dict(zip(grid, values, strict=True))
        # These seeds are not among those that the reported runs use.
        mean = np.mean([score(settings, stream, jax.random.key(100 + s)) for s in range(seeds)])
        points.append([*values, round(float(mean), 4) if np.isfinite(mean) else None])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument(
        "--seeds", type=int, default=1, help="for MNIST; digits gets 3 times as many"
    )
    parser.add_argument("--methods", nargs="*", choices=GRIDS, default=GRIDS, help="to search")
    parser.add_argument("--benchmarks", nargs="+", default=[name for name, _ in TARGETS])
    args = parser.parse_args()

    tuned: dict[str, Any] = {}
    for benchmark, scenario in TARGETS:
        file = ROOT / f"experiments/results/tuning/{benchmark}-{scenario}.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        grids = json.loads(file.read_text()) if file.exists() else {}
        seeds = args.seeds * (3 if benchmark == "split-digits" else 1)
        for method, grid in GRIDS.items():
            due = method in args.methods and benchmark in args.benchmarks
            if scenario not in methods.registry()[method].scenarios or not (due or method in grids):
                continue
            found = []
            for name, fixed in variants(method, scenario).items():
                empty = {"columns": [*grid, "accuracy"], "seeds": seeds, "points": []}
                record = grids.setdefault(name, empty)
                if pending(grid, record["points"]):
                    options = {"evaluate_on": "validation", **fixed}
                    config = recipes.configure(method, benchmark, scenario, **options)
                    search(config, record["points"], record["seeds"], args.data_dir)
                    lines = (f" {json.dumps(k)}: {json.dumps(g)}" for k, g in grids.items())
                    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
                *best, accuracy = winner(record["points"])
                found.append([dict(zip(grid, best, strict=True)) | fixed, accuracy])
            chosen, accuracy = winner(found)
            tuned.setdefault(benchmark, {}).setdefault(scenario, {})[method] = chosen
            print(benchmark, scenario, method, chosen, accuracy, flush=True)
        (ROOT / "cljax/recipes/tuned.json").write_text(json.dumps(tuned, indent=1) + "\n")


if __name__ == "__main__":
    main()
