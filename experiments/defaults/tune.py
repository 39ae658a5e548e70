"""Chooses each method's default settings on validation data."""

import functools
import json
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from cljax import training
from cljax.recipes._stream import Streams
from experiments.common.records import ROOT, Output, Records
from experiments.common.runs import SEARCH_SEED, Settings
from experiments.common.search import Bounds, Values, measured, ranked, search
from experiments.defaults.grids import neighbours, walk, whole_grid
from experiments.defaults.targets import Target, chosen_targets

SEEDS = 3  # that a choice rests on
FINALISTS = 3  # the points that get them all, where fewer screen
TIE = 0.002  # scores so close count as equal: it is 12 of MNIST's validation images
MOST_EXTRA = 3  # points beyond a grid's edges
BOUNDS = {"slda": {"shrinkage": 1.0}, "gpm": {"threshold": 1.0}}
RATES = [1e-4, 5e-4, 2.5e-3]
SGD_RATES = [0.003, 0.015, 0.075]  # with a momentum of 0.9
BY_LAYER = ("kfac-ewc", "ncl", "owm", "adam-nscl")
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
    "la-maml": {"initial_rate": [0.01, 0.03, 0.1], "meta_rate": [0.01, 0.1, 1.0]},
    "icarl": {"learning_rate": [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]},
    "bic": {"learning_rate": [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]},
    "er-ace": {"learning_rate": RATES, "strength": [0.1, 0.5, 2.5, 12.5]},
    "mir": {"learning_rate": RATES, "strength": [0.1, 0.5, 2.5, 12.5]},
    "gdumb": PLAIN,
    "gem": {"learning_rate": RATES, "margin": [0.02, 0.1, 0.5, 2.5]},
    "mas": {"learning_rate": RATES, "strength": [0.01, 0.1, 1.0, 10.0]},
    "gpm": {"learning_rate": RATES, "threshold": [0.8, 0.9, 0.95, 0.99]},
    "kfac-ewc": {"learning_rate": RATES, "strength": [1e1, 1e2, 1e3, 1e4]},
    "ncl": {"learning_rate": SGD_RATES, "prior": [1e-7, 1e-6, 1e-5, 1e-4]},
    "owm": {"learning_rate": SGD_RATES, "alpha": [0.003, 0.01, 0.03, 0.1]},
    "adam-nscl": {"learning_rate": [2.5e-3, 0.012, 0.06], "threshold": [3e2, 1e3, 3e3, 1e4]},
    **dict.fromkeys(("cbp", "redo", "shrink-perturb", "l2-init"), PLAIN),
    "pnn": PLAIN,
    "hnet": {"learning_rate": RATES, "beta": [0.01, 0.1, 1.0, 10.0]},
    "pah": {"learning_rate": RATES, "strength": [0.1, 0.5, 2.5, 12.5]},
    "slda": {"shrinkage": [1e-4, 1e-3, 1e-2, 0.1, 0.3, 0.6]},
}
# These are for a pretrained network, and keep their papers' values.
UNTUNED = "ncm", "ranpac", "fecam", "l2p", "dualprompt", "coda-prompt"


def variants(method: str, target: Target) -> dict[str, Settings]:
    """Settings that each get a whole search.

    DER and GCR store logits of classes not yet seen, so it matters whether those were trained.
    So it does to the methods by layer, which hold what those outputs say of old inputs.
    With ten classes in a task, EFC's batches miss their quorum and take all of `max_steps`.
    HCGD's feedback changes Adam's steps however low its own rate is, so it may be better left out.
    NCL has its authors' Fisher.
    """
    if method == "hcgd" and target.benchmark == "split-mnist" and target.scenario != "class":
        return {method: {}, f"{method}, no feedback": {"hcgd_feedback": False}}
    fixed: Settings = {"fisher": "sampled"} if method == "ncl" else {}
    if method in ("der", "derpp", "gcr", *BY_LAYER) and target.scenario == "class":
        names = {method: "seen", f"{method}, all": "all"}
        return {name: fixed | {"active_classes": active} for name, active in names.items()}
    capped = method == "efc" and not target.benchmark.startswith("split")
    return {method: {"max_steps": 20} if capped else fixed}


