"""Finds the columns of a table that are no inputs: labels, the split, and identifiers."""

import re
import unicodedata

import numpy as np

from cljax._errors import InputError
from cljax.data._column import Column
from cljax.data._sheet import Sheet
from cljax.data._splits import split_named, split_spelt

_LABELS = "labels?|class|targets?"
_SPLIT_COLUMNS = "(.* )?(split|set|subset|partition|usage)"
_TRUTHS = {
    "1": 1,
    "1.0": 1,
    "true": 1,
    "t": 1,
    "yes": 1,
    "0": 0,
    "0.0": 0,
    "false": 0,
    "f": 0,
    "no": 0,
}
_IDENTIFIER = r"(.* )?(ids?|uuid|guid|uid|identifier)( .*)?"
_NUMBERING = (
    r"unnamed \d+|index level \d+|#|index|(.* )?(idx|no|nr|num|number|key|code|serial|row|record)"
    r"|\w{2,}(?<![abclopu])(?<!gr)(?<!br)id"  # as in userid, but not paid, acid or grid
)
_TIME = r"(.* )?(t|ts|\w*time\w*|date|year|month|week|day|hour|minute|second|epoch|when)s?( .*)?"
_UNIX_TIME = 3e8, 4e9  # from 1979 to 2096
_FEW_CODES = 10  # so many identifiers, each in many rows, are kinds of something
_MOST_CLASSES = 30  # in a column of whole numbers that has no label's name
_LEAST_RISING = 20  # rows that do not rise by chance


def label_column(sheet: Sheet, label: str | None, has_classes: bool = True) -> str:
    """The column that `label` names. Without one, the only column that can be meant."""
    if label is not None:
        return column_named(sheet, label, "the labels with the setting label=COLUMN")
    found = _usual_label(sheet)
    if len(found) == 1 and (has_classes or found[0] in _named(sheet, f"{_LABELS}|y")):
        return found[0]
    raise InputError(
        f"{sheet.paths[0]} does not say which column has the labels. Name the labels with the "
        f"setting label=COLUMN, one of: {listed(sheet)}."
    )


def column_named(sheet: Sheet, given: str, remedy: str) -> str:
    """Finds a column by the name that a user has `given`, in any case if that is clear."""
    wanted = unicodedata.normalize("NFC", given.strip())
    found = [wanted] if wanted in sheet.columns else _named(sheet, re.escape(wanted))
    if len(found) != 1:
        raise InputError(
            f"{sheet.paths[0]} has no column {given!r}. Name {remedy}, one of: {listed(sheet)}."
        )
    return found[0]


def listed(sheet: Sheet) -> str:
    names = list(sheet.columns)
    return ", ".join(names if len(names) <= 12 else [*names[:8], "…", *names[-3:]])


def stated_splits(sheet: Sheet, name: str) -> np.ndarray | None:
    """[row]: the split that this column gives, if it is a split. It must then give one to each."""
    column, words = sheet.columns[name], _words(name)
    keep = f"If the column is an input, give keep_columns={name}"
    flag = split_spelt(words.removeprefix("is "))
    if flag and len(column.texts) <= 10:
        truths = np.array([_TRUTHS.get(text.lower(), -1) for text in column.names])
        if {0, 1} <= set(truths):
            if not words.startswith("is "):
                raise InputError(
                    f"{sheet.paths[0]}: the column {name!r} may mark a split. If it does, rename "
                    f"it is_{words}. {keep}."
                )
            sheet.refuse(name, truths[column.places] < 0, f"is neither true nor false. {keep}")
            return np.where(truths[column.places], flag, "test" if flag == "train" else "train")
    if words != "split" and (not column.is_text or len(column.texts) > 10):
        return None
    if re.fullmatch(_SPLIT_COLUMNS, words):
        splits = np.array([split_named(text) or "" for text in column.names])
        is_split = words == "split" or (splits != "").any()
    else:  # "train" alone may be a way to travel
        splits = np.array([split_spelt(text) or "" for text in column.names])
        is_split = "train" in splits and len(set(splits) - {""}) > 1
    if not is_split:
        return None
    why = f"is no split. Make each cell train, test or val. {keep}"
    sheet.refuse(name, splits[column.places] == "", why)
    return splits[column.places]


def is_identifier(sheet: Sheet, name: str, rows: np.ndarray) -> bool:
    """Whether a column names or numbers these rows, judged by its name and by its values."""
    column, words = sheet.columns[name], _words(name)
    whole = column.whole_numbers
    measured = whole is None and column.plain is not None
    if re.fullmatch(_IDENTIFIER, words) and not measured:
        different = len(np.unique(column.places[rows]))
        return different > _FEW_CODES or 2 * different > rows.sum()
    if whole is None:
        return False
    whole, files = whole[rows], sheet.files[rows]
    if re.fullmatch(_NUMBERING, words):  # each file may count afresh
        return len(np.unique(whole)) * len(np.unique(files)) >= 0.9 * len(whole)
    steps = np.diff(whole)[np.diff(files) == 0]
    rises = len(whole) >= _LEAST_RISING and ((steps > 0).all() or (steps < 0).all())
    return rises and not _is_time(words, whole)


def _is_time(words: str, values: np.ndarray) -> bool:
    in_units = (values / 1000**k for k in range(4))  # from seconds to nanoseconds
    unix = any(_UNIX_TIME[0] < own.min() and own.max() < _UNIX_TIME[1] for own in in_units)
    return unix or re.fullmatch(_TIME, words) is not None


def _usual_label(sheet: Sheet) -> list[str]:
    named, y = _named(sheet, _LABELS), _named(sheet, "y")
    if named and (not y or _named(sheet, "x")):
        return named
    if y and not _named(sheet, "x"):
        return named + y
    everywhere = np.ones(len(sheet.numbers), bool)
    names = [name for name in sheet.columns if not is_identifier(sheet, name, everywhere)]
    names = [name for name in names if not re.fullmatch(_SPLIT_COLUMNS, _words(name))]
    likely = [name for name in names if _has_classes(sheet.columns[name])]
    if y:  # beside x, it may be an axis
        is_axis = _named(sheet, "z") or (names[-1] in likely and names[-1] != y[0])
        return [] if is_axis else y
    if not likely:
        return []
    first, last = (likely[0] == names[0], likely[-1] == names[-1])
    if last and not sheet.has_header and sheet.columns[likely[-1]].is_text:
        return likely[-1:]
    may_lead = not sheet.has_header or sheet.columns[likely[0]].is_text
    return likely if last or (first and may_lead) else []


def _has_classes(column: Column) -> bool:
    if not column.is_text and column.whole_numbers is None:
        return False
    most = len(column.places) // 4
    return 1 < len(column.texts) <= (most if column.is_text else min(most, _MOST_CLASSES))


def _named(sheet: Sheet, pattern: str) -> list[str]:
    return [name for name in sheet.columns if re.fullmatch(pattern, name, re.I)]


def _words(name: str) -> str:
    """`customerID` and `Customer_Id` are both "customer id"."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|[^\w#]|_", " ", name)
    return " ".join(parted.lower().split())
