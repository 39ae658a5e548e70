"""A CSV or TSV file as columns of text, and the numbers that such text spells."""

import csv
import gzip
import io
import itertools
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cljax._errors import InputError, first_line
from cljax.data._dataset import check_fits

_DELIMITERS = "\t;,|"
# Excel's hint of the delimiter, and any lines that have none, such as a title.
_BEFORE_THE_TABLE = r'\ufeff?("?sep=(.)"?[\r\n])?(?:(?:[^\t;,|\r\n]*[\r\n])+(?=[^\r\n]*[\t;,|]))?'
_DECORATION = r"[\p{Sc}%'’\x{a0}\x{202f}]|^\+"  # and the marks that only ever part thousands
_GROUPED = r"[1-9]\d{{0,2}}([{group} ]\d{{3}})+([{point}]\d*)?"
_UNGROUPED = r"(\d+([{point}]\d*)?|[{point}]\d+)([eE][-+]?\d+)?"


class Column(NamedTuple):
    """Its different texts, and what each is as a number: NaN for one that is none."""

    texts: pa.Array
    places: np.ndarray  # [row]: which text
    with_point: np.ndarray  # as in 1,234.5
    with_comma: np.ndarray  # as in 1.234,5

    def cell(self, row: int) -> str:
        return self.texts[self.places[row]].as_py()

    def rows(self, kept: np.ndarray) -> "Column":
        """The same with only these rows, and only their texts."""
        used = np.flatnonzero(occurs := np.bincount(self.places[kept]) > 0)
        places = (np.cumsum(occurs, dtype=np.int32) - 1)[self.places[kept]]
        return Column(self.texts.take(used), places, self.with_point[used], self.with_comma[used])

    @property
    def numeric(self) -> np.ndarray:
        """[text]."""
        return ~np.isnan(self.with_point) | ~np.isnan(self.with_comma)


def read_cells(path: Path) -> tuple[list[pa.Array], str, int]:
    """The columns, with any header as their first row; the delimiter; and that row's number."""
    check_fits(4 * path.stat().st_size, str(path))
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}. Copy it again.") from None
    encodings = ["utf_8", "utf_16", "cp1252"]
    decoded = charset_normalizer.from_bytes(content, threshold=9, cp_isolation=encodings).best()
    if decoded is None or "\0" in (whole := str(decoded)):
        raise InputError(f"{path} is not text in a usual encoding. Save it as CSV in UTF-8.")
    start = re.match(_BEFORE_THE_TABLE, whole)
    assert start
    if not (text := whole[start.end() :].rstrip("\r\n\x1a")).strip():
        raise InputError(f"{path} is empty. A table needs a header, and a row for each example.")
    try:
        delimiter, width = _delimiter(text, start[2] or _DELIMITERS)
        names = [str(i) for i in range(width)]
        table = pyarrow.csv.read_csv(
            io.BytesIO(f"{text}\n".encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**26),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except (ValueError, csv.Error) as error:
        raise InputError(
            f"{path} is cut short or is no table ({first_line(error)[:100]}). Give every row as "
            "many cells as the first, and quote a cell that holds the delimiter."
        ) from None
    first = 1 + len(start[0].lstrip("\ufeff").splitlines())
    if table.columns[-1][-1].as_py().endswith("\n") and not text.endswith('"'):
        raise InputError(
            f"{path}, row {first + len(table) - 1}: a quote is never closed. Close it."
        )
    columns = [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns]
    if f'{delimiter} "' in text:  # a quote after a space was not parsed as one
        columns = [pc.replace_substring_regex(column, '^"(.*)"$', r"\1") for column in columns]
    return columns, delimiter, first


def as_column(cells: pa.Array) -> Column:
    encoded = cells.dictionary_encode()
    bare = pc.replace_substring(encoded.dictionary, "−", "-")
    bare = pc.utf8_trim_whitespace(pc.replace_substring_regex(bare, _DECORATION, ""))
    bare = pc.replace_substring_regex(bare, r"^\((.*)\)$", r"-\1")  # an accountant's minus
    share = np.where(pc.ends_with(encoded.dictionary, "%"), 100, 1)

    def numbers(point: str, group: str) -> np.ndarray:
        pattern = f"^-?({_GROUPED}|{_UNGROUPED})$".format(point=point, group=group)
        fits = pc.match_substring_regex(bare, pattern)
        plain = pc.replace_substring_regex(pc.if_else(fits, bare, "nan"), f"[{group} ]", "")
        return pc.replace_substring(plain, point, ".").cast(pa.float64()).to_numpy() / share

    places = encoded.indices.to_numpy()
    return Column(encoded.dictionary, places, numbers(".", ","), numbers(",", "."))


def _delimiter(text: str, choices: str) -> tuple[str, int]:
    """The first that cuts the opening rows alike, or else the one that cuts the header most."""
    widths = {}
    for delimiter in choices:
        rows = csv.reader(io.StringIO(text[: 2**22], newline=""), delimiter=delimiter)
        widths[delimiter] = [len(row) for row in itertools.islice(rows, 10) if row]
        if set(widths[delimiter]) == {widths[delimiter][0]} != {1}:
            return delimiter, widths[delimiter][0]
    best = max(widths, key=lambda delimiter: widths[delimiter][0])
    return best, widths[best][0]
