"""The stability gap and the learning rate, on MNIST rotated by 0°, 80° and 160°.

    python experiments/gap_study.py search [FAMILY...]   # grids, one seed, on validation data
    python experiments/gap_study.py table [ROW...]       # the winners, on test data
    python experiments/gap_study.py rates                # constant rates from 0.001 to 1.5

Each part resumes. `gap_report.py` prints the tables and draws the figures.
"""

import argparse
import itertools
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
from records import RESULTS, Records
from search import SEARCH_SEED, runner

from cljax import recipes, training

FOLDER = RESULTS / "stability_gap"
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


def objective(point: dict[str, Any], window: str) -> float:
    """MeanFinalAcc − MeanHeight, or −∞ if the run diverged."""
    if point["accuracy"] is None:
        return -np.inf
    return point["accuracy"] - float(np.mean(point[window]["height"]))


def winner(folder: Path, family: str) -> dict[str, Any]:
    points = Records(folder / f"search-{family}.json")
    return json.loads(max(points, key=lambda key: objective(points[key], RANKED_BY[family])))


def search(args: argparse.Namespace) -> None:
    config = configure(seeds=[SEARCH_SEED], eval_examples=512, eval_every=10)
    for family in args.names or GRIDS:
        grid, records = GRIDS[family], Records(args.out / f"search-{family}.json")

        def keep(trial: training.Trial, records: Records = records) -> None:
            found = measured(jax.tree.map(lambda x: x[0], trial.result))
            key = json.dumps(trial.settings, sort_keys=True)
            records.save(
                key,
                {k: found[k] if k == "accuracy" else {"height": found[k]["height"]} for k in found},
            )

        points = [dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values())]
        if pending := [p for p in points if json.dumps(p, sort_keys=True) not in records]:
            recipes.sweep(config, pending, data_dir=args.data_dir, progress=family, on_trial=keep)
        print(family, winner(args.out, family))


def repeat(config: dict[str, Any], rates: list[float], seeds: int, file: Path, data: Any) -> None:
    """Keeps each run's metrics, and for each rate the mean of the curves that stayed finite."""
    records, train = Records(file), runner(config, data)
    records.require("config", {name: config[name] for name in records.get("config", config)})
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
        print(file.stem, rate, seed, float(result.metrics["average_accuracy"]), flush=True)


def table(args: argparse.Namespace) -> None:
    for row in args.names or ("poster", *GRIDS):
        settings = {"learning_rate": 0.2} if row == "poster" else winner(args.out, row)
        config = configure(**settings, eval_every=args.every, eval_examples=args.examples or 1024)
        seeds = args.seeds or (20 if row in ("poster", "cyclic", "plateau") else 5)
        repeat(
            config, [config["learning_rate"]], seeds, args.out / f"table-{row}.json", args.data_dir
        )


def rates(args: argparse.Namespace) -> None:
    config = configure(eval_every=args.every, eval_examples=args.examples or 512)
    repeat(config, RATES, args.seeds or 3, args.out / "rates.json", args.data_dir)


def main() -> None:
    parts = {"search": search, "table": table, "rates": rates}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("names", nargs="*", help=f"among poster (table only), {', '.join(GRIDS)}")
    parser.add_argument("--seeds", type=int, help="the poster has 20 for every rate and row")
    parser.add_argument("--examples", type=int, help="of each task; the poster has 2048")
    parser.add_argument("--every", type=int, default=5, help="away from a switch; the poster has 1")
    parser.add_argument("--data-dir")
    parser.add_argument("--out", type=Path, default=FOLDER)
    args = parser.parse_args()
    parts[args.part](args)


if __name__ == "__main__":
    main()
