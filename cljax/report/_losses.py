"""What tables show of a run whose results hold a loss, as those of text do."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cljax.report._numbers import Estimate, plus_minus

LOSS_UNITS = "Losses are for each target, such as a token. They and perplexities are not percent."
_TITLES = {
    "perplexity": "perplexity",
    "average_loss": "loss",
    "loss_forgetting": "loss forgetting",
    "untrained_loss_rise": "rise in untrained",
    "loss_gap_height": "loss gap",
}
_MOST_TASKS = 8


def loss_scores(run: Mapping[str, Any]) -> dict[str, Estimate]:
    """Gives them by their columns' titles."""
    if "loss" not in run:
        return {}
    return {title: Estimate.of(run["metrics"].get(name), 3) for name, title in _TITLES.items()}


def final_by_task(runs: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """Gives the titles, a row from before any training, and one for each run."""
    names = task_names(runs[0])
    losses = [("before training", np.array(runs[0]["initial_loss"], float))]
    losses += [(run["config"]["method"], np.array(run["loss"], float)[:, -1]) for run in runs]
    rows = [["", *names]] + [[label, *(plus_minus(x, 3) for x in own.T)] for label, own in losses]
    more = ["…"] if len(names) > _MOST_TASKS else []
    return [row[: 1 + _MOST_TASKS] + more for row in rows]


def task_names(run: Mapping[str, Any]) -> list[str]:
    """A corpus's tasks have names, and others only numbers."""
    if "loss" in run and isinstance(run["classes"][0][0], str):
        return [name for (name,) in run["classes"]]
    return [f"task {task}" for task in range(len(run["classes"]))]
