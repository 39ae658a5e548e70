"""A table's named columns, from one file or from a file for each part."""

import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cljax._errors import InputError
from cljax.data._cells import Column, as_column, read_cells

_MISSING = r"^(|\?|n/?a|nan|null|<na>|#[a-z/0]+[!?]|#n/a)$"


class Sheet(NamedTuple):
    """The rows that hold anything, without the header."""

    columns: dict[str, Column]
    files: np.ndarray  # [row]: the path that it is from
    numbers: np.ndarray  # [row]: its number there, as a spreadsheet shows it
    delimiter: str

    def place(self, name: str, row: int) -> str:
        return f"{self.files[row]}, row {self.numbers[row]}, column {name!r}"


def read_sheet(path: Path, label: str | None) -> Sheet:
    """Without a header, the columns are `column1`, `column2` and so on."""
    cells, delimiter, first = read_cells(path)
    filled = np.stack([pc.not_equal(column, "").to_numpy(False) for column in cells])
    filled[:, : np.argmax(filled.sum(0) > 1) * (len(cells) > 2)] = False  # a title has one cell
    rows = np.flatnonzero(filled.any(0))
    if len(rows) < 3 or filled.any(1).sum() < 2:
        raise InputError(
            f"{path} needs rows of examples, with a label and at least one other column. Part the "
            "cells by commas, semicolons or tabs."
        )
    whole = {i: as_column(cells[i]).rows(rows) for i in np.flatnonzero(filled.any(1))}
    header = _has_header(list(whole.values()), label)
    columns: dict[str, Column] = {}
    for i, column in whole.items():
        name = unicodedata.normalize("NFC", column.cell(0)) if header else f"column{i + 1}"
        name = name.removeprefix("# ") or f"Unnamed: {i}"  # as NumPy writes a header, and pandas
        if name in columns:
            raise InputError(f"{path} has two columns named {name!r}. Rename or remove one.")
        columns[name] = column.rows(np.arange(header, len(rows)))
    return Sheet(columns, np.full(len(rows) - header, path), first + rows[header:], delimiter)


def joined(sheets: list[Sheet]) -> Sheet:
    """Columns are matched by name."""
    first = sheets[0]
    for other in sheets:
        if odd := first.columns.keys() ^ other.columns.keys():
            raise InputError(
                f"Only one of {first.files[0]} and {other.files[0]} has the column {min(odd)!r}. "
                "Give them the same ones."
            )
    parts = ([sheet.columns[name] for sheet in sheets] for name in first.columns)
    columns = [as_column(pa.concat_arrays([c.texts.take(c.places) for c in own])) for own in parts]
    files, numbers = (np.concatenate([sheet[i] for sheet in sheets]) for i in (1, 2))
    return Sheet(dict(zip(first.columns, columns, strict=True)), files, numbers, first.delimiter)


def is_text(column: Column) -> bool:
    """A column whose filled cells are mostly numbers is one of numbers, with faults."""
    words = ~column.numeric & ~missing(column)
    outnumbered = column.numeric[column.places].sum() < words[column.places].sum()
    return outnumbered and column.numeric.sum() <= max(10, words.sum())


def missing(column: Column) -> np.ndarray:
    """[text]: whether it is empty, or one of the usual marks for no value."""
    return pc.match_substring_regex(column.texts, _MISSING, ignore_case=True).to_numpy(False)


def _has_header(columns: list[Column], label: str | None) -> int:
    """1 if a first cell is unlike the rest of its column, or the cells count the columns."""
    tops = [column.cell(0) for column in columns]
    for column, top in zip(columns, tops, strict=True):
        if column.numeric[column.places[0]]:
            continue
        alone = (column.places == column.places[0]).sum() == 1
        few_valued = 2 * len(column.texts) <= len(column.places) + 2
        if top == label or not is_text(column) or (alone and few_valued):
            return 1
    counted = [str(i) for i in range(len(tops) + 1)]
    named = any(re.fullmatch("(?i)labels?|target|class", top) for top in tops)
    return int(named or tops in (counted[:-1], counted[1:]))
