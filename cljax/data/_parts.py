"""The usual names of a data set's training, validation and test parts."""

import dataclasses
import logging
import re
from collections.abc import Callable
from typing import Any

from cljax._errors import InputError
from cljax.data._dataset import Dataset

PARTS = {
    "train": "training|train|trn",
    "test": "testing|test|tst",
    "validation": "validation|valid|val|dev|evaluation|eval",
}
_FILLER = "(?:set|data|dataset|images|imgs)?"


def part_named(name: str) -> str | None:
    """The part that a name such as `training_set`, `seg_test` or `ValData` speaks of."""
    words = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    found = [p for p, w in PARTS.items() if re.search(f"(?<![a-z])({w}){_FILLER}(?![a-z])", words)]
    return found[0] if len(found) == 1 else None


def with_validation(dataset: Dataset, read: Callable[[], Any]) -> Dataset:
    """Adds the inputs and labels that `read` gives. If they are faulty, a run can do without."""
    try:
        x, y = read()
        return dataclasses.replace(dataset, x_validation=x, y_validation=y, channels=None)
    except InputError as error:
        logging.getLogger("cljax").warning("The validation split is not used. %s", error)
        return dataset