def tune(records: Records, method: str, target: Target, streams: Streams) -> Settings:
    """Screens each of the method's variants, and chooses among the better one's finalists."""
    values, most, screened = GRIDS[method], BOUNDS.get(method), {}
    detours = [slow_rates(values, target.slow_peak)] if target.slow_peak else []
    propose = (
        whole_grid(values, MOST_EXTRA, most) if target.whole_grid else walk(values, most, detours)
    )
    for name, fixed in variants(method, target).items():
        run = target.runner(method, streams, evaluate_on="validation", **fixed)
        screen = functools.partial(_accuracy, run, range(target.screening_seeds))
        best = search(records, name, screen, propose)
        screened[name] = measured(records, name, screen, best) or 0, run, screen, fixed
    name = max(screened, key=lambda name: screened[name][0])
    _, run, screen, fixed = screened[name]
    best_first = ranked(records[name])
    best, finalists = best_first[0], best_first[:FINALISTS]

    def first_score(point: Settings) -> float | None:
        # A point that only breaks a tie is kept apart, or a resumed search would go on from it.
        kept_in = name if point in best_first else f"{name}: neighbours"
        return measured(records, kept_in, screen, point)

    if target.screening_seeds < SEEDS:
        more = functools.partial(_accuracy, run, range(target.screening_seeds, SEEDS))
        later_score = functools.partial(measured, records, f"{name}: other seeds", more)
        weights = target.screening_seeds, SEEDS - target.screening_seeds
        pairs = ([first_score(point) or 0, later_score(point) or 0] for point in finalists)
        scores = [float(np.average(pair, weights=weights)) for pair in pairs]
        best = steadiest(finalists, scores, values, first_score, most)
    return {key: best[key] for key in values} | fixed


def slow_rates(values: Values, most: float) -> Settings:
    """For each rate of a grid, the highest up to `most` that a walk can reach."""
    point = {name: own[0] for name, own in values.items() if name.endswith("_rate")}
    for name in point:
        while point[name] > most:
            point = neighbours(point, {name: values[name]})[-1]
    return point


def steadiest(
    points: list[Settings],
    scores: list[float],
    values: Values,
    score_of: Callable[[Settings], float | None],
    most: Bounds = None,
) -> Settings:
    """Of the points that tie for the best score, the one whose worst neighbour is the best."""
    tied = [p for p, score in zip(points, scores, strict=True) if score >= max(scores) - TIE]
    if len(tied) == 1:
        return tied[0]
    return max(tied, key=lambda p: min(score_of(n) or 0 for n in neighbours(p, values, most)))


def _accuracy(run: Callable[..., training.Result], seeds: range, point: Settings) -> float:
    runs = (run(point, SEARCH_SEED + seed) for seed in seeds)
    return round(float(np.mean([result.metrics["average_accuracy"] for result in runs])), 4)


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    seeds: int = 1,
    benchmark: str | None = None,
    scenario: str | None = None,
    rows: Collection[str] = GRIDS,
) -> None:
    """Searches each method's learning rate and main setting.

    The score is the final average accuracy on a tenth of the training set, and test accuracy is
    never computed. Points are screened on `--seeds`, and on the digits on three times as many. The
    winners are written into the package, or with `--out` into that folder.
    """
    in_package = out.results == Path(__file__).resolve().parent / "results"
    file = (ROOT / "cljax/recipes" if in_package else out.results) / "tuned.json"
    for target in chosen_targets(benchmark, scenario):
        target = target._replace(screening_seeds=seeds * target.screening_seeds)
        records = out.records(target.name)
        records.require("seeds", target.screening_seeds)
        streams = Streams(data_dir)
        for method in target.supported(rows):
            chosen = tune(records, method, target, streams)
            print(target.name, method, chosen, flush=True)
            tuned = json.loads(file.read_bytes()) if file.exists() else {}
            tuned.setdefault(target.benchmark, {}).setdefault(target.scenario, {})[method] = chosen
            (partial := file.with_suffix(f".{os.getpid()}.partial")).write_text(
                json.dumps(tuned, indent=1) + "\n"
            )
            partial.replace(file)  # other processes may be reading it
