"""Reads a CSV file, or the like, as columns of text. Libraries find its encoding and dialect."""

import collections
import csv
import gzip
import io
import re
import tempfile
import zlib
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from bs4.dammit import UnicodeDammit

from cljax._errors import InputError, first_line
from cljax.data._dataset import check_fits

_EXCEL_HINT = re.compile(r'"?sep=(.)"?(?=[\r\n])')
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 2**22
_SNIFF = """SELECT Delimiter FROM sniff_csv(?, strict_mode = false, comment = '',
    null_padding = true, all_varchar = true, max_line_size = ?)"""


class Cells(NamedTuple):
    """A file's rows, with any header among them.

    Attributes:
      columns: The text of each cell, stripped.
      numbers: Each row's number, as a spreadsheet shows it.
      delimiter: What separates the cells.
      misfit: A fault, unless a header comes first: an opening row of several cells was skipped.
    """

    columns: list[pa.Array]
    numbers: np.ndarray
    delimiter: str
    misfit: InputError | None


def read_cells(path: Path) -> Cells:
    """Opening rows of another width are titles. A later one is refused, unless it is blank."""
    text = _text_of(path)
    hint = _EXCEL_HINT.match(text)
    if not (text := text[hint.end() if hint else 0 :].rstrip("\r\n\x1a")).strip():
        raise InputError(f"{path} is empty. A table needs a header, and a row for each example.")
    try:
        delimiter = hint[1] if hint else _delimiter(_sample(text))
        if _usual_width(text, delimiter) == 1:
            text, delimiter = _parted_by_single_spaces(text), " "
        return _parsed(text, delimiter, path)
    except (pa.ArrowInvalid, csv.Error, duckdb.Error) as error:
        raise InputError(
            f"{path} is cut short or is no table ({first_line(error)[:100]}). Give every row as "
            "many cells as the first, and quote a cell that holds the delimiter."
        ) from None


def _text_of(path: Path) -> str:
    check_fits(4 * path.stat().st_size, str(path))
    try:
        zipped = path.suffix.lower() == ".gz"
        content = gzip.decompress(path.read_bytes()) if zipped else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}. Copy it again.") from None
    # A byte-order mark comes first, and Latin-1 fits any bytes, so it never has to guess.
    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path} is not text in a usual encoding. Save it as CSV in UTF-8.")
    return text


def _sample(text: str) -> list[str]:
    lines = re.split(r"[\r\n]+", text[:_SAMPLE_CHARACTERS], maxsplit=_SAMPLE_LINES)
    lines = lines[:-1] if len(text) > _SAMPLE_CHARACTERS and lines[1:] else lines
    return [line for line in lines[:_SAMPLE_LINES] if line.strip()]


def _delimiter(lines: list[str]) -> str:
    sample = "\n".join(lines) + "\n"
    # Without a header, the sniffer would take the decimal commas of 1,5;2,5 for delimiters.
    if all(re.search("[;\t|]", line) for line in lines if "," in line):
        sample = re.sub(r"(?<=\d),(?=\d)", ".", sample)
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        (file := Path(folder, "sample.csv")).write_bytes(sample.encode())
        return database.execute(_SNIFF, [str(file), 4 * _SAMPLE_CHARACTERS]).fetchall()[0][0]


def _usual_width(text: str, delimiter: str) -> int:
    rows = csv.reader(_sample(text), delimiter=delimiter)
    widths = collections.Counter(len(row) for row in rows)
    return max(widths, key=lambda width: (widths[width], width))


def _parted_by_single_spaces(text: str) -> str:
    text = re.sub(r"[ \t]+", " ", text.strip(" \t"))
    return re.sub(r"(?<![^\r\n])(# | )| (?=[\r\n])", "", text)  # NumPy starts a header with #


def _parsed(text: str, delimiter: str, path: Path) -> Cells:
    names = [str(i) for i in range(_usual_width(text, delimiter))]
    odd: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        odd.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        io.BytesIO(f"{text}\n".encode()),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**26),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    numbers = np.delete(np.arange(len(table) + len(odd)), [row.number - 1 for row in odd]) + 1
    if len(table) and table.columns[-1][-1].as_py().endswith("\n") and not text.endswith('"'):
        raise InputError(f"{path}, row {numbers[-1]}: a quote is never closed. Close it.")
    columns = [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns]
    if f'{delimiter} "' in text:  # a quote after a space was not parsed as one
        columns = [pc.replace_substring_regex(column, '^"(.*)"$', r"\1") for column in columns]
    filled = (i for i in range(len(table)) if any(column[i].as_py() for column in columns))
    start, misfit = next((numbers[i] for i in filled), np.inf), None
    for row in (row for row in odd if row.text.replace(delimiter, "").strip()):
        error = InputError(
            f"{path}, row {row.number} has {row.actual_columns} of {len(names)} cells, so the file "
            "is cut short or is no table. Give every row as many cells, and quote one that holds "
            "the delimiter."
        )
        if row.number > start:
            raise error
        if row.actual_columns > 1 and not row.text.startswith("#"):
            misfit = misfit or error
    return Cells(columns, numbers, delimiter, misfit)
