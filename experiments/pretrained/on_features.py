"""The methods that learn from DINOv2-small's frozen features."""

import functools
import time
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from cljax import data, recipes, training
from cljax.recipes._benchmarks.schedule import scheduled
from experiments.common.records import Output, Records
from experiments.common.runs import SEARCH_SEED, Settings, runner
from experiments.common.search import around, middle, tune_then_test
from experiments.defaults.tune import BOUNDS, GRIDS
from experiments.pretrained.images import features_of, first_images, sized_records

PROTOCOLS: dict[str, Settings] = {
    "B0": {"num_tasks": 10},
    "B50": {"num_tasks": 6, "first_task": 50},
}
_NETWORK = {"depth": 1, "width": 512, "batch_size": 64, "epochs": 10}
_REPLAY = _NETWORK | {"buffer_size": 500}
# Each row's fixed settings, and a grid in whose middle its search starts.
ROWS: dict[str, tuple[Settings, dict[str, list[float]]]] = {
    "ncm": ({}, {}),
    "fecam": ({}, {"shrinkage": [0.3, 1.0, 3.0]}),
    "ranpac": ({}, {}),
    "slda": ({}, GRIDS["slda"]),
    "icarl": (_REPLAY, GRIDS["icarl"]),
    "bic": (_REPLAY, GRIDS["bic"]),
    "derpp": (_REPLAY, GRIDS["derpp"]),
    "efc": (_NETWORK | {"max_steps": 20}, GRIDS["efc"]),
    "sgd": (_NETWORK, GRIDS["sgd"]),
    "joint": (_NETWORK, GRIDS["joint"]),
}


def stream_of(features: data.Dataset, protocol: str, standardised: bool = False) -> data.Stream:
    normalize = "always" if standardised else False
    return data.split(features, **PROTOCOLS[protocol], class_order="pycil", normalize=normalize)


def figures(result: training.Result) -> dict[str, float]:
    names = {"last": "pooled_accuracy", "incremental": "average_incremental_accuracy"}
    return {short: float(result.metrics[name]) for short, name in names.items()}


def row(records: Records, name: str, protocol: str, features: Any, seeds: int) -> None:
    """`features()` gives the data set. A network's inputs are standardised."""
    fixed, values = ROWS[name]
    config = recipes.configure(name, "split-cifar100", **fixed)

    @functools.cache
    def stream() -> data.Stream:
        return scheduled(stream_of(features(), protocol, bool(fixed)), config["schedule"])

    validate, test = (runner(config | {"evaluate_on": on}, None, stream) for on in _PARTS)
    # A network may collapse on one seed and not on the next, so one seed cannot choose for it.
    choosing = range(SEARCH_SEED, SEARCH_SEED + (seeds if fixed else 1))
    tune_then_test(
        records,
        lambda point: np.mean([figures(validate(point, seed))["last"] for seed in choosing]),
        around(middle(values), most=BOUNDS.get(name)) if values else {},
        lambda point, seed: figures(test(point, seed)),
        seeds if fixed or name == "ranpac" else 1,  # the others draw nothing
    )
    if protocol == "B0":
        records.cell("cost", lambda: cost(config | records["settings"], stream()))


_PARTS = "validation", "test"


def cost(config: Settings, stream: data.Stream) -> dict[str, float]:
    """Of one more run. The seconds are the processor's, with compilation."""
    method, start = recipes.make_method(config, stream.num_classes), time.process_time()
    options = recipes.training_options(config, stream)
    state = jax.tree.map(
        lambda x: np.asarray(x)[0], training.run(method, stream, progress=False, **options).state
    )
    seconds = time.process_time() - start
    return training.cost(method, state, stream, config["batch_size"])._asdict() | {
        "seconds": seconds
    }


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    per_class: int = 50,
    tested: int = 20,
    image_size: int = 224,
    seeds: int = 3,
    rows: Collection[str] = ROWS,
) -> None:
    """The methods on frozen features, in 10 tasks and from 50 classes.

    Each is searched on validation images, with 6 points for each of its settings. The whole data
    set is --per-class 490 --tested 100.
    """

    @functools.cache
    def features() -> data.Dataset:
        images = first_images(data.load("cifar100", data_dir), per_class, tested)
        return features_of(images, image_size)

    for protocol in PROTOCOLS:
        for name in rows:
            records = sized_records(out, f"{protocol}/{name}", per_class, tested, image_size)
            row(records, name, protocol, features, seeds)
