"""Looks for the best Class-IL learner that stores no example, and shows what each part adds."""

import functools
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import numpy as np

from cljax import methods, recipes, training
from cljax.recipes._build import build_method
from cljax.recipes._config import by_key
from cljax.recipes._stream import Streams
from experiments.common.records import Output, Records, mean_and_deviation, print_table
from experiments.common.runs import SEARCH_SEED, Settings
from experiments.common.search import around, search
from experiments.meta_learning import learner, scribbles

MNIST, CIFAR10 = "split-mnist", "split-cifar10"
DATA: dict[str, Settings] = {
    MNIST: {},
    CIFAR10: {"features": True, "image_size": 224, "weights": "timm/resnet18.tv_in1k"},
}
# Each seed has its own class order. The search has yet another.
SEEDS = {"validation": range(SEARCH_SEED + 1, SEARCH_SEED + 3), "test": range(5)}

# name: (what is fixed, where the search starts)
METHODS: dict[str, tuple[Settings, Settings]] = {
    "sgd": ({}, {"learning_rate": 3e-5}),
    "kfac-ewc": ({}, {"learning_rate": 1e-4, "strength": 1e3}),
    "ncl": ({"ncl.fisher": "sampled"}, {"learning_rate": 0.01, "prior": 1e-5}),
    "owm": ({}, {"learning_rate": 0.01, "alpha": 0.03}),
    "adam-nscl": ({"active_classes": "seen"}, {"learning_rate": 3e-3, "threshold": 1e4}),
}
_FITTED = {"head": "frozen", "head_ridge": 0.003}
HEADS: dict[str, tuple[Settings, Settings]] = {
    "trained": ({}, {}),
    "efc": (
        _FITTED | {"head_init": "least-squares", "active_classes": "task"},
        {"head_scale": 3.0},
    ),
    "cumulative": (
        _FITTED | {"head_init": "cumulative", "active_classes": "seen"},
        {"head_scale": 3.0},
    ),
}
_EFC_UPDATE = 1 / 300  # about its size, in gradients


class Row(NamedTuple):
    method: str | None  # None never trains
    head: str
    part: str | None = None  # "efc" for its dynamics, or "meta-learned" for the first weights

    @property
    def name(self) -> str:
        return "/".join(filter(None, [self.method or "untrained", self.head, self.part]))

    def settings(self) -> tuple[str, Settings, Settings]:
        """The method, what is fixed, and where the search starts."""
        method = self.method or "sgd"
        fixed, start = (a | b for a, b in zip(METHODS[method], HEADS[self.head], strict=True))
        fixed = {"active_classes": "all"} | fixed
        if self.method is None:
            return method, fixed | {"learning_rate": 0.0, "steps": 1}, {"head_ridge": 0.003}
        if self.part == "meta-learned":  # its features are far smaller than random ones
            start["head_ridge"] = 1e-5
        if self.part != "efc":
            return method, fixed, start
        if method in ("ncl", "owm"):  # Adam needs no such help
            start["learning_rate"] /= _EFC_UPDATE
        if method == "kfac-ewc":
            start["strength"] *= _EFC_UPDATE
        start = {name: float(f"{x:.2g}") for name, x in start.items()} | {"beta": 0.015}
        return "efc" if method == "sgd" else f"{method}+efc", fixed | {"max_steps": 20}, start


_ROWS = [Row(None, "cumulative"), Row(None, "cumulative", "meta-learned")]
_ROWS += [Row(method, head) for method in METHODS for head in HEADS]
_ROWS += [Row(method, "cumulative", part) for method in METHODS for part in ("efc", "meta-learned")]
ROWS = {row.name: row for row in _ROWS}


class Study:
    """Reads the data once for all rows."""

    def __init__(self, benchmark: str, size: Settings, data_dir: str | None) -> None:
        self.benchmark, self.streams = benchmark, Streams(data_dir)
        self.shared = DATA[benchmark] | size | {"batch_size": 128, "class_order": "by-seed"}

    def configure(self, row: Row, part: str, seeds: Collection[int]) -> Settings:
        method, fixed, _ = row.settings()
        given: Settings = self.shared | fixed | {"evaluate_on": part, "seeds": list(seeds)}
        return recipes.configure(method, self.benchmark, "class", **given)

    def first_weights(self, row: Row) -> Any:
        return scribbles.weights(self.shared["width"]) if row.part == "meta-learned" else None

    def make(self, config: Settings, numbers: Settings, weights: Any) -> methods.Method:
        model = learner.network(config["width"], weights) if weights else None
        return build_method(config | by_key(config, numbers), 10, model)

    def tune(self, records: Records, row: Row, budget: int) -> Settings:
        config = self.configure(row, "validation", [SEARCH_SEED])
        stream, weights = self.streams.stream(config), self.first_weights(row)
        options = recipes.training_options(config, stream)

        @jax.jit
        def score(numbers: Settings, stream: Any, weights: Any) -> jax.Array:
            method, key = self.make(config, numbers, weights), jax.random.key(SEARCH_SEED)
            return training.train(method, stream, key, **options).accuracy[-1].mean()

        propose = around(row.settings()[2], budget)
        return search(records, f"search {row.name}", lambda x: score(x, stream, weights), propose)

    def cell(self, records: Records, row: Row, budget: int) -> dict[str, Any]:
        """The search's choice, and unless it diverges, last accuracies as [class order, task]."""
        found: dict[str, Any] = {"settings": self.tune(records, row, budget)}
        for part, seeds in SEEDS.items():
            config = self.configure(row, part, seeds)
            options = recipes.training_options(config, self.streams.stream(config))
            method = self.make(config, found["settings"], self.first_weights(row))
            streams = self.streams.to_train_on(config)
            try:
                result = training.run(method, streams, seeds, progress=False, **options)
            except training.DivergenceError:
                return found
            found[part] = result.accuracy[:, -1]
        return found


def records_of(out: Output, benchmark: str) -> Records:
    return out.records(f"no_examples_{benchmark.replace('-', '_')}")


def _score(accuracy: Any) -> str:
    return mean_and_deviation(100 * np.mean(accuracy, 1), 1) if accuracy else "diverges"


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    benchmark: str = MNIST,
    width: int = 400,
    steps: int = 200,
    budget: int = 12,
    rows: Collection[str] = tuple(ROWS),
) -> None:
    """The Kronecker methods with EFC's head, its dynamics and meta-learned weights.

    A row is named METHOD/HEAD/PART. Each gets the same search on one class order. Rows are
    compared on the validation images of two more, and tested on five others.
    """
    if benchmark not in DATA:
        raise SystemExit(f"This part takes {' or '.join(DATA)}, not {benchmark}.")
    records, size = records_of(out, benchmark), {"width": width, "steps": steps}
    records.require("size", size | {"budget": budget})
    study, table = Study(benchmark, size, data_dir), []
    for row in (ROWS[name] for name in rows):
        if row.part == "meta-learned" and benchmark != MNIST:  # those weights take its pixels
            continue
        found = records.cell(row.name, functools.partial(study.cell, records, row, budget))
        table.append([row.name, *(_score(found.get(x)) for x in SEEDS), str(found["settings"])])
    print_table([benchmark, *SEEDS, "settings"], table)
