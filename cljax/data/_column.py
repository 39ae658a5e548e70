"""A table's column, and the numbers that its cells spell."""

import functools
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cljax.data._dates import date_readings

_DECORATION = r"[\p{Sc}%'’\x{a0}\x{202f}]|^\+"  # and the marks that only ever group thousands
_GROUPED = r"[1-9]\d{{0,2}}([{group} ]\d{{3}})+([{point}]\d*)?"
_UNGROUPED = r"(\d+([{point}]\d*)?|[{point}]\d+)([eE][-+]?\d+)?"
_MISSING = r"^(|\?|n/?a|nan|null|<na>|#[a-z/0]+[!?]|#n/a)$"
_HEAD = 50  # rows that usually show a column's decimal mark


class Column:
    """Cells of text, or of numbers from a file that has types.

    Properties marked [text] have an entry for each different text, which `places` gives each row.
    """

    def __init__(self, cells: pa.Array) -> None:
        self.cells = cells

    @functools.cached_property
    def plain(self) -> np.ndarray | None:
        """[row]: the numbers, if that is what all cells are, with only one reading."""
        try:
            values = self.cells.cast(pa.float64(), safe=False).to_numpy(False)
        except pa.ArrowInvalid:
            return None
        if not np.isfinite(values).all():
            return None
        if not pa.types.is_string(self.cells.type):
            return values
        pointed = self.cells.filter(pc.match_substring(self.cells, "."))[:_HEAD]
        thousands = pc.match_substring_regex(pointed, r"^[-+]?[1-9]\d{0,2}\.\d{3}$")
        return None if pc.all(thousands).as_py() else values

    @functools.cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return self.cells.cast(pa.string()).fill_null("").dictionary_encode()

    @property
    def texts(self) -> pa.Array:
        return self._encoded.dictionary

    @functools.cached_property
    def places(self) -> np.ndarray:
        return self._encoded.indices.to_numpy()

    def cell(self, row: int) -> str:
        return self.texts[self.places[row]].as_py()

    @functools.cached_property
    def names(self) -> np.ndarray:
        """[text], in one spelling. Spreadsheets change the case of true and false."""
        texts = (unicodedata.normalize("NFC", text) for text in self.texts.to_pylist())
        return np.array([t.lower() if t.lower() in ("true", "false") else t for t in texts])

    @functools.cached_property
    def with_point(self) -> np.ndarray:
        """[text], read as 1,234.5 is. NaN for one that is no such number."""
        return self._numbers(".", ",")

    @functools.cached_property
    def with_comma(self) -> np.ndarray:
        """[text], read as 1.234,5 is."""
        return self._numbers(",", ".")

    @property
    def numeric(self) -> np.ndarray:
        """[text]."""
        return ~np.isnan(self.with_point) | ~np.isnan(self.with_comma)

    @functools.cached_property
    def missing(self) -> np.ndarray:
        """[text]: whether it is empty, or one of the usual marks for no value."""
        return pc.match_substring_regex(self.texts, _MISSING, ignore_case=True).to_numpy(False)

    @functools.cached_property
    def is_text(self) -> bool:
        """A column whose filled cells are mostly numbers is one of numbers, with faults."""
        if self.plain is not None:
            return False
        words = ~self.numeric & ~self.missing
        outnumbered = self.numeric[self.places].sum() < words[self.places].sum()
        return bool(outnumbered and self.numeric.sum() <= max(10, words.sum()))

    @functools.cached_property
    def whole_numbers(self) -> np.ndarray | None:
        """[row], if all cells are such."""
        values = self.with_point[self.places] if self.plain is None else self.plain
        return values if (values == values.round()).all() else None

    @functools.cached_property
    def dates(self) -> dict[str, np.ndarray]:
        """[text], in seconds, with the "day" or the "month" first, as far as all texts allow."""
        readings = zip(("day", "month"), date_readings(self.texts), strict=False)
        return {first: seconds for first, seconds in readings if np.isfinite(seconds).all()}

    @property
    def decimal_marks(self) -> set[str]:
        """The marks that some cell cannot be read without."""
        if not self.numeric.all():
            return set()
        only = {".": np.isnan(self.with_comma), ",": np.isnan(self.with_point)}
        return {mark for mark, cells in only.items() if cells.any()}

    @functools.cached_property
    def _bare(self) -> pa.Array:
        bare = pc.replace_substring(self.texts, "−", "-")
        bare = pc.utf8_trim_whitespace(pc.replace_substring_regex(bare, _DECORATION, ""))
        return pc.replace_substring_regex(
            bare, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"
        )  # accountants' minus

    def _numbers(self, point: str, group: str) -> np.ndarray:
        pattern = f"^-?({_GROUPED}|{_UNGROUPED})$".format(point=point, group=group)
        fits = pc.match_substring_regex(self._bare, pattern)
        plain = pc.replace_substring_regex(pc.if_else(fits, self._bare, "nan"), f"[{group} ]", "")
        share = np.where(pc.ends_with(self.texts, "%"), 100, 1)
        return pc.replace_substring(plain, point, ".").cast(pa.float64()).to_numpy() / share
