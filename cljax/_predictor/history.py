"""What a model keeps of its updates: hashes of what it has learnt, and examples to score on."""

import hashlib
from typing import Any, NamedTuple

import numpy as np

from cljax.data._dataset import pieces
from cljax.data._holdout import TRAINING, hold_out, rows_by_value

_SHARE = 0.1  # the most of a class that is held out
_LEAST = 5  # examples of a class, below which none can be spared
_AS_CLASSES = 10  # a regression's update holds out as many examples as so many classes would


class HeldOut(NamedTuple):
    """Examples that the model is never trained on."""

    x: np.ndarray  # before they are scaled
    y: np.ndarray  # outputs, or targets in their own units
    tasks: np.ndarray
    hashes: np.ndarray  # of the inputs

    def take(self, rows: np.ndarray) -> "HeldOut":
        return HeldOut._make(own[rows] for own in self)


class History(NamedTuple):
    learnt: np.ndarray = np.zeros(0, np.uint64)  # the hashes of the inputs trained on, sorted
    updates: np.ndarray = np.zeros(0, np.uint64)  # `update_hash` of each
    held: HeldOut | None = None

    def has_learnt(self, hashes: np.ndarray) -> np.ndarray:
        """It searches, where `np.isin` would sort all that was ever learnt."""
        return self.learnt.searchsorted(hashes, "right") > self.learnt.searchsorted(hashes)

    def divide(
        self, hashes: np.ndarray, y: np.ndarray, splits: np.ndarray, most: int, rng: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Picks the rows to train on, and at `most` so many of each class to hold out.

        Those come from the data's own test or validation rows, if it has any. No copy of one has
        been trained on, or will be while it has this label.
        """
        train, earlier = splits == "train", self.has_learnt(hashes)
        if self.held is not None:
            again = self.held.take(np.isin(self.held.hashes, hashes))
            train &= ~np.isin(_with_labels(hashes, y), _with_labels(again.hashes, again.y))
            earlier |= np.isin(hashes, again.hashes)
        _, places, copies = np.unique(hashes, return_inverse=True, return_counts=True)
        free = (copies[places] == 1) & ~earlier
        classes = y if y.ndim == 1 else np.zeros(len(y), int)
        if len(rows := np.flatnonzero(free & (splits != "train"))):
            rows = rows if rng is None else rng.permutation(rows)
        elif len(rows := np.flatnonzero(free & (np.bincount(classes)[classes] >= _LEAST))):
            rows = rows[hold_out(np.arange(len(rows)), [_SHARE], rng, classes[rows]) != TRAINING]
            rows = rows[::-1] if rng is None else rng.permutation(rows)
        most *= 1 if y.ndim == 1 else _AS_CLASSES
        by_class = rows_by_value(classes[rows], 1)
        held = np.sort(rows[np.concatenate([own[:most] for own in by_class])])
        train[held] = False
        return np.flatnonzero(train), held

    def after(self, update: np.uint64, trained: np.ndarray, new: HeldOut | None) -> "History":
        """An example that was held out goes if it has now been trained on, under another label."""
        held = self.held and self.held.take(~np.isin(self.held.hashes, trained))
        if held and new:
            held = HeldOut._make(map(np.concatenate, zip(held, new, strict=True)))
        added = np.unique(trained[~self.has_learnt(trained)])
        learnt = np.insert(self.learnt, self.learnt.searchsorted(added), added)
        return History(learnt, np.r_[self.updates, update], held or new)


def input_hashes(x: Any) -> np.ndarray:
    """64 bits for each example, which are the same in every process and for any type of number."""

    def of_piece(piece: np.ndarray) -> list[bytes]:
        rows = piece if piece.dtype == np.uint8 else piece.astype("<f8") + 0.0  # no −0
        return [hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows]

    return np.frombuffer(b"".join(own for piece in pieces(x) for own in of_piece(piece)), "<u8")


def update_hash(hashes: np.ndarray, y: np.ndarray) -> np.uint64:
    """Of a set of labelled examples, in whatever order they come."""
    return input_hashes(np.sort(_with_labels(hashes, y)).view(np.uint8)[None])[0]


def _with_labels(hashes: np.ndarray, y: np.ndarray) -> np.ndarray:
    return hashes ^ input_hashes(y.reshape(len(y), -1)) * np.uint64(3) if len(y) else hashes
