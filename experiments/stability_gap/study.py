"""The poster's study: a search for each kind of schedule, the winners, and constant rates."""

import functools
import itertools
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from cljax import recipes, training
from experiments.common.records import Output, Records
from experiments.common.runs import Settings, runner
from experiments.common.search import grid, ranked, search

WINDOWS = {"all": None, "100": 100}
RATES = [0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0, 1.5]
CYCLIC: dict[str, list[Any]] = {"lr_schedule": ["triangular2"], "steps_up": [50, 125, 250]}
GRIDS: dict[str, dict[str, list[Any]]] = {
    "constant": {"learning_rate": RATES},
    "cyclic": CYCLIC | {"learning_rate": [0.001, 0.01, 0.05], "peak_rate": [0.3, 0.5, 1.0]},
    "momentum": CYCLIC
    | {"cycle_momentum": [True], "learning_rate": [0.001, 0.01], "peak_rate": [0.1, 0.3, 1.0]},
    "plateau": {
        "lr_schedule": ["plateau"],
        "peak_rate": [0.5],
        "learning_rate": [0.01, 0.05],
        "plateau_factor": [1.2, 1.5, 2.0],
        "plateau_patience": [5, 10, 20],
    },
}
# As on the poster, a cycle's later dips do not count against it.
RANKED_BY = {"constant": "all", "cyclic": "100", "momentum": "100", "plateau": "all"}


def configure(**settings: Any) -> dict[str, Any]:
    settings["eval_around"] = [4, 100]
    return recipes.configure("sgd", "rotated-mnist", preset="stability-gap", **settings)


@jax.jit
def measured(result: training.Result) -> dict[str, Any]:
    assert result.curves is not None
    found: dict[str, Any] = {"accuracy": result.metrics["average_accuracy"]}
    for name, window in WINDOWS.items():
        lange = {k: v for k, v in result.curves.metrics(window, 5).items() if "gap" not in k}
        found[name] = result.curves.gaps(window, 5)._asdict() | lange
    return found


def objective(family: str, point: dict[str, Any]) -> float | None:
    """MeanFinalAcc − MeanHeight, or None if the run diverged."""
    if point["accuracy"] is None:
        return None
    return point["accuracy"] - float(np.mean(point[RANKED_BY[family]]["height"]))


def winner(out: Output, family: str) -> Settings:
    if family not in (records := out.records("search")):
        raise SystemExit(f"Run the search first: {records.file} has none for {family}.")
    return ranked(records[family], functools.partial(objective, family))[0]


def tune(out: Output, *, data_dir: str | None = None, rows: Collection[str] = GRIDS) -> None:
    """Searches a grid for each kind of schedule, with one seed, on validation data."""
    config = functools.partial(
        configure, eval_examples=512, eval_every=10, evaluate_on="validation"
    )
    stream = functools.cache(lambda: recipes.make_stream(config(), data_dir))
    run = functools.cache(lambda **fixed: runner(config(**fixed), data_dir, stream))

    def measure(point: Settings) -> dict[str, Any]:
        fixed = {k: v for k, v in point.items() if isinstance(v, str | bool)}
        found = measured(run(**fixed)({k: v for k, v in point.items() if k not in fixed}))
        heights = {window: {"height": found[window]["height"]} for window in WINDOWS}
        return heights | {"accuracy": found["accuracy"]}

    for family in rows:
        score = functools.partial(objective, family)
        print(family, search(out.records("search"), family, measure, grid(GRIDS[family]), score))


def repeat(
    records: Records, config: Settings, rates: list[float], seeds: int, data_dir: str | None
) -> None:
    """Keeps each run's metrics, and for each rate the mean of the curves that stayed finite."""
    train = runner(config, data_dir)
    records.require_config(config)
    for seed, rate in itertools.product(range(seeds), rates):
        own = records.get(str(rate), {"runs": [], "mean": 0.0, "finite": 0})
        if seed < len(own["runs"]):
            continue
        result = train({"learning_rate": rate}, seed)
        assert result.curves is not None
        if result.failure.stage < 0:
            own["finite"] += 1
            mean = np.array(own["mean"], float)
            own["mean"] = mean + (np.asarray(result.curves.accuracy) - mean) / own["finite"]
        own["runs"].append(measured(result))
        records.require("steps", result.curves.steps)
        records.save(str(rate), own)
        print(records.file.stem, rate, seed, float(result.metrics["average_accuracy"]), flush=True)


def table(
    out: Output,
    *,
    data_dir: str | None = None,
    seeds: int | None = None,
    examples: int = 1024,
    every: int = 5,
    rows: Collection[str] = ("poster", *GRIDS),
) -> None:
    """Tests the search's winners: the poster's rows on 20 seeds, and the others on 5.

    The poster has `--examples 2048 --every 1`.
    """
    for row in rows:
        settings = {"learning_rate": 0.2} if row == "poster" else winner(out, row)
        config = configure(**settings, eval_every=every, eval_examples=examples)
        count = seeds or (20 if row in ("poster", "cyclic", "plateau") else 5)
        repeat(out.records(f"table-{row}"), config, [config["learning_rate"]], count, data_dir)


def rates(
    out: Output, *, data_dir: str | None = None, seeds: int = 3, examples: int = 512, every: int = 5
) -> None:
    """Tests constant rates from 0.001 to 1.5.

    The poster has `--seeds 20 --examples 2048 --every 1`.
    """
    config = configure(eval_every=every, eval_examples=examples)
    repeat(out.records("rates"), config, RATES, seeds, data_dir)
