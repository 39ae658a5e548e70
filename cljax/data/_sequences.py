"""Packs tokens into rows of one length, in which each token is the label of the one before.

A token that is context and no label is stored as its complement, `~token`, which is negative.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cljax.data._passages import Passages
from cljax.data._text_cache import cache_name, cached
from cljax.data._tokens import Tokenizer, tokenised, tokens_name

_PADDING = -1
_TOKENS_AT_ONCE = 2**20


def packed(
    tasks: list[Passages],
    masks: list[list[np.ndarray]],
    context: int,
    tokenizer: Tokenizer,
    cache: Path,
) -> tuple[np.ndarray, list[list[np.ndarray]]]:
    """All rows, memory-mapped, and which of them each split has for each task.

    `masks` choose the passages, likewise by split and task.
    """

    def rows_then_counts() -> Iterator[np.ndarray]:
        tokens = [tokenised(task, tokenizer) for task in tasks]
        counts = np.zeros((len(masks), len(tasks)), int)
        for split, t in np.ndindex(counts.shape):
            runs = _runs(*tokens[t], tasks[t].index["is_last"], masks[split][t], tokenizer)
            for rows in _rows(runs, context, tokenizer):
                counts[split, t] += len(rows)
                yield rows
        yield counts

    names = [tokens_name(task, tokenizer) for task in tasks]
    chosen = [[np.packbits(mask).tobytes() for mask in own] for own in masks]
    file = cache / f"{cache_name(context, names, chosen)}.sequences"
    stored, count = cached(file, np.int32, rows_then_counts()), len(masks) * len(tasks)
    rows = stored[:-count].reshape(-1, context + 1)
    places = iter(np.split(np.arange(len(rows)), np.cumsum(stored[-count:])))
    return rows, [[next(places) for _ in tasks] for _ in masks]


def _runs(
    tokens: np.ndarray,
    lengths: np.ndarray,
    is_last: np.ndarray,
    chosen: np.ndarray,
    tokenizer: Tokenizer,
) -> Iterator[np.ndarray]:
    """The chosen passages, with the context that a document gets wherever running text begins."""
    start, separator = list(tokenizer.start), tokenizer.separator
    after_end = ~np.array(start[1:] if start[:1] == [separator] else start, np.int32)
    after_cut = ~np.array(start or [separator], np.int32)
    ends, places = np.cumsum(lengths, dtype=np.int64), np.flatnonzero(chosen)
    opening, following = after_end, -1
    columns = places, ends[places] - lengths[places], ends[places], is_last[places]
    for place, first, end, closes in zip(*(x.tolist() for x in columns), strict=True):
        if place != following and len(opening):
            yield opening
        for at in range(first, end, _TOKENS_AT_ONCE):
            yield tokens[at : min(at + _TOKENS_AT_ONCE, end)]
        opening, following = (after_end, -1) if closes else (after_cut, place + 1)


def _rows(runs: Iterator[np.ndarray], context: int, tokenizer: Tokenizer) -> Iterator[np.ndarray]:
    waiting, size = [np.array([tokenizer.separator], np.int32)], 0
    for run in runs:
        waiting.append(run)
        if (size := size + len(run)) >= _TOKENS_AT_ONCE:
            rows, rest = _cut(np.concatenate(waiting), context, tokenizer, is_all=False)
            waiting, size = [rest], 0
            yield rows
    yield _cut(np.concatenate(waiting), context, tokenizer, is_all=True)[0]


def _cut(
    line: np.ndarray, context: int, tokenizer: Tokenizer, is_all: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a line whose first token is no label, and the rest of it, in the same form.

    A row has the start tokens, then the last token of the row before, and then its labels. So every
    token is a label once. Where a document begins, start tokens are context enough.
    """
    start, tokens = len(tokenizer.start), line.data
    firsts, carried, at = [], [], 1
    while at < len(line):
        if tokens[at] < 0:
            at += 1
            continue
        carries = not start or 0 <= tokens[at - 1] != tokenizer.separator
        first = at - start - carries
        if first + context >= len(line) and not is_all:
            break
        firsts.append(first + start)
        carried.append(carries)
        at = first + context + 1
    padded = np.pad(line, (start, context + 1), constant_values=_PADDING)
    rows = np.lib.stride_tricks.sliding_window_view(padded, context + 1)[firsts]
    if start:
        rows[:, :start] = ~np.array(tokenizer.start)
        rows[carried, start] = ~rows[carried, start]
    return rows, line[at - 1 :]
