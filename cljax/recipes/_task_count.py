"""How many tasks a data set is cut into, if the user does not say."""

from typing import Any

from cljax.data import Dataset
from cljax.recipes._setting import Config, is_auto, split_names

_MOST_TASKS = 5


def num_tasks(config: Config, dataset: Dataset) -> Any:
    """The config's `tasks`, or for "auto" up to five of two classes or more.

    A task of one class has nothing to tell apart, unless earlier tasks' classes compete with it.
    So only in Class-IL may the last task have one.
    """
    if not is_auto(config["tasks"]):
        return config["tasks"]
    listed = split_names(config.get("class_order"))
    classes = len(listed) if len(listed) > 1 else len(dataset.classes)
    first = config.get("first_task")
    rest = max(0, classes - (first or 0))
    pairs = (rest + (config["scenario"] == "class")) // 2
    return min(_MOST_TASKS, max(pairs, rest > 0) + (first is not None))
