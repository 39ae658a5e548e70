"""Finds a corpus's tasks, and the split that the names of their files and folders state."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cljax._errors import InputError
from cljax.data._splits import is_holdout, split_named, visible

_SUFFIX = re.compile(r"\.(txt|jsonl)(\.gz)?$", re.I)
_WORD = re.compile(r"(?i:h[oe]ld[\W_]?out)|[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])")
_SHARD = re.compile(r"[\W_]*(\d+[-_]of[-_]\d+|(?<![a-z])(part|shard|chunk)[-_]?\d+)$", re.I)
_AFTER_SPLIT = re.compile(r"(?:[\W_]*(?:dataset|data|set|split))?[\W_]*(\d*)", re.I)
_JOINERS = " ._-"


class TextFile(NamedTuple):
    path: Path
    split: str | None  # the one that its name or a folder's gives it

    @property
    def form(self) -> str:
        """The file's suffixes, such as `.jsonl.gz`."""
        return self.path.name[len(_stem(self.path)) :].lower()


class TaskFiles(NamedTuple):
    path: Path  # for messages
    files: list[TextFile]
    by_paragraph: bool  # whether a .txt holds many documents, or is one


class _Mark(NamedTuple):
    """One reading of a name such as `news_train_2`."""

    split: str
    rest: str
    number: str  # at its end, after the split


def task_files(corpus: Path) -> dict[str, TaskFiles]:
    """Finds each task's files, by its name and in sorted order."""
    if corpus.is_file() and _SUFFIX.search(corpus.name):
        return {_stem(corpus): TaskFiles(corpus, [TextFile(corpus, None)], True)}
    if not corpus.is_dir():
        raise InputError(
            f"{corpus} is not a folder with a folder or a file for each task, nor one .txt or "
            ".jsonl."
        )
    if not (entries := _entries(corpus)):
        raise InputError(f"{corpus} is empty. It needs a folder or a file for each task.")
    marks = _paired(entries)
    _check_numbers(marks)
    if any(not mark.rest for mark in marks.values()):
        tasks = _tasks_in_splits(corpus, entries, marks)
    else:
        tasks = _tasks_among(corpus, entries, marks)
    return {name: _task(corpus, name, own) for name, own in tasks.items()}


def is_corpus(path: Path) -> bool:
    """Whether it is a .jsonl, or a folder of nothing but text. One .txt may be a table."""
    try:
        return path.suffix.lower() != ".txt" and bool(task_files(path))
    except InputError:
        return False


def _tasks_among(
    corpus: Path, entries: list[Path], marks: dict[Path, _Mark]
) -> dict[str, list[TextFile]]:
    """Each entry is a task, but for those that pair up, as `news_train` and `news_test` do."""
    for entry, other in _beside_their_task(entries).items():
        if entry not in marks:
            raise InputError(
                f"{entry} may be held out from {other.name}, or a task of its own. For a split, "
                f"name the other {_stem(other)}_train. For two tasks, rename this one."
            )
    tasks: dict[str, list[TextFile]] = {}
    spellings = {mark.rest.lower(): mark.rest for mark in marks.values()}
    for entry in entries:
        mark = marks.get(entry)
        name = spellings[mark.rest.lower()] if mark else _stem(entry)
        if name in tasks and not (mark and tasks[name][0].split):
            raise InputError(f"{corpus} has two tasks named {name!r}. Put both in one folder.")
        tasks.setdefault(name, []).append(TextFile(entry, mark.split if mark else None))
    return tasks


def _tasks_in_splits(
    corpus: Path, entries: list[Path], marks: dict[Path, _Mark]
) -> dict[str, list[TextFile]]:
    """Finds the tasks of a corpus that is split at its top, as by `train/` and `test/`."""
    for entry in entries:
        if entry not in marks or marks[entry].rest:
            raise InputError(
                f"{corpus} is split at its top, but {entry.name} is beside the splits. Move it "
                "into one, or give each task a folder with its own splits."
            )
    tasks: dict[str, list[TextFile]] = defaultdict(list)
    for entry, (split, *_) in marks.items():
        for inner in _entries(entry) if entry.is_dir() else [entry]:
            rests = [mark.rest for mark in _marks(inner) if mark.split == split]
            name = rests[-1] if rests else _SHARD.sub("", _stem(inner))
            tasks[name].append(TextFile(inner, split))
        if entry.is_dir() and not visible(entry):
            raise InputError(f"{entry} is empty. Put its text there, or remove it.")
    found = [file for own in tasks.values() for file in own]
    shared = [len({file.split for file in own}) > 1 for name, own in tasks.items() if name]
    numbered = len({re.sub(r"\d+", "0", name) for name in tasks if name}) <= 1
    numbered &= not any(file.path.is_dir() for file in found)
    if list(tasks) == [""] or (numbered and not any(shared)):
        return {corpus.resolve().name: found}
    if "" in tasks or not any(shared) or (numbered and not all(shared)):
        raise InputError(
            f"It is unclear whether the splits of {corpus} hold one task or several. For one, move "
            "them into a folder with its name. For several, name each alike in every split."
        )
    return dict(sorted(tasks.items()))


