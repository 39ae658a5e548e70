"""Common answers to when a setting has an effect, for `Entry.applies` and the general settings."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from cljax.methods._core.registry import Condition


def one_of(setting: str, *values: str) -> Condition:
    return ", ".join(values), lambda config: config[setting] in values


def nonzero(setting: str) -> Condition:
    return f"{setting} above 0", lambda config: config[setting] != 0


def never(reason: str) -> Condition:
    """For a general setting that is nothing to a method. `reason` says what it is for."""
    return reason, lambda config: False


def stages(least: int) -> Condition:
    return f"at least {least} stages of training", lambda config: _count_stages(config) >= least


def regulariser(factory: Callable[..., Any], weight: str) -> dict[str, list[Condition]]:
    """For a method whose one term begins with the second stage, and is multiplied by `weight`."""
    others = {name: [stages(2), nonzero(weight)] for name in inspect.signature(factory).parameters}
    return others | {weight: [stages(2)]}


def _count_stages(config: Mapping[str, Any]) -> int:
    # A text's tasks are not known until its folder is read. A message names the settings that were
    # indexed, and `get` keeps the benchmark out of it.
    if config.get("benchmark") == "text":
        return sys.maxsize
    schedule = config["schedule"]
    if schedule is not None and str(schedule) != "cumulative":
        return 1 if isinstance(schedule, str) else len(schedule)
    tasks = config["tasks"] if "tasks" in config else config["angles"]
    if isinstance(tasks, str):  # "auto", until the data is read
        return sys.maxsize
    return len(tasks) if hasattr(tasks, "__len__") else tasks
