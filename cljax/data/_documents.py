"""Reads the documents in a task's files."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cljax._errors import InputError, first_line
from cljax.data._corpus import TaskFiles, TextFile
from cljax.data._splits import split_named

_BLANK_LINES = re.compile(r"\n(?:[^\S\n]*\n)+")
_NO_TEXT = re.compile("[\0\ud800-\udfff]")  # bytes that are not UTF-8 have become surrogates
_SURROGATE = re.compile("[\ud800-\udfff]")
_KINDS = {list: "a list", dict: "an object", bool: "true or false", type(None): "null"}


def documents(task: TaskFiles, field: str) -> Iterator[tuple[str, str | None]]:
    """Yields each text with any split that it was given. None is blank; lines end as on Unix."""
    split_field = _SplitField()
    for file in task.files:
        if file.form.startswith(".jsonl"):
            found = _records(file, field, split_field)
        else:
            split_field.split_of(None, file, str(file.path))
            whole = "".join(line for line, _ in _lines(file)).strip()
            found = (
                (x, file.split) for x in (_paragraphs(whole) if task.by_paragraph else [whole])
            )
        for text, split in found:
            if text := text.replace("\r\n", "\n").strip():
                yield text, split


class _SplitField:
    """Reads the records' field `split`, which must give a split to all of a task or to none."""

    def __init__(self) -> None:
        self._splits: dict[str, str | None] = {}  # by value
        self._unplaced: tuple[str, Any] | None = None  # the first such record's place and value
        self._placed = False

    def split_of(self, value: Any, file: TextFile, place: str) -> str | None:
        if (key := str(value)) not in self._splits:
            self._splits[key] = split_named(key)
        own = self._splits[key]
        if own and file.split not in (None, own):
            raise InputError(
                f"{place} has the split {value!r}, but its file is named for {file.split}. Move "
                "the record, or remove its field 'split'."
            )
        if split := own or file.split:
            self._placed = True
        elif self._unplaced is None:
            self._unplaced = place, value
        if self._unplaced and (self._placed or value != self._unplaced[1]):
            if split or self._unplaced[1] is not None:
                place, value = self._unplaced
            has = "no split" if value is None else f"the split {value!r}"
            raise InputError(
                f"{place} has {has}. In the field 'split', give every record of the task train, "
                "test or validation, or else remove that field."
            )
        return split


def _paragraphs(text: str) -> Iterator[str]:
    """A paragraph that is most of the text, such as a list under a title, gives its lines."""
    for paragraph in _BLANK_LINES.split(text):
        yield from paragraph.split("\n") if 2 * len(paragraph) > len(text) else [paragraph]


def _records(
    file: TextFile, field: str, split_field: _SplitField
) -> Iterator[tuple[str, str | None]]:
    for line, number in _lines(file):
        if not line.strip():
            continue
        place = _place(number, file.path)
        try:
            record = json.loads(line.lstrip("\ufeff"))  # files that were joined keep their marks
        except ValueError as error:
            raise InputError(
                f"{place} is not JSON ({error.args[0]}). Each line must be one whole record."
            ) from None
        split = record.get("split", record.get("Split")) if isinstance(record, dict) else None
        yield _text_of(record, field, place), split_field.split_of(split, file, place)


def _text_of(record: Any, field: str, place: str) -> str:
    text, where = record, ""
    if isinstance(record, dict):
        if field not in record:
            raise InputError(
                f"{place} has no text in the field {field!r}. It has "
                f"{', '.join(map(repr, record)) or 'no field'}. Name the text's field with --set "
                "text_field=NAME, or field= in Python."
            )
        text, where = record[field], f" in the field {field!r}"
    if not isinstance(text, str):
        raise InputError(
            f"{place} has {_KINDS.get(type(text), 'a number')}{where}, where a string belongs. "
            "Make it one, or remove the record."
        )
    if half := _SURROGATE.search(text):
        raise InputError(
            f"{place} is not text: {half[0]!a} is half of a character. Mend or remove the record."
        )
    return text


def _lines(file: TextFile) -> Iterator[tuple[str, int]]:
    """Yields each line with its number."""
    opener: Any = gzip.open if file.form.endswith(".gz") else open
    try:
        with opener(file.path, "rt", encoding="utf-8-sig", errors="surrogateescape") as opened:
            for number, line in enumerate(opened, 1):
                if _NO_TEXT.search(line):
                    raise InputError(
                        f"{_place(number, file.path)} is not text in UTF-8. Save it so, or move "
                        "the file out."
                    )
                yield line, number
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(
            f"{file.path} is cut short or damaged ({first_line(error)}). Copy it again."
        ) from None


def _place(number: int, file: Path) -> str:
    return f"Line {number:,} of {file}"