def _task(corpus: Path, name: str, entries: list[TextFile]) -> TaskFiles:
    path = entries[0].path if len(entries) == 1 else corpus / name
    files = [file for entry in entries for file in _files_in(entry, name)]
    if not files:
        raise InputError(f"The task {path} is empty: it has no .txt or .jsonl file.")
    held = [file for file in files if file.split not in (None, "train")]
    if not held:
        return TaskFiles(path, [TextFile(file.path, None) for file in files], len(files) == 1)
    if loose := [file.path for file in files if not file.split]:
        raise InputError(
            f"{held[0].path} is named for {held[0].split}, but {loose[0]} for no split. Name each "
            "of the task's files for train, test or validation, or none."
        )
    alone = max(Counter(file.split for file in files).values()) == 1
    shards = all(file.split in [mark.split for mark in _marks(file.path)] for file in files)
    return TaskFiles(path, files, alone or shards)


def _files_in(entry: TextFile, task: str) -> Iterator[TextFile]:
    if not entry.path.is_dir():
        yield entry
        return
    splits = _splits_in_task(inside := _entries(entry.path), task)
    for inner in inside:
        split = splits.get(inner, entry.split)
        if entry.split not in (None, split):
            raise InputError(
                f"{inner} is named for {split}, but lies in {entry.split}. Move it out."
            )
        yield from _files_in(TextFile(inner, split), task)


def _splits_in_task(entries: list[Path], task: str) -> dict[Path, str]:
    """None has a split unless some name leaves no doubt, which `train_station` alone does not."""
    marks = {entry: own[-1] for entry in entries if (own := _marks(entry))}
    paired = _paired(entries)
    splits = {entry: mark.split for entry, mark in (marks | paired).items()}
    bare = any(mark.rest.lower() in ("", task.lower()) for mark in marks.values())
    complete = len(splits) == len(entries) and {"train"} < set(splits.values())
    return splits if paired or bare or complete or _beside_their_task(entries) else {}


def _paired(entries: list[Path]) -> dict[Path, _Mark]:
    """The entries whose names differ from another's in the split alone."""
    marks = [(entry, mark) for entry in entries for mark in _marks(entry)]
    splits = defaultdict(set)
    for _, mark in marks:
        splits[mark.rest.lower()].add(mark.split)
    return {entry: mark for entry, mark in marks if len(splits[mark.rest.lower()]) > 1}


def _beside_their_task(entries: list[Path]) -> dict[Path, Path]:
    """Entries such as `news_test`, each with the `news` beside it."""
    names = {_stem(entry).lower(): entry for entry in entries}
    return {
        entry: names[mark.rest.lower()]
        for entry in entries
        for mark in _marks(entry)
        if mark.split != "train" and mark.rest.lower() in names
    }


def _check_numbers(marks: dict[Path, _Mark]) -> None:
    """Numbers are those of shards, unless several pair up as tasks' names would."""
    splits: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for mark in marks.values():
        splits[mark.rest.lower()][mark.number].add(mark.split)
    for entry, mark in marks.items():
        own = splits[mark.rest.lower()]
        if len(own) > 1 and all(len(found) > 1 for found in own.values()):
            raise InputError(
                f"The numbers in names such as {entry} may count tasks, or the shards of one. "
                "Give each task a folder with its files."
            )


def _marks(entry: Path) -> list[_Mark]:
    """Makes a mark for each word of the entry's name that names a split."""
    name, marks = _SHARD.sub("", _stem(entry)), []
    for word in _WORD.finditer(name):
        if split := "validation" if is_holdout(word[0]) else split_named(word[0]):
            before, after = name[: word.start()].rstrip(_JOINERS), name[word.end() :]
            if end := _AFTER_SPLIT.fullmatch(after):
                marks.append(_Mark(split, before, end[1]))
            else:
                marks.append(_Mark(split, (before + after).strip(_JOINERS), ""))
    return marks


def _stem(entry: Path) -> str:
    return entry.name if entry.is_dir() else _SUFFIX.sub("", entry.name)


def _entries(folder: Path) -> list[Path]:
    for entry in (entries := visible(folder)):
        if not entry.is_dir() and not _SUFFIX.search(entry.name):
            raise InputError(
                f"{entry} is not a text file: .txt or .jsonl, or either with .gz. Rename it, or "
                "move it out."
            )
        if not entry.exists():
            raise InputError(f"{entry} is a link to nothing.")
    return entries
