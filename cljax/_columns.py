"""Lays rows of cells out in columns, for a terminal."""

from collections.abc import Iterable, Mapping, Sequence

from cljax._spelling import one_line


def text_table(rows: Sequence[Mapping[str, str]], first: Iterable[str] = ()) -> str:
    return aligned(filled_columns(rows, first))


def filled_columns(rows: Sequence[Mapping[str, str]], first: Iterable[str] = ()) -> list[list[str]]:
    """Gives the titles, and then each row's cells, without the columns that are all empty."""
    order = dict.fromkeys([*first, *(title for row in rows for title in row)])
    titles = [title for title in order if any(row.get(title) for row in rows)]
    return [titles, *([row.get(title) or "-" for title in titles] for row in rows)]


def aligned(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    rows = [list(map(one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def line(row: Sequence[str]) -> str:
        cells = enumerate(zip(row, widths, strict=True))
        return "   ".join(c.ljust(w) if i < text_columns else c.rjust(w) for i, (c, w) in cells)

    return "\n".join(line(row).rstrip() for row in rows)
