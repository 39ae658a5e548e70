"""How many tasks a data set is cut into, if the user does not say."""

from typing import Any

from cljax.data import Dataset
from cljax.data._builders import USUAL_TASKS, task_count
from cljax.recipes._setting import Config, is_auto, split_names


def num_tasks(config: Config, dataset: Dataset) -> Any:
    """The config's `tasks`, or for "auto" the default of `data.split`."""
    if not is_auto(config["tasks"]):
        return config["tasks"]
    listed = split_names(config.get("class_order"))
    classes = len(listed) if len(listed) > 1 else len(dataset.classes)
    return task_count(USUAL_TASKS, classes, config["scenario"], config.get("first_task"))
