"""A data set's training, validation and test splits, and their usual names on disk."""

import dataclasses
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cljax._errors import InputError
from cljax.data._dataset import Dataset

SPLITS = {
    "train": "training|train|trn",
    "test": "testing|test|tst",
    "validation": "validation|valid|val|dev|evaluation|eval",
}
_FILLER = "(?:set|data|dataset|images|imgs)?"


def split_named(name: str) -> str | None:
    """The split that a name such as `training_set`, `seg_test` or `ValData` speaks of."""
    words = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    found = [p for p, w in SPLITS.items() if re.search(f"(?<![a-z])({w}){_FILLER}(?![a-z])", words)]
    return found[0] if len(found) == 1 else None


def split_spelt(name: str) -> str | None:
    """The split that this names with no other word: `Test` or `test_set`, but not `test_tube`."""
    spelt = (p for p, words in SPLITS.items() if re.fullmatch(f"({words}){_FILLER}", letters(name)))
    return next(spelt, None)


def is_holdout(name: str) -> bool:
    """Whether a name speaks of held-out data, which may be for tests or for validation."""
    return re.search("h[oe]ldout", letters(name)) is not None


def letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def visible(folder: Path) -> list[Path]:
    system = ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir")
    return sorted(p for p in folder.iterdir() if p.name[0] != "." and p.name not in system)


def with_validation(dataset: Dataset, read: Callable[[], Any]) -> Dataset:
    """Adds the inputs and labels that `read` gives. If they are faulty, a run can do without."""
    try:
        x, y = read()
        return dataclasses.replace(dataset, x_validation=x, y_validation=y, channels=None)
    except InputError as error:
        logging.getLogger("cljax").warning("The validation split is not used. %s", error)
        return dataset
