"""Finds a corpus's tasks, and reads the documents in their files."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from cljax._errors import InputError
from cljax.data._folders import visible

_SUFFIXES = ".txt", ".jsonl"
_BLANK_LINES = re.compile(r"\n(?:[^\S\n]*\n)+")


def task_files(corpus: Path) -> dict[str, list[Path]]:
    """By each task's name, in sorted order."""
    if not corpus.is_dir():
        raise InputError(f"{corpus} is not a folder, with a folder or a file for each task.")
    tasks: dict[str, list[Path]] = {}
    for entry in visible(corpus):
        if (name := entry.name if entry.is_dir() else entry.stem) in tasks:
            raise InputError(f"{corpus} has two tasks named {name!r}. Put both in one folder.")
        tasks[name] = list(_files_in(entry))
        if not tasks[name]:
            raise InputError(f"The task {entry} is empty: it has no .txt or .jsonl file.")
    if not tasks:
        raise InputError(f"{corpus} is empty. It needs a folder or a file for each task.")
    return tasks


def is_corpus(path: Path) -> bool:
    """Whether it is a folder that holds nothing but files of text."""
    try:
        return bool(task_files(path))
    except InputError:
        return False


def documents(files: list[Path], field: str) -> Iterator[str]:
    """A task's, without blank ones, and with the ends of lines as on Unix.

    A .txt is one document. If it is the task's only file, its paragraphs are, or else its lines.
    """
    for file in files:
        if file.suffix.lower() == ".jsonl":
            found: Iterator[str] | list[str] = _records(file, field)
        else:
            found = ["".join(_lines(file)).strip()]
            if len(files) == 1:
                paragraphs = _BLANK_LINES.split(found[0])
                found = paragraphs if len(paragraphs) > 1 else found[0].split("\n")
        yield from filter(None, (text.replace("\r\n", "\n").strip() for text in found))


def _files_in(entry: Path) -> Iterator[Path]:
    if entry.is_dir():
        yield from (file for inner in visible(entry) for file in _files_in(inner))
    elif entry.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{entry} is not a text file, .txt or .jsonl. Rename it, or move it out.")
    elif not entry.exists():
        raise InputError(f"{entry} is a link to nothing.")
    else:
        yield entry


def _lines(file: Path) -> Iterator[str]:
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as opened:
        for number, line in enumerate(opened, 1):
            yield _checked(line, f"Line {number:,} of {file}")


def _records(file: Path, field: str) -> Iterator[str]:
    for number, line in enumerate(_lines(file), 1):
        if not line.strip():
            continue
        place = f"Line {number:,} of {file}"
        try:
            record = json.loads(line)
        except ValueError as error:
            raise InputError(f"{place} is not JSON ({error.args[0]}).") from None
        text = record.get(field) if isinstance(record, dict) else record
        if not isinstance(text, str):
            has = f" It has {', '.join(map(repr, record))}." if isinstance(record, dict) else ""
            raise InputError(f"{place} has no text in the field {field!r}.{has}")
        yield _checked(text, place)


def _checked(text: str, place: str) -> str:
    """Bytes that are not UTF-8 have become surrogates, and UTF-16 is full of zeros."""
    if re.search("[\0\ud800-\udfff]", text):
        raise InputError(f"{place} is not text in UTF-8. Save it so, or move the file out.")
    return text
