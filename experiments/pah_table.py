"""The PAH poster's table, made fair: one split, one backbone, one budget and one search.

    python experiments/pah_table.py --data-dir DIR
    python experiments/pah_table.py --data-dir DIR --stem cifar --filters 64 --epochs 50 --out F

Every row trains a ResNet-18 from scratch on Task-IL Split-CIFAR100. Its settings are searched on
the validation images of the first tasks. Finished cells are kept, so the script resumes, and
`--rows` lets several processes share the work.
"""

import argparse
import functools
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from records import RESULTS, Records, spread
from search import Settings, climb, runner

from cljax import methods, metrics, recipes, training


class Row(NamedTuple):
    method: str
    start: Settings  # of the search, beside the learning rate
    poster: str = ""  # accuracy and forgetting
    fixed: dict[str, Any] = {}


HN = {"embedding_init": "previous"}
ROWS = {
    "plain": Row("sgd", {}),
    "SI": Row("si", {"strength": 3.0}, "63.58, 27.98"),
    "DER": Row("der", {"alpha": 0.3}, "63.09, 25.98"),
    "A-GEM": Row("agem", {}, "59.81, 30.08"),
    "GCR": Row("gcr", {"alpha": 0.1}, "64.24, 24.12"),
    "CCLIS": Row("cclis", {"strength": 0.6}, "72.93, 14.17"),
    "PNN": Row("pnn", {}, "66.58"),
    "HN-2": Row("hnet", {"beta": 0.5}, "62.80, 4.10", HN | {"frozen_layers": 3}),
    "HN-3": Row("hnet", {"beta": 0.5}, "58.80, 7.40", HN | {"frozen_layers": 4}),
    "PAH": Row("pah", {"strength": 0.5}, "74.46, 1.71", {"over_tasks": "sum", "enlarge": False}),
}


def configure(row: Row, shared: dict[str, Any], **settings: Any) -> dict[str, Any]:
    """What was tuned for an MLP on MNIST does not apply."""
    own = methods.registry()[row.method].settings | row.fixed
    return recipes.configure(row.method, "split-cifar100", "task", **own | shared | settings)


def _accuracy(run: Any, settings: Settings) -> jax.Array:
    return run(settings).metrics["average_accuracy"]


def final(config: dict[str, Any], seeds: int, data_dir: str | None) -> dict[str, Any]:
    stream = recipes.make_stream(config, data_dir)
    method = recipes.make_method(config, stream.num_classes)
    options = recipes.training_options(config, stream)
    train = jax.jit(lambda stream, key: training.train(method, stream, key, **options))
    results = [train(stream, jax.random.key(seed)) for seed in range(seeds)]
    cost = training.cost(method, results[0].state, stream, config["batch_size"])
    return {"config": config, "accuracy": [r.accuracy for r in results], "cost": cost._asdict()}


def line(name: str, found: dict[str, Any]) -> str:
    accuracy, cost = 100 * np.array(found["accuracy"], float), found["cost"]
    cells = [spread(f(accuracy), 1) for f in (metrics.average_accuracy, metrics.forgetting)]
    sizes = (f"{cost[key] / 1e6:.1f}" for key in ("model_bytes", "memory_bytes"))
    cells += [ROWS[name].poster, *sizes, f"{cost['flops_per_step'] / 1e9:.2f}"]
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument("--stem", default="imagenet")
    parser.add_argument("--filters", type=int, default=20)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--augment", choices=("crop-flip", "simclr"))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--budget", type=int, default=4, help="points searched for each row")
    parser.add_argument("--search-tasks", type=int, default=3)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--out", type=Path, default=RESULTS / "pah_table.json")
    args = parser.parse_args()

    shared = {name: getattr(args, name) for name in ("stem", "filters", "epochs", "augment")}
    shared |= {"model": "resnet18", "statistics": "batch", "batch_size": 64}
    records = Records(args.out)
    records.require("size", shared | {k: vars(args)[k] for k in ("budget", "search_tasks")})
    searched = {"tasks": args.search_tasks, "class_order": list(range(10 * args.search_tasks))}
    print("| | accuracy | forgetting | poster | model, MB | memory, MB | GFLOP a step |")
    print("|---" * 7 + "|")
    for name in args.rows:
        row = ROWS[name]
        small = configure(row, shared, evaluate_on="validation", **searched)
        score = functools.partial(_accuracy, runner(small, args.data_dir))
        start = {"learning_rate": 1e-3} | row.start
        chosen = climb(records, f"search {name}", score, start, args.budget)
        config = configure(row, shared, seeds=args.seeds, **chosen)
        found = records.cell(name, functools.partial(final, config, args.seeds, args.data_dir))
        print(line(name, found), flush=True)


if __name__ == "__main__":
    main()
