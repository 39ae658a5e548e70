"""Decides how a table's columns become a model's inputs, and reads any table in that way."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cljax import checks
from cljax._errors import InputError
from cljax.data._dataset import check_fits
from cljax.data._sheet import Sheet
from cljax.data._table_numbers import numbers_of, seconds_of
from cljax.data._table_roles import is_identifier

_MOST_CATEGORIES = 100
_log = logging.getLogger("cljax")


class Input(NamedTuple):
    """One column, in plain values that a saved model can hold."""

    name: str
    kind: str  # "number", "date" or "text"
    values: Sequence[str] = ()  # of a text: each has an input, or of two only the second
    notation: str | None = None  # the decimal mark, or what a date has first, if cells showed it

    @property
    def width(self) -> int:
        return 1 if self.kind != "text" or len(self.values) == 2 else len(self.values)


class Columns(NamedTuple):
    """A table's columns, and how those that are inputs were read."""

    names: list[str]  # all of them, in order
    label: str | None
    has_header: bool
    inputs: list[Input]


def choose_inputs(
    sheet: Sheet,
    label: str | None,
    names: Sequence[str],
    kept: Sequence[str],
    train: np.ndarray,
    notes: list[str],
) -> Columns:
    """Chooses among `names` by the training rows. `notes` gets what is left out or changed."""
    inputs = []
    for name in names:
        column = sheet.columns[name]
        keep = f"To keep it, give keep_columns={name}."
        if column.plain is None and column.missing.all():
            notes.append(f"The column {name!r} is empty, and is not used.")
        elif name not in kept and is_identifier(sheet, name, train):
            notes.append(f"The column {name!r} identifies the rows, and is not used. {keep}")
        elif not column.is_text:
            pointed = "." * (column.whole_numbers is None)
            marks = column.decimal_marks if column.plain is None else set(pointed)
            inputs.append(Input(name, "number", notation=min(marks, default=None)))
        elif seconds_of(sheet, name) is not None:
            first = min(column.dates) if len(column.dates) == 1 else None
            inputs.append(Input(name, "date", notation=first))
            _log.info("The column %r has dates, and is read as seconds.", name)
        else:
            kinds = np.unique(column.names[np.unique(column.places[train])]).tolist()
            if name not in kept and len(kinds) > min(_MOST_CATEGORIES, max(2, train.sum() // 2)):
                notes.append(f"The column {name!r} has {len(kinds)} texts, and is not used. {keep}")
                continue
            checks.fits(16 * len(kinds) * len(train), f"The column {name!r}", "Leave it out")
            inputs.append(Input(name, "text", kinds))
            if set(kinds) - {"true", "false"}:
                notes.append(f"The column {name!r} is text, and is read as {len(kinds)} kinds.")
    if not inputs:
        raise InputError(f"{sheet.paths[0]} has no column of inputs. {' '.join(notes[:3])}")
    return Columns(list(sheet.columns), label, sheet.has_header, inputs)


def encode(sheet: Sheet, inputs: Sequence[Input]) -> np.ndarray:
    """[row, input]. A text that is not among an input's values is all zeros."""

    def block(own: Input) -> np.ndarray:
        column = sheet.columns[own.name]
        if own.kind == "text":
            hot = (column.names[:, None] == np.array(own.values)[None])[column.places]
            return hot[:, -own.width :].T
        if own.kind == "number" or not pa.types.is_string(column.cells.type):
            return numbers_of(sheet, own.name, own.notation)[None]
        if (seconds := seconds_of(sheet, own.name, own.notation)) is None:
            raise InputError(
                f"{sheet.paths[0]}: the column {own.name!r} must have a date in each row, as "
                "before. Write them as 2024-12-31."
            )
        return seconds[None]

    check_fits(16 * len(sheet.numbers) * sum(own.width for own in inputs), str(sheet.paths[0]))
    return np.concatenate([block(own) for own in inputs], dtype=float).T


def decode(x: np.ndarray, inputs: Sequence[Input]) -> list[tuple[str, pa.Array]]:
    """Gives the columns back that `encode` read, with dates in seconds."""
    blocks, columns = np.split(x, np.cumsum([own.width for own in inputs])[:-1], 1), []
    for own, block in zip(inputs, blocks, strict=True):
        cells = block[:, 0]
        if own.kind == "text":
            texts = np.array(own.values if len(own.values) == 2 else ["", *own.values])
            cells = texts[np.where(block.any(1), block.argmax(1) + 1, 0)]
        columns.append((own.name, pa.array(cells)))
    return columns
