"""The search that tunes every method of a comparison, so that each gets the same effort."""

import functools
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from experiments.common.records import Records
from experiments.common.runs import Settings

# From the points tried so far, best first, to those worth trying, in order.
Proposer = Callable[[list[Settings]], list[Settings]]


def search(
    records: Records,
    name: str,
    measure: Callable[[Settings], Any],
    propose: Proposer,
    score: Callable[[Any], float | None] = lambda measured: measured,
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
        key = json.dumps(point, sort_keys=True)
        records.save(name, tried | {key: measure(point)})
        print(name, key, score(records[name][key]), flush=True)


def ranked(tried: Mapping[str, Any], score: Callable[[Any], float | None]) -> list[Settings]:
    """A search's points, best first. A tie goes to the earlier, and a run that failed is last."""
    scores = {key: score(measured) for key, measured in tried.items()}
    order = sorted(scores, key=lambda key: np.inf if (s := scores[key]) is None else -s)
    return [json.loads(key) for key in order]


def grid(
    values: Mapping[str, Sequence[Any]], extra: int = 0, most: Mapping[str, float] | None = None
) -> Proposer:
    """Proposes every combination, then up to `extra` steps past an edge that the best lies on.

    No such step takes a setting above its bound in `most`.
    """
    points = [dict(zip(values, row, strict=True)) for row in itertools.product(*values.values())]

    def beyond(best: Settings) -> list[Settings]:
        found = []
        for name, own in values.items():
            if own[0] < best[name] < own[-1]:
                continue
            factor = (own[-1] / own[0]) ** (1 / (len(own) - 1))
            value = float(f"{best[name] * (factor if best[name] >= own[-1] else 1 / factor):.2g}")
            if value <= (most or {}).get(name, np.inf):
                found.append(best | {name: value})
        return found

    def propose(tried: list[Settings]) -> list[Settings]:
        return beyond(tried[0]) if len(points) <= len(tried) < len(points) + extra else points

    return propose


def climb(start: Settings, budget: int) -> Proposer:
    """Proposes `budget` points, half decades apart, each a neighbour of the best so far.

    A move that gained is tried again first.
    """

    def moved(point: Settings, name: str, by: int) -> Settings:
        level = round(2 * np.log10(point[name] / start[name])) + by
        return point | {name: float(f"{start[name] * 10 ** (level / 2):.2g}")}

    def propose(tried: list[Settings]) -> list[Settings]:
        points = [start]
        for point in tried:
            moves = [(name, by) for name in start for by in (1, -1)]
            # The way back was tried and lost, so this way looks uphill.
            moves.sort(key=lambda move: moved(point, move[0], -move[1]) not in tried)
            points += [moved(point, *move) for move in moves]
        return points if len(tried) < budget else []

    return propose


def tune_then_test(
    records: Records,
    validate: Callable[[Settings], Any],
    propose: Proposer,
    test: Callable[[Settings, int], Any],
    seeds: int,
) -> list[Any]:
    """What `test(settings, seed)` gives for each seed, with the settings that a search chose."""
    best = search(records, "search", validate, propose)
    records.require("settings", best)
    return [records.cell(f"seed {s}", functools.partial(test, best, s)) for s in range(seeds)]
