"""The settings that say how long to train, and on what batches."""

import dataclasses
from typing import Any

from cljax import checks
from cljax.recipes._sections.model import HAS_WEIGHTS, TRAINS
from cljax.recipes._sections.section import Section, setting
from cljax.recipes._setting import Config, is_auto


def _check_steps(name: str, value: Any) -> None:
    checks.count(name, None if is_auto(value) else value, optional=True)


def _groups_tasks(config: Config) -> bool:
    schedule = config["schedule"]
    if schedule is None or isinstance(schedule, str):
        return schedule is not None
    return any(hasattr(stage, "__len__") for stage in schedule)


def _has_no_order(config: Config) -> bool:
    return "blur" not in config or config["blur"] != "gaussian"


def _has_inactive_outputs(config: Config) -> bool:
    return config["scenario"] != "task" and not config.get("same_outputs")


@dataclasses.dataclass(frozen=True)
class TrainingSettings(Section):
    group = "training"

    boundaries: bool = setting(
        True, "tell the learner when tasks begin and end; false gives it only batches"
    )
    shuffle: bool = setting(
        True,
        "false keeps the order of each task's examples, and holds the last ones out",
        ("a stream with no order of its own", _has_no_order),
    )
    updates: int = setting(1, "how many times a step moves the weights on its batch", TRAINS)
    accumulate: int = setting(1, "microbatches in which a step takes its batch, to save memory")
    augment: str | None = setting(
        None,
        "random changes to the training images: crop-flip or simclr",
        choices=("crop-flip", "simclr"),
    )
    active_classes: str = setting(
        "seen",
        "the outputs that are trained: seen, all or task",
        HAS_WEIGHTS,
        ("tasks with different classes, outside Task-IL", _has_inactive_outputs),
        choices=("seen", "all", "task"),
    )
    batch_size: Any = setting(128, "new examples in a step, or one number a stage")
    grow_batch: bool = setting(
        False,
        "multiply batch_size by the number of tasks in the stage",
        ("a stage of several tasks", _groups_tasks),
    )
    epochs: int | None = setting(3, "passes over each task's training examples")
    steps: Any = setting(
        None,
        "training steps for each task, instead of epochs; auto follows the size of a text",
        check=_check_steps,
    )
