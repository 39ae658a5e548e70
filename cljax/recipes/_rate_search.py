"""A short search for a method's learning rate, on data that its default was not tuned for."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax import data, methods, training
from cljax._errors import InputError
from cljax.recipes._benchmarks import benchmark_of
from cljax.recipes._build import build_method, check_before_reading, dry_run
from cljax.recipes._config import override
from cljax.recipes._defaults import completed
from cljax.recipes._sections import EvaluationSettings
from cljax.recipes._setting import Config
from cljax.recipes._stream import Streams
from cljax.recipes._validation import has_effect
from cljax.training._sweep import train_points
from cljax.training._trials import Trainer

RATES = ("learning_rate", "peak_rate")  # the settings that a multiplier changes
_MULTIPLIERS = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
# What is tried next, if a multiplier wins at the edge.
_BEYOND = {0.01: 0.003, 0.03: 0.01, 0.1: 0.03, 30.0: 100.0, 100.0: 300.0, 300.0: 1000.0}
_SEED = 100  # not among those that runs usually report
# On how many tasks it trains. Unless a user asks, no later task may decide the first's rate.
BY_DEFAULT, ASKED_FOR = 1, 2
_MOST_STEPS, _MOST_FLOPS = 200_000, 2e12  # of a cheap search: a minute or so on two cores


class RateSearch(NamedTuple):
    """What a search found."""

    multiplier: float
    multipliers: list[float]
    scores: list[float]  # NaN where training diverged
    tasks: int


def tune_rate(
    config: Mapping[str, Any],
    *,
    data_dir: str | os.PathLike[str] | None = None,
    progress: bool | str = True,
) -> dict[str, Any]:
    """Gives `config` with the learning rate that does best on the first two tasks: `--tune-rate`.

    It tries six multiples of the config's rate on one seed, from 0.1 to 30, and up to three more
    while an edge wins. A score is the accuracy on the tasks so far, as a mean over their two ends,
    on the validation split or else on a tenth of the training set. Each is averaged with its
    neighbours', which counts against a rate next to one that fails. A config with no rate comes
    back as it was.
    """
    config = completed(config)
    check_before_reading(config)
    if has_rate(config):
        streams = Streams(data_dir)
        search = search_rate(streams.fitted(config), streams, progress)
        config |= multiplied(config, search.multiplier)
    return config


def has_rate(config: Config) -> bool:
    return any(config[name] for name in RATES) and has_effect("learning_rate", config)


def lacks_a_tuned_rate(config: Config) -> bool:
    """Whether its default was chosen on other inputs. A preset's suits its own."""
    borrowed = benchmark_of(config["benchmark"]).borrows_rate(config)
    return borrowed and config["preset"] is None and has_rate(config)


def is_cheap(config: Config, streams: Streams) -> bool:
    """Whether a search on the first task is. That is counted, so every machine decides alike."""
    try:
        config, stream = search_setup(config, streams, BY_DEFAULT)
        plan = dry_run(config, stream)
    except InputError:  # the run itself is sound, so there are too few examples to hold some out
        return False
    if (steps := len(_MULTIPLIERS) * plan.steps) > _MOST_STEPS:
        return False
    state = jax.tree.map(jnp.zeros_like, plan.outline.state)
    cost = training.cost(plan.method, state, stream, plan.largest_batch)
    return steps * cost.flops_per_step <= _MOST_FLOPS


def multiplied(config: Config, multiplier: float) -> dict[str, float]:
    """Multiplies the rates that a config has, without the digits that rounding adds."""
    return {k: float(f"{config[k] * multiplier:.12g}") for k in RATES if config[k] is not None}


def search_rate(
    config: Config, streams: Streams, progress: bool | str, tasks: int = ASKED_FOR, **options: Any
) -> RateSearch:
    """`options` are those of `training.sweep`."""
    config, stream = search_setup(config, streams, tasks)
    plan = dry_run(config, stream)

    def make(multiplier: Any) -> methods.Method:
        rates = {name: config[name] * multiplier for name in RATES if config[name] is not None}
        return build_method(config | rates, stream.num_classes, plan.model)

    def objective(result: training.Result) -> jax.Array:
        so_far = np.logical_or.accumulate(stream.trained)
        return result.accuracy.mean(1, where=so_far).mean()

    def points(multipliers: Iterable[float]) -> list[dict[str, float]]:
        return [{"multiplier": multiplier} for multiplier in multipliers]

    def scores_of(multipliers: Iterable[float]) -> dict[float, float]:
        trials = train_points(trainer, points(multipliers), progress)
        return {trial.settings["multiplier"]: trial.score for trial in trials}

    options |= plan.options | {"objective": objective, "progress": progress}
    with contextlib.ExitStack() as stack:
        trainer = Trainer(stack, make, stream, points(_MULTIPLIERS), [_SEED], **options)
        scores = scores_of(_MULTIPLIERS)
        # One at a time, since a rate that is far too high can keep a solver busy for minutes.
        while (best := steadiest(scores)) in _BEYOND and _BEYOND[best] not in scores:
            scores |= scores_of([_BEYOND[best]])
    method = config["method"]
    if np.isnan(scores[best]):
        raise InputError(f"{method} diverged at every rate of the search. Check the inputs' scale.")
    if best in (min(scores), max(scores)):
        warnings.warn(
            f"The best multiplier of {method}'s rate, {best:g}, is at the edge of the search. A "
            "better one may lie beyond: give the rate that it found, with --tune-rate.",
            stacklevel=1,
        )
    return RateSearch(best, sorted(scores), [scores[m] for m in sorted(scores)], tasks)


def search_setup(
    config: Config, streams: Streams, tasks: int = ASKED_FOR
) -> tuple[dict[str, Any], data.Stream]:
    """Gives a search's config and stream: the first tasks, on validation data, with no curves."""
    unwatched = dataclasses.asdict(EvaluationSettings())
    config = override({**config, **unwatched}, {"evaluate_on": "validation"})
    stream = streams.stream(config)
    tasks = ASKED_FOR if len(stream.schedule[0]) > 1 else tasks  # both are the first stage's
    first = list(dict.fromkeys(task for stage in stream.schedule for task in stage))[:tasks]
    stages = next(i for i, stage in enumerate(stream.schedule) if first[-1] in stage) + 1
    if np.ndim(config["batch_size"]):
        config["batch_size"] = config["batch_size"][:stages]
    schedule = [[task for task in stage if task in first] for stage in stream.schedule[:stages]]
    return config, stream.reschedule(schedule)


def steadiest(scores: Mapping[float, float]) -> float:
    """Picks the multiplier whose score is best with its neighbours', and of equals the nearest 1.

    If all diverged, it is the lowest.
    """
    multipliers = sorted(scores)
    own = np.array([scores[multiplier] for multiplier in multipliers])
    if np.isnan(own).all():
        return multipliers[0]
    smooth = np.convolve(np.pad(np.nan_to_num(own), 1, "edge"), [0.25, 0.5, 0.25], "valid")
    steady = np.where(np.isnan(own), -np.inf, smooth.round(6))
    nearest_first = np.argsort(abs(np.log(multipliers)))
    return multipliers[max(nearest_first, key=lambda place: steady[place])]
