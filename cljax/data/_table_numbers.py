"""A column as numbers: plain ones, those with marks and units, and dates."""

import numpy as np

from cljax.data._sheet import Sheet


def numbers_of(sheet: Sheet, name: str, mark: str | None = None) -> np.ndarray:
    """[row]. A cell such as 1,234 is read as the cells with one reading are, or else by `mark`."""
    column = sheet.columns[name]
    values = _spelt(sheet, name, mark) if column.plain is None else column.plain
    sheet.refuse(name, ~(abs(values) < 1e38), "is too large for float32. Scale the column down")
    return values


def seconds_of(sheet: Sheet, name: str, order: str | None = None) -> np.ndarray | None:
    """[row], if every cell is a date. 01/02/2024 is read as the others are, or else in `order`."""
    column = sheet.columns[name]
    whole = {first: seconds[column.places] for first, seconds in column.dates.items()}
    if len(whole) == 2 and order is None:
        why = "may have the day or the month first. Write dates as 2024-12-31"
        sheet.refuse(name, whole["day"] != whole["month"], why)
    return whole.get(order or "day", next(iter(whole.values()), None))


def _spelt(sheet: Sheet, name: str, mark: str | None) -> np.ndarray:
    column = sheet.columns[name]

    def refuse(texts: np.ndarray, why: str) -> None:
        sheet.refuse(name, texts[column.places], why)

    refuse(~column.numeric, "is not a number. Fill it in, or remove the row")
    point, comma, marks = column.with_point, column.with_comma, column.decimal_marks
    if len(marks) == 2:
        refuse(np.isnan(point), "has a decimal comma among points. Use one mark")
    if not marks and (unclear := point != comma).any():
        marks = set().union(*(other.decimal_marks for other in sheet.columns.values()))
        marks = marks or set(mark or ())
        # Spreadsheets put semicolons between cells where a point may group thousands.
        either = sheet.delimiter == ";" or any("," in text for text in column.names)
        if not marks and (sheet.delimiter == "," or not either):
            marks = {"."}
        if len(marks) != 1:
            refuse(unclear, "may have decimals or thousands. Save it without the latter")
    return (comma if marks == {","} else point)[column.places]
