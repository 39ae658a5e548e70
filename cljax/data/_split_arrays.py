"""A split that is stored beside all examples: indices, masks, or each example's split."""

import re
from collections.abc import Callable, Collection

import numpy as np

from cljax._errors import InputError
from cljax.data._splits import SPLITS, letters, split_spelt

_ROWS = "(is|in|idxs?|index|indexes|indices|inds?|ids|rows|mask|set|split)?"
_COLUMN = "splits?|sets?|subsets?|partitions?"


def stated_split(
    names: Collection[str], load: Callable[[str], np.ndarray], size: int
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Gives each split's rows, in stored order, and the arrays that say so. Both may be empty."""
    if column := [name for name in names if re.fullmatch(_COLUMN, letters(name))]:
        rows, used = _by_column(load(column[0]), column[0], size), column[:1]
    else:
        found = {
            split: name
            for split, words in SPLITS.items()
            for name in names
            if re.fullmatch(f"{_ROWS}({words}){_ROWS}", letters(name))
        }
        rows = {split: _rows(load(name), name, size) for split, name in found.items()}
        used = list(found.values())
    if not rows:
        return {}, []
    taken = np.zeros(size, int)
    for own in rows.values():
        taken[own] += 1
    if taken.max() > 1:
        raise InputError(f"{' and '.join(used)} share the example {taken.argmax()}. Give it one.")
    if ("train" not in rows or len(rows) == 1) and not taken.all():
        rows["test" if "train" in rows else "train"] = np.flatnonzero(taken == 0)
    if "train" not in rows:
        raise InputError(f"By {' and '.join(used)}, no example is left to train on.")
    return rows, used


def _by_column(column: np.ndarray, name: str, size: int) -> dict[str, np.ndarray]:
    if column.size != size:
        raise InputError(f"{name} must give the split of each of {size} examples, or be left out.")
    texts, places = np.unique(column.ravel().astype(str), return_inverse=True)
    splits = np.array([split_spelt(text) or "" for text in texts])[places]
    if (unknown := splits == "").any():
        raise InputError(
            f"{name}[{unknown.argmax()}] is {str(texts[places[unknown.argmax()]])!r}. Make each "
            "train, test or val."
        )
    return {str(split): np.flatnonzero(splits == split) for split in np.unique(splits)}


def _rows(given: np.ndarray, name: str, size: int) -> np.ndarray:
    given = np.ravel(given)
    if given.dtype.kind in "biuf" and len(given) == size and np.isin(given, (0, 1)).all():
        return np.flatnonzero(given)
    if given.dtype.kind not in "iu" or not len(given) or given.min() < 0 or given.max() >= size:
        raise InputError(f"{name} must be a mask of {size} examples, or their indices from 0.")
    return given
