"""A table as a data set: a column of labels, and the others as inputs."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cljax._errors import InputError
from cljax.data._dataset import Dataset, replaced
from cljax.data._sheet import Sheet, joined, read_sheet
from cljax.data._splits import with_validation
from cljax.data._table_inputs import choose_inputs, encode
from cljax.data._table_numbers import numbers_of
from cljax.data._table_roles import label_column, listed, stated_splits

_log = logging.getLogger("cljax")


class LabelledRows(NamedTuple):
    """A table whose columns have their roles."""

    sheet: Sheet
    label: str
    splits: np.ndarray  # [row]: "train", "test" or "validation"
    candidates: list[str]  # the columns that may be inputs
    notes: list[str]


def read_tables(
    files: Mapping[Path, str], label: str | None, keep_columns: Sequence[str], shuffle: bool
) -> Dataset:
    """`files` have their splits, and the first is for training. A column may divide such a one."""
    sheets = [read_sheet(path, label) for path in files]
    sheet, label, splits, names, notes = labelled_rows(sheets, files, label, keep_columns)
    y, train = class_labels(sheet, label), splits == "train"
    why = "is a label that no training row has. Correct it, or remove the row"
    sheet.refuse(label, ~np.isin(y, y[train]), why)
    columns = choose_inputs(sheet, label, names, keep_columns, train, notes)
    x = encode(sheet, columns.inputs)
    examples = {split: (x[splits == split], y[splits == split]) for split in np.unique(splits)}
    try:
        dataset = Dataset(*examples["train"], *examples.get("test", ()), shuffle=shuffle)
    except InputError as error:
        raise InputError(f"{sheet.paths[0]}, with the labels of {label!r}: {error}") from None
    tell_of(notes, label)
    dataset = replaced(dataset, _columns=columns)
    if "validation" not in examples:
        return dataset
    return with_validation(dataset, lambda: examples["validation"])


def labelled_rows(
    sheets: Sequence[Sheet],
    files: Mapping[Path, str],
    label: str | None,
    keep_columns: Sequence[str],
    has_classes: bool = True,
) -> LabelledRows:
    """Joins the sheets of `files`, and finds their labels and splits."""
    label, notes = label_column(sheets[0], label, has_classes), []
    for unlabelled in (sheet for sheet in sheets if label not in sheet.columns):
        notes.append(f"{unlabelled.paths[0]} has no column {label!r}, and is not used.")
    used = [sheet for sheet in sheets if label in sheet.columns]
    sheet = joined(used) if len(used) > 1 else used[0]
    names = [name for name in sheet.columns if name != label]
    if unknown := [name for name in keep_columns if name not in names]:
        raise InputError(
            f"keep_columns names {unknown[0]!r}, which is no input of {sheet.paths[0]}. Its "
            f"columns are {listed(sheet)}."
        )
    found = {name: stated_splits(sheet, name) for name in names if name not in keep_columns}
    stated = {name: splits for name, splits in found.items() if splits is not None}
    splits = _splits(sheet, np.array([files[path] for path in sheet.paths])[sheet.files], stated)
    return LabelledRows(sheet, label, splits, [name for name in names if name not in stated], notes)


def class_labels(sheet: Sheet, name: str) -> np.ndarray:
    column = sheet.columns[name]
    why = "is a missing label. Give one, or remove the row"
    sheet.refuse(name, column.missing[column.places], why)
    texts = column.names
    if all(re.fullmatch(r"(?!0\d)[-+\d.,eE]+", text) for text in texts) and column.numeric.all():
        values = numbers_of(sheet, name)
        # 1 and 1.0 are one class, but the codes 1.1 and 1.10 are two.
        if (values == values.round()).all() or len(np.unique(values)) == len(texts):
            return values if abs(values).max() < 2**53 else texts[column.places]
    return texts[column.places]


def tell_of(notes: Sequence[str], label: str | None) -> None:
    for note in notes:
        _log.warning("%s", note)
    if label is not None:
        _log.info("The labels are the column %r.", label)


def _splits(sheet: Sheet, splits: np.ndarray, stated: Mapping[str, np.ndarray]) -> np.ndarray:
    """[row]. A row that its file or any column holds out is not trained on."""
    for name, own in stated.items():
        clash = (own != "train") & (splits != "train") & (own != splits)
        sheet.refuse(name, clash, "is not the split that the row has by its file or another column")
        splits = np.where(own == "train", splits, own)
    if "train" not in splits:
        raise InputError(f"{sheet.paths[0]} has no row to train on, by its column {min(stated)!r}.")
    return splits
