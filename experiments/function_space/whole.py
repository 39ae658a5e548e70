"""The poster on function space at three sizes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from experiments.common.paper import Paper
from experiments.common.records import Output, Records, mean_and_deviation, print_table
from experiments.common.search import percent_by_seed
from experiments.function_space import sequential_mnist as lstm
from experiments.function_space import trajectories, working_memory

PAIRS = ("sgd", "hcgd", "adam", "hcadam")
LONG: dict[str, Any] = {"length": 784, "corrections": 5}  # as in the authors' example


def conclude(out: Output) -> None:
    """The poster has plots and no numbers, so its claims stand for them."""
    rows = [*_of_distances(out.records("trajectories")), *_of_memory(out), *_of_hcgd(out)]
    print_table(["the poster", "ours"], rows)


def _of_distances(records: Records) -> Iterator[tuple[str, str]]:
    errors = [own["error"][trajectories.SIZES.index(128)] for own in records["estimator"].values()]
    yield "The estimate is usable", f"an error of at most {max(errors):.0%} with 128 examples"
    own = records[next(iter(trajectories.VARIANTS))]
    for scale in ("between steps", "from the start"):
        ratio = np.divide(own["function"][scale], own["parameter"][scale])
        first, last = ratio[:3].mean(), ratio[-3:].mean()
        yield f"Function over parameter distance falls, {scale}", f"{first:.2g}, then {last:.2g}"
    apart = records["paths"]["function"]["apart"]
    yield "Seeds start together, and diverge", f"{apart[0]:.2f} apart, then {apart[-1]:.2f}"


def _of_memory(out: Output) -> Iterator[tuple[str, str]]:
    for folder in sorted(out.results.glob("working_memory_*")):
        both = [Records(folder / f"{name}.json") for name in ("memory", "retrain")]
        ours, theirs = (mean_and_deviation(percent_by_seed(r)[:, -1].mean(1), 1) for r in both)
        epochs = both[0]["sizes"]["epochs"]
        yield "Working memory much outperforms retraining", f"{ours} to {theirs}, {epochs} epochs"


def _of_hcgd(out: Output) -> Iterator[tuple[str, str]]:
    for folder in sorted(out.results.glob("sequential_mnist_*")):
        for corrected, plain in lstm.PLAIN.items():
            both = [Records(folder / f"{name}.json") for name in (corrected, plain)]
            sizes = both[0]["sizes"]
            at = partial(np.interp, sizes["steps"])
            ends = ([at(r["steps"], curve) for curve in percent_by_seed(r)] for r in both)
            found = " to ".join(mean_and_deviation(end, 1) for end in ends)
            size = "{steps} steps on sequences of {length}".format(**sizes)
            yield f"The correction improves {plain}", f"{found}, after {size}"


PAPER = Paper(
    {
        "quick": [
            partial(trajectories.main, images=512, epochs=6),
            partial(working_memory.main, epochs=1, per_class=128, budget=1, seeds=2),
            partial(lstm.train, steps=24, budget=0, seeds=1, rows=PAIRS),
            partial(lstm.timing, rows=PAIRS),
            lstm.report,
        ],
        "documented": [
            trajectories.main,
            working_memory.main,
            partial(working_memory.main, epochs=20, search_epochs=5, rows=("memory",)),
            # With the usual budget its search would end before it tried another rate.
            partial(working_memory.main, epochs=20, search_epochs=5, rows=("retrain",), budget=11),
            lstm.train,
            lstm.timing,
            lstm.report,
            partial(lstm.train, **LONG, steps=300, budget=0, seeds=1, rows=PAIRS),
            partial(lstm.timing, **LONG, rows=PAIRS),
            partial(lstm.report, length=784),
        ],
        "full": [
            partial(trajectories.main, images=50_000),
            partial(working_memory.main, epochs=20, search_epochs=20, budget=11),
            partial(lstm.train, **LONG, steps=18_000),
            partial(lstm.timing, **LONG),
            partial(lstm.report, length=784),
        ],
    },
    conclude,
    [
        "function-distances",
        "function-ratios",
        "working-memory",
        "sequential-mnist-28",
        "sequential-mnist-784",
    ],
)
