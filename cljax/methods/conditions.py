"""Common answers to when a setting has an effect, for `Entry.applies`."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

from cljax.methods._core.registry import Condition

__all__ = ["never", "nonzero", "one_of", "regulariser", "stages"]


def one_of(setting: str, *values: str) -> Condition:
    """Holds if another setting has one of these values."""
    return ", ".join(values), lambda config: config[setting] in values


def nonzero(setting: str) -> Condition:
    """Holds unless another setting is 0."""
    return f"{setting} above 0", lambda config: config[setting] != 0


def never(reason: str) -> Condition:
    """Rules out a general setting that is nothing to a method. `reason` says what it is for."""
    return reason, lambda config: False


def stages(least: int) -> Condition:
    """Holds if there are so many stages of training, or if only the data can tell."""
    return f"at least {least} stages of training", lambda config: _count_stages(config) >= least


def regulariser(factory: Callable[..., Any], weight: str) -> dict[str, list[Condition]]:
    """Gives all conditions of a method whose one term, times `weight`, begins in stage two."""
    others = {name: [stages(2), nonzero(weight)] for name in inspect.signature(factory).parameters}
    return others | {weight: [stages(2)]}


def _count_stages(config: Mapping[str, Any]) -> float:
    if "tasks" not in config and "angles" not in config:  # the data brings its own tasks
        return math.inf
    schedule = config["schedule"]
    if schedule is not None and str(schedule) != "cumulative":
        return 1 if isinstance(schedule, str) else len(schedule)
    tasks = config["tasks"] if "tasks" in config else config["angles"]
    if isinstance(tasks, str):  # "auto", until the data is read
        return math.inf
    return len(tasks) if hasattr(tasks, "__len__") else tasks
