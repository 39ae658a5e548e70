"""Why a run's figures may mean nothing, or may not compare with another's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cljax import methods
from cljax.data import Stream
from cljax.methods._prompts.prompted import VOTE_LEAKS
from cljax.recipes._corrections import corrections_since, has_part
from cljax.recipes._general import GENERAL, RESNETS
from cljax.recipes._rate_search import has_rate
from cljax.recipes._setting import Config, spell
from cljax.recipes._validation import has_effect, why_not
from cljax.training import Result
from cljax.training._doubts import class_doubts, stream_doubts
from cljax.training._evaluate import held_out
from cljax.training._messages import LOW_CONVERGENCE

MARK = "*"
_BUDGET = ["model", "width", "depth", "filters", "stem", "features", "backbone", "augment"]
_BUDGET += ["weights", "image_size", "lora_rank"]
_BUDGET += ["epochs", "steps", "batch_size", "grow_batch", "per_class", "validation", "schedule"]
_LATER = ["dropout", "updates", "boundaries", "shuffle", "anchored"]

Run = Mapping[str, Any]


def doubts_to_store(config: Config, stream: Stream, info: Mapping[str, Any]) -> list[str]:
    doubts = stream_doubts(stream, config["evaluate_on"]) + _convergence_doubts(info)
    rates = config.get("learning_rate"), config.get("peak_rate")
    trains = any(rates) and (config.get("backbone") == "trained" or config.get("lora_rank"))
    if trains and config.get("model") != "identity" and config.get("depth") != 0:
        for name in (name for name in ("slda", "ncm", "fecam") if has_part(config, name)):
            doubts.append(f"The features train under {name}, so its old means no longer fit them.")
    if config.get("shuffle") is False and max(map(len, stream.schedule)) > 1:
        doubts.append(
            "With shuffle=false, a stage's tasks come one after another, and not together."
        )
    votes = (value for name, value in config.items() if name.rpartition(".")[2] == "vote")
    if any(votes) and has_part(config, "l2p", "dualprompt"):
        doubts.append(VOTE_LEAKS)
    return doubts


def first_task_doubts(
    stream: Stream, result: Result, can_search: bool, config: Config | None = None
) -> list[str]:
    """A doubt if the first stage got under a quarter of the way from a constant answer to 100%.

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


def doubts_of(run: Run) -> list[str]:
    """With the faults that were mended since. A file that stores none is of the first release."""
    if "warnings" in run:
        return list(dict.fromkeys([*run["warnings"], *corrections_since(run)]))
    config = run["config"]
    doubts = class_doubts(run.get("classes", ()), config["scenario"]) + corrections_since(run)
    return doubts + _convergence_doubts(run.get("info", {})) + first_release_doubts(config)


def first_release_doubts(config: Config) -> list[str]:
    """For a run of which that release trained any part."""
    doubts = []
    if has_part(config, "efc") and config.get("activation") in ("tanh", "gelu"):
        doubts.append("This EFC turned its update round at negative activities. Train it again.")
    drifts = config.get("model") in RESNETS and config.get("statistics") != "frozen"
    if has_part(config, "slda") and drifts:
        doubts.append("Batch statistics moved the features under this slda. Train it again.")
    return doubts


def footnotes(doubts: Mapping[str, Sequence[str]]) -> list[str]:
    """One for each doubt, from those of each row by its label."""
    rows: dict[str, list[str]] = {}
    for label, own in doubts.items():
        for doubt in own:
            rows.setdefault(doubt, []).append(label)
    return [
        f"{MARK} {'' if len(labels) == len(doubts) else ', '.join(labels) + ': '}{doubt}"
        for doubt, labels in rows.items()
    ]


def budget_notes(runs: Mapping[str, Run]) -> list[str]:
    """Names what some of these runs, given by label, had more of than others."""
    budgets = {label: _budget(run) for label, run in runs.items()}
    parts = []
    for name in dict.fromkeys(name for budget in budgets.values() for name in budget):
        labels: dict[str, list[str]] = {}
        for label in [label for label, budget in budgets.items() if name in budget]:
            labels.setdefault(budgets[label][name], []).append(label)
        if len(labels) > 1:
            values = (f"{value} ({', '.join(own)})" for value, own in labels.items())
            parts.append(f"{name} is {' or '.join(values)}")
    notes = [f"Budgets differ: {'; '.join(parts)}."] if parts else []
    if 0 < len(unknown := [label for label, own in budgets.items() if not own]) < len(runs):
        notes.append(f"Budgets may differ, since none is recorded for {', '.join(unknown)}.")
    return notes


def _budget(run: Run) -> dict[str, str]:
    """Without the settings that have no effect, or that make the method what it is."""
    config = run["config"]
    entry, whole = (
        methods.registry().get(config["method"]),
        config.keys() >= set(_BUDGET) - {"lora_rank"},
    )
    budget = {}
    for name in _BUDGET + _LATER:
        idle = whole and name in ("width", "depth") and why_not(name, config, GENERAL[name].applies)
        if name in config and not idle and not (entry and name in entry.fixed):
            budget[name] = spell(config[name])
    if "weights" in budget and "weights" in run:
        budget["weights"] += f" of checksum {run['weights']['checksum'][:8]}"
    sizes = [value for name, value in config.items() if name.endswith("buffer_size")]
    return budget | ({"buffer_size": spell(sizes[0])} if sizes else {})


def _convergence_doubts(info: Mapping[str, Any]) -> list[str]:
    shares = np.array(info.get("converged", 1), float)
    if not (shares < LOW_CONVERGENCE).any():
        return []
    return [f"In one stage only {np.nanmin(shares):.0%} of the examples reached an equilibrium."]
