"""The search that tunes every method of a comparison, so that each gets the same effort."""

import functools
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cljax.training._study import Range, Study, edge_notes
from cljax.training._sweep import grid_points
from experiments.common.records import Records
from experiments.common.runs import Settings

# From the points tried so far, best first, to those worth trying, in order.
Proposer = Callable[[list[Settings]], list[Settings]]
Values = Mapping[str, Sequence[Any]]  # a grid's, for each setting
Bounds = Mapping[str, float] | None


def search(
    records: Records,
    name: str,
    measure: Callable[[Settings], Any],
    propose: Proposer,
    score: Callable[[Any], float | None] = lambda found: found,
) -> Settings:
    """The best point, after measuring the first new proposal until there is none.

    `records[name]` keeps what each point measured, so the search resumes.
    """
    while True:
        tried = records.get(name, {})
        best_first = ranked(tried, score)
        point = next((p for p in propose(best_first) if p not in best_first), None)
        if point is None:
            return best_first[0]
        measured(records, name, measure, point)


def measured(
    records: Records, name: str, measure: Callable[[Settings], Any], point: Settings
) -> Any:
    """What `records[name]` has for the point, which is measured if it is new."""
    if (key := json.dumps(point, sort_keys=True)) not in records.get(name, {}):
        records.save(name, records.get(name, {}) | {key: measure(point)})
        print(name, key, records[name][key], flush=True)
    return records[name][key]


def ranked(
    tried: Mapping[str, Any], score: Callable[[Any], float | None] = lambda found: found
) -> list[Settings]:
    """A search's points, best first. A tie goes to the earlier, and a run that failed is last."""
    scores = {key: score(found) for key, found in tried.items()}
    order = sorted(scores, key=lambda key: np.inf if (s := scores[key]) is None else -s)
    return [json.loads(key) for key in order]


def each_of(points: list[Settings]) -> Proposer:
    return lambda tried: points


def grid(values: Values) -> Proposer:
    return each_of(grid_points(values))


def middle(values: Values) -> Settings:
    return {name: own[(len(own) - 1) // 2] for name, own in values.items()}


def around(start: Settings, budget: int | None = None, most: Bounds = None) -> Proposer:
    """Proposes `start`, and then what the study of `cljax sweep --search` does, within a factor.

    That is 10 for a budget of 4 points, and 100 for 8 or more. By default there are 6 a setting.
    """
    budget = budget or 6 * len(start)
    factor = 10 ** min(max(budget / 4, 1), 2)
    ranges = {
        name: Range(value / factor, min(value * factor, (most or {}).get(name, np.inf)))
        for name, value in start.items()
    }

    def propose(tried: list[Settings]) -> list[Settings]:
        if len(tried) >= budget:
            for note in edge_notes(ranges, tried[0]):
                print(note, file=sys.stderr)
            return []
        study = Study(ranges, budget)
        for place, point in enumerate(tried):  # its sampler goes by their order alone
            study.add(point, -place)
        proposal = study.ask()
        return [start, *([proposal.point] if proposal else ())]

    return propose


def tune_then_test(
    records: Records,
    validate: Callable[[Settings], Any],
    propose: Proposer | Settings,
    test: Callable[[Settings, int], Any],
    seeds: int,
    score: Callable[[Any], float | None] = lambda found: found,
) -> list[Any]:
    """What `test(settings, seed)` gives for each seed, with settings that are searched or given.

    Once a search has chosen them, they stay.
    """
    best: Any = propose
    if callable(propose):
        best = records.get("settings") or search(records, "search", validate, propose, score)
    records.require("settings", best)
    return [records.cell(f"seed {s}", functools.partial(test, best, s)) for s in range(seeds)]


def by_seed(records: Records) -> list[Any]:
    """What `tune_then_test` has kept of its tests."""
    return [found for key, found in records.items() if key.startswith("seed ")]


def percent_by_seed(records: Records) -> np.ndarray:
    """The accuracies that `tune_then_test` has kept."""
    return 100 * np.array(by_seed(records), float)
