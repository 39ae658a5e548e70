"""The units in which text is held out: whole documents, or the passages of one that is too long."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cljax._errors import InputError
from cljax.data._corpus import TaskFiles
from cljax.data._documents import documents
from cljax.data._text_cache import cache_name, cached

SPLITS = "train", "test", "validation"
TRAIN, TEST, VALIDATION = range(len(SPLITS))
SHORTEST_CUT = 500  # bytes of a document

_PASSAGES_IN_A_DOCUMENT, _SHORTEST, _LONGEST = 100, 32, 4096  # the last two in characters
_AT_ONCE = 256
_INDEX = np.dtype(
    [
        ("hash", np.uint64),
        ("size", np.int64),  # in bytes, with one for a document's end
        ("from", np.float32),  # the share of its document that comes before it
        ("is_last", bool),  # of its document
        ("split", np.int8),  # as the user gave it, and else TRAIN
    ]
)


@dataclasses.dataclass(frozen=True)
class Passages:
    """A task's text. Iterating reads the files, and gives each passage with its row of `index`."""

    task: TaskFiles
    field: str
    cache: Path
    content: str  # a hash of all that decides the documents
    cut: frozenset[int] = frozenset()  # the hashes of the documents that are in several passages

    @classmethod
    def of(cls, task: TaskFiles, field: str, cache: Path) -> "Passages":
        files = [(file.form, file.split, _digest(file.path)) for file in task.files]
        return cls(task, field, cache, cache_name(field, task.by_paragraph, files))

    @property
    def name(self) -> str:
        """The name of its files in the cache."""
        return cache_name(self.content, sorted(self.cut))

    @functools.cached_property
    def index(self) -> np.ndarray:
        """A task with no test split is tested on its validation split, if it has one."""
        rows = (np.array([row for _, row in some], _INDEX) for some in self.batches())
        index = np.array(cached(self.cache / f"{self.name}.documents", _INDEX, rows))
        if TEST not in index["split"]:
            index["split"][index["split"] == VALIDATION] = TEST
        return index

    def given(self, split: int) -> np.ndarray:
        """The hashes of the passages that come with this split."""
        return self.index["hash"][self.index["split"] == split]

    def has(self, split: int) -> bool:
        return split in self.index["split"]

    def cutting(self, hashes: np.ndarray) -> "Passages":
        """The same text, in which the documents with these hashes are cut too."""
        own = set(self.index["hash"][np.isin(self.index["hash"], hashes)].tolist()) - self.cut
        return dataclasses.replace(self, cut=self.cut | own) if own else self

    def batches(self) -> Iterator[list[tuple[str, tuple]]]:
        passages = iter(self)
        if not (some := list(itertools.islice(passages, _AT_ONCE))):
            raise InputError(f"The task {self.task.path} is empty: there is no text in it.")
        while some:
            yield some
            some = list(itertools.islice(passages, _AT_ONCE))

    def __iter__(self) -> Iterator[tuple[str, tuple]]:
        for text, split in documents(self.task, self.field):
            content, number = text.encode(), SPLITS.index(split or "train")
            if (whole := _hash(content)) not in self.cut:
                yield text, (whole, len(content) + 1, 0, True, number)
                continue
            for start, end in _cuts(text):
                passage, is_last = text[start:end], end == len(text)
                own, size = _hash(passage.strip().encode()), len(passage.encode()) + is_last
                yield passage, (own, size, start / len(text), is_last, number)


def _cuts(text: str) -> Iterator[tuple[int, int]]:
    """They fall after a line's end if one is near, or else before a space."""
    least = min(max(len(text) // _PASSAGES_IN_A_DOCUMENT, _SHORTEST), _LONGEST)
    start = 0
    while start < len(text):
        near, far = start + least, start + 3 * least
        end = text.find("\n", near, far) + 1 or max(text.find(" ", near, far), near)
        end = end if end + least // 2 < len(text) else len(text)
        yield start, end
        start = end


def _digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])
