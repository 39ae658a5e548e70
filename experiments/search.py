"""One way to tune every method of a comparison, so that each gets the same effort."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from records import Records

from cljax import recipes, training

SEARCH_SEED = 100  # not among the seeds that are reported
Settings = dict[str, float]


def climb(
    records: Records, name: str, score: Callable[[Settings], Any], start: Settings, budget: int
) -> Settings:
    """The best of `budget` points on a grid of half decades, each a neighbour of the best so far.

    A move that gained is tried again first. `records[name]` keeps every point with its score.
    """
    tried = records.get(name, {})
    while len(tried) < budget:
        ranked = [json.loads(key) for key in sorted(tried, key=lambda key: _rank(tried[key]))]
        keys = [json.dumps(point, sort_keys=True) for point in _neighbours(ranked, start)]
        key = next(key for key in keys if key not in tried)
        records.save(name, tried | {key: float(score(json.loads(key)))})
        tried = records[name]
        print(name, key, tried[key], flush=True)
    return json.loads(min(tried, key=lambda key: _rank(tried[key])))


def runner(config: dict[str, Any], data_dir: str | None) -> Callable[..., training.Result]:
    """`run(settings, seed)`, which compiles once for all values of the settings."""
    stream = recipes.make_stream(config, data_dir)

    @jax.jit
    def run(settings: Settings, stream: Any, key: jax.Array) -> training.Result:
        method = recipes.make_method(config | settings, stream.num_classes)
        result = training.train(method, stream, key, **recipes.training_options(config, stream))
        return dataclasses.replace(result, state=None)

    return lambda settings, seed=SEARCH_SEED: run(settings, stream, jax.random.key(seed))


def _rank(score: float | None) -> float:
    return np.inf if score is None else -score


def _neighbours(ranked: list[Settings], start: Settings) -> list[Settings]:
    def level(point: Settings, name: str) -> int:
        return round(2 * np.log10(point[name] / start[name]))

    def moved(point: Settings, name: str, by: int) -> Settings:
        return point | {name: float(f"{start[name] * 10 ** ((level(point, name) + by) / 2):.2g}")}

    points = [start]
    for point in ranked:
        moves = [(name, by) for name in start for by in (1, -1)]
        # The way back was tried and lost, so this way looks uphill.
        moves.sort(key=lambda move: moved(point, move[0], -move[1]) not in ranked)
        points += [moved(point, *move) for move in moves]
    return points
