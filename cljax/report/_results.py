"""Reads what tables and figures need out of a run's loaded results."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cljax._store.results import is_from_python

Run = Mapping[str, Any]


def evaluated_stages(results: Mapping[str, Any]) -> list[int]:
    """Gives the stage after which each row of its accuracies was taken."""
    return results.get("evaluated") or list(range(len(results["accuracy"][0])))


def begun(results: Run, stages: Sequence[int]) -> np.ndarray:
    """[stage, task]: whether the task has been trained on by the end of each of these stages."""
    first = np.full(len(results["classes"]), np.inf)
    for stage, tasks in enumerate(results["schedule"]):
        np.minimum.at(first, tasks, stage)
    return first[None] <= np.array(stages)[:, None]


def config_for_title(runs: Iterable[Run]) -> Mapping[str, Any]:
    """Picks one of runs on the same examples. The command's know their benchmark."""
    return min(runs, key=is_from_python)["config"]
