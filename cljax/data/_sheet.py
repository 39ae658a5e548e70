"""A table's named columns, from one file or from several."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cljax._errors import InputError
from cljax.data._column import Column
from cljax.data._delimited import read_cells
from cljax.data._parquet import read_parquet

_HEAD = 200  # rows of numbers that show whether the first is a header


class Sheet(NamedTuple):
    """The rows that hold anything, without the header."""

    columns: dict[str, Column]
    paths: list[Path]
    files: np.ndarray  # [row]: which of the paths it is from
    numbers: np.ndarray  # [row]: its number there, as a spreadsheet shows it
    delimiter: str = ","
    has_header: bool = True

    def place(self, name: str, row: int) -> str:
        return f"{self.paths[self.files[row]]}, row {self.numbers[row]}, column {name!r}"

    def take(self, rows: np.ndarray) -> "Sheet":
        columns = {name: Column(column.cells.take(rows)) for name, column in self.columns.items()}
        return self._replace(columns=columns, files=self.files[rows], numbers=self.numbers[rows])

    def refuse(self, name: str, faulty: np.ndarray, why: str) -> None:
        """Names the first of a column's cells in the rows that are `faulty`, if there is one."""
        if len(rows := np.flatnonzero(faulty)):
            text = self.columns[name].cell(rows[0])
            cell = repr(text[:40]) if text else "an empty cell"
            more = f" It is one of {len(rows)} such cells." if len(rows) > 1 else ""
            raise InputError(f"{self.place(name, rows[0])}: {cell} {why}.{more}")


def read_sheet(
    path: Path,
    label: str | None,
    known: Sequence[str] = (),
    least: int = 2,
    guesses_header: bool = True,
) -> Sheet:
    """Reads a table. Without a header, the columns are `column1`, `column2` and so on.

    A first row with one of the `known` names is a header, and another may be if it
    `guesses_header`. The table needs `least` rows and columns.
    """
    if path.suffix.lower() in (".parquet", ".pq"):
        return sheet_of(read_parquet(path), path, least)
    cells, numbers, delimiter, misfit = read_cells(path)
    filled = np.stack([pc.not_equal(column, "").to_numpy(False) for column in cells])
    filled[:, : np.argmax(filled.sum(0) > 1) * (len(cells) > 2)] = False  # a title has one cell
    _check_size(path, len(kept := np.flatnonzero(filled.any(0))), filled.any(1).sum(), least)
    whole = {int(i): cells[i] for i in np.flatnonzero(filled.any(1))}
    if len(kept) < len(numbers):
        whole = {i: column.take(kept) for i, column in whole.items()}
    is_known = any(column[0].as_py() in known for column in whole.values())
    header = int(is_known or (guesses_header and _has_header(list(whole.values()), label)))
    _check_size(path, len(kept) - header, 1, 1)
    if misfit and not header:
        raise misfit

    def name(i: int) -> str:
        given = whole[i][0].as_py() if header else f"column{i + 1}"
        return given.removeprefix("# ") or f"Unnamed: {i}"  # as NumPy writes a header, and pandas

    columns = _by_name([(name(i), column[header:]) for i, column in whole.items()], path)
    numbers = numbers[kept[header:]]
    return Sheet(columns, [path], np.zeros_like(numbers), numbers, delimiter, bool(header))


def sheet_of(named: list[tuple[str, pa.Array]], path: Path, least: int) -> Sheet:
    """Makes one of columns that have types, as those of Parquet and of a data frame do."""
    _check_size(path, rows := len(named[0][1]) if named else 0, len(named), least)
    return Sheet(_by_name(named, path), [path], np.zeros(rows, int), np.arange(rows) + 1)


def joined(sheets: list[Sheet]) -> Sheet:
    """Columns are matched by name."""
    first = sheets[0]
    for other in sheets:
        if odd := first.columns.keys() ^ other.columns.keys():
            raise InputError(
                f"Only one of {first.paths[0]} and {other.paths[0]} has the column {min(odd)!r}. "
                "Give them the same ones."
            )

    def column(name: str) -> Column:
        own = [sheet.columns[name].cells for sheet in sheets]
        if len({cells.type for cells in own}) > 1:
            own = [cells.cast(pa.string()).fill_null("") for cells in own]
        return Column(pa.concat_arrays(own))

    return first._replace(
        columns={name: column(name) for name in first.columns},
        paths=[sheet.paths[0] for sheet in sheets],
        files=np.concatenate([sheet.files + i for i, sheet in enumerate(sheets)]),
        numbers=np.concatenate([sheet.numbers for sheet in sheets]),
    )


def _check_size(path: Path, rows: int, columns: int, least: int) -> None:
    if rows < least or columns < least:
        raise InputError(
            f"{path} needs rows of examples, with a label and at least one other column. Separate "
            "the cells by commas, semicolons, tabs or spaces."
        )


def _by_name(named: list[tuple[str, pa.Array]], path: Path) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for name, cells in named:
        if (name := unicodedata.normalize("NFC", name)) in columns:
            raise InputError(f"{path} has two columns named {name!r}. Rename or remove one.")
        columns[name] = Column(cells)
    return columns


def _has_header(columns: list[pa.Array], label: str | None) -> bool:
    """Whether a first cell is unlike the rest of its column, or the cells count the columns."""
    tops = Column(pa.concat_arrays([cells[:1] for cells in columns]))
    texts = tops.cells.to_pylist()
    for place in np.flatnonzero(~tops.numeric[tops.places]):
        if texts[place] == label or not Column(columns[place][1:_HEAD]).is_text:
            return True
        column = Column(columns[place])
        alone = (column.places == column.places[0]).sum() == 1
        if alone and 2 * len(column.texts) <= len(column.places) + 2:
            return True
    counted = [str(i) for i in range(len(texts) + 1)]
    named = any(re.fullmatch("(?i)labels?|target|class", top) for top in texts)
    return named or texts in (counted[:-1], counted[1:])
