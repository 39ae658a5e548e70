"""What the parts of the study share: the protocol, the searches, and a table's cells."""

from typing import Any

import numpy as np

from cljax import training
from experiments.common.records import mean_and_deviation
from experiments.common.runs import Settings

HELD_OUT: Settings = {"test_share": 0.02, "validation": 0.02}
# Each method's one searched setting, and where its search begins.
SEARCHED: dict[str, dict[str, list[float]]] = {
    "sgd": {"learning_rate": [1e-3, 3e-3, 1e-2]},
    "er": {"strength": [0.3, 1.0, 3.0]},
    "derpp": {"alpha": [0.003, 0.01, 0.03]},
    "agem": {"learning_rate": [1e-3, 3e-3, 1e-2]},
    "ewc": {"strength": [3.0, 10.0, 30.0]},
    "oewc": {"strength": [3.0, 10.0, 30.0]},
    "si": {"strength": [0.3, 1.0, 3.0]},
    "lwf": {"strength": [0.3, 1.0, 3.0]},
    "function-memory": {"strength": [1.0, 3.0, 10.0]},
    "hcgd": {"hcgd_rate": [3e-4, 1e-3, 3e-3]},
}


def sizes(method: str, stored: int, batch_size: int) -> Settings:
    """So that every method keeps, or takes its Fisher from, as many sequences."""
    if method in ("ewc", "oewc"):
        return {"fisher_examples": stored}
    if method == "function-memory":
        return {"buffer_size": stored, "replay_size": batch_size}
    return {"buffer_size": stored} if method in ("er", "derpp", "agem") else {}


def losses(result: training.Result) -> Any:
    """[stage, task], of one seed, with a first row from before any training."""
    first = np.ravel(np.asarray(result.initial_loss))
    return np.vstack([first, np.asarray(result.loss).reshape(-1, len(first))])


def score(found: Any) -> float | None:
    """The final loss as a mean over all tasks, negated."""
    final = np.array(found, float)[-1].mean()
    return None if np.isnan(final) else -final


def beside(values: Any, plain: Any) -> str:
    """A change of loss over seeds, and its mean as a share of plain training's."""
    return f"{mean_and_deviation(values, 3)} ({np.mean(values) / np.mean(plain):.0%})"
