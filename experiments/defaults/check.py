"""Tests the defaults on seeds that tuning did not see, each against plain training's."""

from collections.abc import Collection

import numpy as np

from cljax.recipes._benchmarks.benchmark import tuned_values
from cljax.recipes._stream import Streams
from experiments.common.records import Output, Records, mean_and_deviation, print_table
from experiments.defaults.targets import Target, chosen_targets
from experiments.defaults.tune import GRIDS


def accuracies(records: Records, method: str, target: Target, streams: Streams) -> list[float]:
    """By seed. Those of a default that has changed since are computed again."""
    settings = tuned_values(method, target.benchmark, target.scenario)
    if records.get(method, {}).get("settings") != settings:
        run = target.runner(method, streams)
        found = [run({}, seed).metrics["average_accuracy"] for seed in range(target.test_seeds)]
        records.save(method, {"settings": settings, "accuracy": found})
        print(target.name, method, records[method], flush=True)
    return records[method]["accuracy"]


def falls_short(own: list[float], plain: list[float]) -> bool:
    """Whether it is below plain training by more than plain training's standard deviation."""
    return not np.array(own, float).mean() >= np.mean(plain) - np.std(plain, ddof=1)


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    benchmark: str | None = None,
    scenario: str | None = None,
    rows: Collection[str] = GRIDS,
) -> None:
    """Each default's final test accuracy. A ↓ marks one that falls short of plain training."""
    targets, cells = chosen_targets(benchmark, scenario), {}
    for target in targets:
        records = out.records(f"tested/{target.name}")
        streams = Streams(data_dir)
        plain = accuracies(records, "sgd", target, streams)
        for method in target.supported(rows):
            own = accuracies(records, method, target, streams)
            cell = mean_and_deviation(100 * np.array(own, float), 1)
            cells[method, target] = cell + " ↓" * falls_short(own, plain)
    table = ([f"`{row}`", *(cells.get((row, target), "") for target in targets)] for row in rows)
    print_table(["", *(target.name for target in targets)], table)
