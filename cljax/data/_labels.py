"""Labels as people store them, brought to one for each example."""

import re
import unicodedata
from typing import Any

import numpy as np

from cljax._errors import InputError

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FEW = 100  # fractional labels are taken for measurements if there are more, and few repeat


def as_array(rows: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(rows)
    except ValueError:
        shapes = [np.asarray(row, object).shape for row in rows]
        i = next((i for i, shape in enumerate(shapes) if shape != shapes[0]), 0)
        found = f"[0] is {shapes[0]} and [{i}] is {shapes[i]}" if i else "their own rows differ"
        raise InputError(f"In {name}, examples must all have one shape, but {found}.") from None


def one_each(given: Any, count: int, name: str) -> np.ndarray:
    """`count` labels: int64 if they are whole numbers, and otherwise floats or strings."""
    y = as_array(given, name)
    if y.dtype == object:
        items = y.ravel().tolist()
        _refuse(np.array([item is None or item != item for item in items]), name, "is missing")
        y = as_array(y.tolist(), name)
    if y.shape in ((count, 1), (1, count)):
        y = y.ravel()
    elif y.ndim == 2 and len(y) == count and y.dtype.kind in "biuf":
        hot = y == 1
        _refuse((hot.sum(1) != 1) | (~hot & (y != 0)).any(1), name, "is not one-hot")
        y = hot.argmax(1)
    if y.shape != (count,) or y.dtype.kind not in "biufSUT":
        raise InputError(
            f"{name} must hold one label for each of {count} inputs, got {y.dtype} {y.shape}."
        )
    if y.dtype.kind in "SUT":
        return _names(y, name)
    _refuse(~np.isfinite(y), name, "is NaN or infinite")
    if y.dtype.kind != "f" or (y == y.round()).all():
        return y.astype(np.int64)
    if (different := len(np.unique(y))) > max(_FEW, count // 2) or different == count > 2:
        raise InputError(
            f"{name} has {different} different fractions, so it holds no classes. "
            "Give the setting problem=regression, or make a regression stream with data.from_tasks."
        )
    return y.astype(str).astype(float)  # the same whether it was stored in 32 bits or in 64


def of_one_kind(labels: np.ndarray) -> np.ndarray:
    """Strings that all spell whole numbers become those, so that 10 follows 9."""
    spelt = labels.dtype.kind == "U" and all(map(_INTEGER.fullmatch, np.unique(labels)))
    return labels.astype(np.int64) if spelt else labels


def _names(y: np.ndarray, name: str) -> np.ndarray:
    different, places = np.unique(y, return_inverse=True)
    try:
        texts = [t.decode() if isinstance(t, bytes) else t for t in different.tolist()]
    except UnicodeDecodeError as error:
        raise InputError(f"{name} has the label {error.object!r}, which is not UTF-8.") from None
    y = np.array([unicodedata.normalize("NFC", text).strip() for text in texts])[places]
    _refuse(y == "", name, "is empty")
    return y


def _refuse(bad: np.ndarray, name: str, what: str) -> None:
    if bad.any():
        raise InputError(f"{name}[{bad.argmax()}] {what}.")
