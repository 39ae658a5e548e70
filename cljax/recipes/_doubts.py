"""Why the figures of a config's run may mean nothing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cljax.data import Stream
from cljax.recipes._methods import entries_of, is_registered, seen_by
from cljax.recipes._rate_search import has_rate
from cljax.recipes._setting import Config
from cljax.recipes._validation import has_effect
from cljax.training import Result
from cljax.training._doubts import stream_doubts
from cljax.training._evaluate import held_out
from cljax.training._messages import LOW_CONVERGENCE


def run_doubts(config: Config, stream: Stream, info: Mapping[str, Any]) -> list[str]:
    """Gathers the stream's, the solver's and the methods' own. The config may be partial."""
    doubts = stream_doubts(stream, config["evaluate_on"]) + convergence_doubts(info)
    for entry in entries_of(config["method"]) if is_registered(config["method"]) else ():
        doubts += entry.doubts({**config, **seen_by(entry, config)})
    if config.get("shuffle") is False and max(map(len, stream.schedule)) > 1:
        doubts.append(
            "With shuffle=false, a stage's tasks come one after another, and not together."
        )
    return doubts


def first_task_doubts(
    stream: Stream, result: Result, can_search: bool, config: Config | None = None
) -> list[str]:
    """Doubts a run whose first stage got under a quarter of the way from guessing to 100%.

    `can_search` says that the method has a rate, and that no search has chosen it.
    """
    if not stream.problem.has_classes:
        return []
    tasks, first = held_out(stream, result.evaluate_on), list(stream.schedule[0])
    labels = [np.asarray(tasks._labels)[task, : tasks.sizes[task]] for task in first]
    shares = np.array([np.bincount(y, minlength=stream.num_classes) / len(y) for y in labels])
    constant = shares.max(1).mean() if stream.scenario == "task" else shares.mean(0).max()
    learnt = result.learning_accuracy
    accuracy = np.mean(np.asarray(result.accuracy)[:, 0, first] if learnt is None else learnt[:, 0])
    if constant == 1 or not accuracy < constant + (1 - constant) / 4:
        return []
    advice = "Check that the inputs tell the classes apart, or try another method"
    if can_search:
        advice = "--tune-rate searches for a better rate"
    elif config and has_rate(config):
        unit = "steps" if config["steps"] else "epochs"
        advice = f"It may need more {unit}" if has_effect(unit, config, stream) else advice
    return [
        f"The first task was barely learnt: {accuracy:.0%}, where a constant answer scores "
        f"{constant:.0%}. {advice}."
    ]


def convergence_doubts(info: Mapping[str, Any]) -> list[str]:
    shares = np.array(info.get("converged", 1), float)
    if not (shares < LOW_CONVERGENCE).any():
        return []
    return [f"In one stage only {np.nanmin(shares):.0%} of the examples reached an equilibrium."]
