"""A table as a data set: a column of labels, and the others as inputs."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cljax import checks
from cljax._errors import InputError
from cljax.data._dataset import Dataset, check_fits
from cljax.data._sheet import Sheet, joined, read_sheet
from cljax.data._splits import with_validation
from cljax.data._table_numbers import numbers_of, seconds_of
from cljax.data._table_roles import is_identifier, label_column, listed, stated_splits

_MOST_CATEGORIES = 100

_log = logging.getLogger("cljax")


def read_tables(
    files: Mapping[Path, str], label: str | None, keep_columns: Sequence[str], shuffle: bool
) -> Dataset:
    """`files` have their splits, and the first is for training. A column may divide such a one."""
    sheets = [read_sheet(path, label) for path in files]
    label, notes = label_column(sheets[0], label), []
    for unlabelled in (sheet for sheet in sheets if label not in sheet.columns):
        notes.append(f"{unlabelled.paths[0]} has no column {label!r}, and is not used.")
    sheets = [sheet for sheet in sheets if label in sheet.columns]
    sheet = joined(sheets) if len(sheets) > 1 else sheets[0]
    names = [name for name in sheet.columns if name != label]
    if unknown := [name for name in keep_columns if name not in names]:
        raise InputError(
            f"keep_columns names {unknown[0]!r}, which is no input of {sheet.paths[0]}. Its "
            f"columns are {listed(sheet)}."
        )
    found = {name: stated_splits(sheet, name) for name in names if name not in keep_columns}
    stated = {name: splits for name, splits in found.items() if splits is not None}
    splits = _splits(sheet, np.array([files[path] for path in sheet.paths])[sheet.files], stated)
    y, train = _labels(sheet, label), splits == "train"
    why = "is a label that no training row has. Correct it, or remove the row"
    sheet.refuse(label, ~np.isin(y, y[train]), why)
    x = _inputs(sheet, [name for name in names if name not in stated], keep_columns, train, notes)
    examples = {split: (x[splits == split], y[splits == split]) for split in np.unique(splits)}
    try:
        dataset = Dataset(*examples["train"], *examples.get("test", ()), shuffle=shuffle)
    except InputError as error:
        raise InputError(f"{sheet.paths[0]}, with the labels of {label!r}: {error}") from None
    for note in notes:
        _log.warning("%s", note)
    _log.info("The labels are the column %r.", label)
    if "validation" not in examples:
        return dataset
    return with_validation(dataset, lambda: examples["validation"])


def _splits(sheet: Sheet, splits: np.ndarray, stated: Mapping[str, np.ndarray]) -> np.ndarray:
    """[row]. A row that its file or any column holds out is not trained on."""
    for name, own in stated.items():
        clash = (own != "train") & (splits != "train") & (own != splits)
        sheet.refuse(name, clash, "is not the split that the row has by its file or another column")
        splits = np.where(own == "train", splits, own)
    if "train" not in splits:
        raise InputError(f"{sheet.paths[0]} has no row to train on, by its column {min(stated)!r}.")
    return splits


def _labels(sheet: Sheet, name: str) -> np.ndarray:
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


def _inputs(
    sheet: Sheet, names: list[str], kept: Sequence[str], train: np.ndarray, notes: list[str]
) -> np.ndarray:
    """What is left out or changed gets a line in `notes`. Training rows alone decide which."""
    blocks = []
    for name in names:
        column = sheet.columns[name]
        keep = f"To keep it, give keep_columns={name}."
        if column.plain is None and column.missing.all():
            notes.append(f"The column {name!r} is empty, and is not used.")
        elif name not in kept and is_identifier(sheet, name, train):
            notes.append(f"The column {name!r} identifies the rows, and is not used. {keep}")
        elif not column.is_text:
            blocks.append(numbers_of(sheet, name)[:, None])
        elif (seconds := seconds_of(sheet, name)) is not None:
            blocks.append(seconds[:, None])
            _log.info("The column %r has dates, and is read as seconds.", name)
        else:
            kinds = np.unique(column.names[np.unique(column.places[train])])
            if name not in kept and len(kinds) > min(_MOST_CATEGORIES, max(2, train.sum() // 2)):
                notes.append(f"The column {name!r} has {len(kinds)} texts, and is not used. {keep}")
                continue
            checks.fits(16 * len(kinds) * len(train), f"The column {name!r}", "Leave it out")
            hot = (column.names[:, None] == kinds[None])[column.places]
            blocks.append(hot[:, 1:] if len(kinds) == 2 else hot)
            if set(kinds) - {"true", "false"}:
                notes.append(f"The column {name!r} is text, and is read as {len(kinds)} kinds.")
    if not blocks:
        raise InputError(f"{sheet.paths[0]} has no column of inputs. {' '.join(notes[:3])}")
    check_fits(16 * sum(block.size for block in blocks), str(sheet.paths[0]))
    return np.concatenate([block.T for block in blocks], dtype=float).T
