"""Reads a table, a data frame or a table's `Dataset` by the columns that a model knows."""

import logging
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cljax._errors import InputError, first_line
from cljax.data._labels import of_one_kind, one_each
from cljax.data._names import name_of, warn_of_reading
from cljax.data._parquet import columns_of
from cljax.data._sheet import Sheet, read_sheet, sheet_of
from cljax.data._table_inputs import Columns, Input, choose_inputs, decode, encode
from cljax.data._table_numbers import numbers_of
from cljax.data._tables import class_labels, labelled_rows, tell_of
from cljax.data._time_order import in_time_order
from cljax.recipes._setting import split_names


class Table(NamedTuple):
    """A sheet, and what has been found of its columns' roles."""

    sheet: Sheet
    candidates: list[str]  # the columns that may be inputs
    label: str | None = None
    notes: Sequence[str] = ()
    columns: Columns | None = None  # if its inputs have been chosen already


def first_columns(table: Table, train: np.ndarray, keep_columns: Any) -> Columns:
    if table.columns:
        return table.columns
    notes, kept = list(table.notes), split_names(keep_columns)
    columns = choose_inputs(table.sheet, table.label, table.candidates, kept, train, notes)
    tell_of(notes, table.label)
    return columns


def stored_columns(stored: Sequence[Any]) -> Columns:
    names, label, has_header, inputs = stored
    return Columns(names, label, has_header, [Input(*own) for own in inputs])


def matched(table: Table, columns: Columns | None) -> np.ndarray:
    """Reads a model's `columns` by name, or in their order if it has learnt from arrays."""
    sheet = table.sheet
    if columns is None:
        return encode(sheet, [Input(name, "number") for name in table.candidates])
    lacking = [own.name for own in columns.inputs if own.name not in sheet.columns]
    other = [name for name in table.candidates if name not in columns.names]
    if lacking or other:
        causes = [f"lacks {_listed(lacking)}"] * bool(lacking)
        causes += [f"has {_listed(other)}, which the model does not know"] * bool(other)
        raise InputError(
            f"{sheet.paths[0]} {' and '.join(causes)}. The model reads "
            f"{_listed([own.name for own in columns.inputs])}."
        )
    for own in (own for own in columns.inputs if own.kind == "text"):
        if len(unknown := np.setdiff1d(sheet.columns[own.name].names, own.values)):
            read_as = repr(own.values[0]) if len(own.values) == 2 else "none of the known ones"
            logging.getLogger("cljax").warning(
                "The column %r has %r, which the model's first table had not. Such a value is "
                "read as %s.",
                *(own.name, str(unknown[0]), read_as),
            )
    return encode(sheet, columns.inputs)


def labelled(
    files: Mapping[Path, str],
    config: Mapping[str, Any],
    columns: Columns | None,
    classes: Container[str],
    frame: Any = None,
) -> tuple[Table, np.ndarray, np.ndarray]:
    """Gives the table, its labels and its rows' splits. A `frame` stands for the one file."""
    label = (columns and columns.label) or config["label"]
    label, kept = None if label is None else str(label), split_names(config["keep_columns"])
    sheets = [_sheet(path, label, columns, frame) for path in files]
    if columns:  # a column that has been an input stays one, whatever it now looks like
        kept = [own.name for own in columns.inputs if own.name in sheets[0].columns]
    regression = config["problem"] == "regression"
    rows = labelled_rows(sheets, files, label, kept, not regression)
    sheet, label, splits, candidates, notes = in_time_order(rows, config["time"], kept)[0]
    if regression:
        return Table(sheet, candidates, label, notes), numbers_of(sheet, label), splits
    return Table(sheet, candidates, label, notes), _labels(sheet, label, classes), splits


def unlabelled(path: Path, columns: Columns | None, frame: Any = None) -> Table:
    sheet = _sheet(path, None, columns, frame)
    if columns and not sheet.has_header and not columns.has_header:
        names = [name for name in columns.names if name != columns.label]
        if len(names) == len(sheet.columns):
            sheet = sheet._replace(columns=dict(zip(names, sheet.columns.values(), strict=True)))
    return Table(sheet, list(sheet.columns))


def decoded(x: np.ndarray, columns: Columns) -> Table:
    """Gives the table back from which `data.read` made these inputs."""
    sheet = sheet_of(decode(x, columns.inputs), Path("The Dataset"), least=1)
    return Table(sheet, list(sheet.columns), columns=columns)


def _labels(sheet: Sheet, label: str, classes: Container[str]) -> np.ndarray:
    """A cell that spells a known class, as 1.10 may, is that class and not a number."""
    column, y = sheet.columns[label], class_labels(sheet, label)
    y = of_one_kind(one_each(y, len(y), f"The column {label!r}"))
    found, firsts, places = np.unique(column.places, return_index=True, return_inverse=True)
    read = list(map(name_of, y[firsts]))
    texts = list(zip(column.names[found].tolist(), read, strict=True))
    names = [text if text in classes else name for text, name in texts]
    for text, name in texts:
        if text not in classes and name in classes and "." in name:  # it may be a new code
            warn_of_reading(text, name)
    return y if names == read else np.array(names)[places]


def _sheet(path: Path, label: str | None, columns: Columns | None, frame: Any) -> Sheet:
    if frame is None and columns is None:
        return read_sheet(path, label, least=1)
    if frame is None and columns:
        return read_sheet(path, label, columns.names, least=1, guesses_header=columns.has_header)
    try:
        is_pandas = hasattr(frame, "iloc")  # whose index is no column
        table = pa.Table.from_pandas(frame, preserve_index=False) if is_pandas else pa.table(frame)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"Cannot read the data frame: {first_line(error)}.") from None
    return sheet_of(columns_of(table, path), path, least=1)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8} more" * (len(names) > 8)
    return f"the column{'s' * (len(names) > 1)} {', '.join(map(repr, names[:8]))}{more}"
