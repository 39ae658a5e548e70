"""Puts a table's rows in order of time."""

import logging
import re
from collections.abc import Sequence

import numpy as np

from cljax._errors import InputError
from cljax.data._sheet import Sheet
from cljax.data._table_numbers import numbers_of, seconds_of
from cljax.data._table_roles import column_named
from cljax.data._tables import LabelledRows

ROWS = "rows"  # stands for the file's own order, unless a column has that name


def in_time_order(
    rows: LabelledRows, time: str | None, kept: Sequence[str]
) -> tuple[LabelledRows, np.ndarray]:
    """Sorts the rows, and gives each one's time. That is no input, unless it is `kept`."""
    sheet = rows.sheet
    if time is None or (time == ROWS and ROWS not in sheet.columns):
        return rows, np.arange(len(rows.splits))
    name = column_named(sheet, str(time), f"the file's own order with time={ROWS}, or a column")
    if name == rows.label:
        raise InputError(f"The column {name!r} cannot be both the time and the labels.")
    times = _times(sheet, name)
    different = len(np.unique(times))
    if 1 < different <= len(times) / 3 and (times[different:] == times[:-different]).all():
        logging.getLogger("cljax").warning(
            "The column %r repeats every %d rows, as a time of day does, and the rows are sorted "
            "by it. If they were in order already, give time=%s.",
            *(name, different, ROWS),
        )
    order = np.argsort(times, stable=True)
    candidates = [own for own in rows.candidates if own != name or own in kept]
    ordered = {"sheet": sheet.take(order), "splits": rows.splits[order], "candidates": candidates}
    return rows._replace(**ordered), times[order]  # type: ignore[arg-type]


def _times(sheet: Sheet, name: str) -> np.ndarray:
    column = sheet.columns[name]
    sheet.refuse(name, column.missing[column.places], "is a missing time. Give one")
    if not column.is_text:
        return numbers_of(sheet, name)
    if (seconds := seconds_of(sheet, name)) is not None:
        return seconds
    if all(re.fullmatch(r"\d{4}-(\d\d|Q[1-4]|W\d\d)", text) for text in column.names):
        return np.argsort(np.argsort(column.names))[column.places]
    raise InputError(
        f"{sheet.paths[0]}: the column {name!r} must have a number or a date in each row, to be "
        "the time. Write dates as 2024-12-31."
    )
