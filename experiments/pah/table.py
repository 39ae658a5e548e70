"""The PAH poster's table, made fair: one split, one backbone, one budget and one search."""

import functools
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import numpy as np

from cljax import methods, metrics, recipes, training
from experiments.common.records import Output, mean_and_deviation, print_table
from experiments.common.runs import Settings, runner
from experiments.common.search import around, search
from experiments.pah.study import first_tasks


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


def line(name: str, found: dict[str, Any]) -> list[str]:
    accuracy, cost = 100 * np.array(found["accuracy"], float), found["cost"]
    cells = [
        mean_and_deviation(f(accuracy), 1) for f in (metrics.average_accuracy, metrics.forgetting)
    ]
    sizes = (f"{cost[key] / 1e6:.1f}" for key in ("model_bytes", "memory_bytes"))
    cells += [ROWS[name].poster, *sizes, f"{cost['flops_per_step'] / 1e9:.2f}"]
    return [name, *cells]


def show(out: Output) -> None:
    records = out.records("table")
    rows = [
        line(name, records[name]) if name in records else [name, "not run", "", row.poster]
        for name, row in ROWS.items()
    ]
    costs = "model, MB", "memory, MB", "GFLOP a step"
    print_table(["from scratch", "accuracy", "forgetting", "poster", *costs], rows)


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    stem: str = "imagenet",
    filters: int = 20,
    epochs: int = 2,
    per_class: int | None = None,
    augment: str | None = None,
    seeds: int = 1,
    budget: int = 4,
    search_tasks: int = 3,
    rows: Collection[str] = ROWS,
) -> None:
    """Every baseline on a ResNet-18 from scratch, on Task-IL Split-CIFAR100.

    Each row's settings are searched on the validation images of the first tasks. The full size is
    `--stem cifar --filters 64 --epochs 50`.
    """
    shared: Settings = {"stem": stem, "filters": filters, "epochs": epochs, "augment": augment}
    shared |= {"model": "resnet18", "statistics": "batch", "batch_size": 64}
    shared |= {"per_class": per_class} if per_class else {}
    records = out.records("table")
    records.require("size", shared | {"budget": budget, "search_tasks": search_tasks})
    for name in rows:
        row = ROWS[name]
        small = configure(row, shared, evaluate_on="validation") | first_tasks(search_tasks)
        score = functools.partial(_accuracy, runner(small, data_dir))
        start = {"learning_rate": 1e-3} | row.start
        chosen = search(records, f"search {name}", score, around(start, budget))
        config = configure(row, shared, seeds=seeds, **chosen)
        records.cell(name, functools.partial(final, config, seeds, data_dir))
    show(out)
