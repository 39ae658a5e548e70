"""Turns a task's text into tokens once, and keeps them on disk."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cljax import checks
from cljax._errors import InputError
from cljax.data._passages import Passages
from cljax.data._text_cache import cache_name, cached


class Tokenizer(NamedTuple):
    """Turns text into tokens for `data.text`. `models.pretrained_tokenizer` gives a checkpoint's.

    Attributes:
      encode: From a list of documents to the tokens of each, with or without `start` and
        `separator` at their ends.
      vocabulary: The number of a model's outputs. Every token is below it.
      separator: The token that ends each document.
      name: Tells it from every other, in the cache.
      start: The tokens that the model expects first. They begin every sequence and every document,
        and are never labels. By default they are those that `encode` puts before any text, if any.
    """

    encode: Callable[[Sequence[str]], Sequence[Any]]
    vocabulary: int
    separator: int
    name: str
    start: tuple[int, ...] = ()


def _bytes_of(texts: Sequence[str]) -> list[np.ndarray]:
    return [np.frombuffer(text.encode(), np.uint8) for text in texts]


BYTES = Tokenizer(_bytes_of, 257, 256, "bytes")


def check_tokenizer(tokenizer: Tokenizer) -> None:
    if not isinstance(tokenizer, Tokenizer):
        raise InputError(f"tokenizer must be a data.Tokenizer, got {tokenizer!r}.")
    if not isinstance(tokenizer.start, tuple | list):
        raise InputError(f"A tokenizer's start is a tuple of tokens, got {tokenizer.start!r}.")
    checks.count("A tokenizer's vocabulary", tokenizer.vocabulary)
    _check_range(np.array([*tokenizer.start, tokenizer.separator]), tokenizer, "as a special token")


def tokens_name(task: Passages, tokenizer: Tokenizer) -> str:
    return cache_name(task.name, tokenizer[1:])


def with_start(tokenizer: Tokenizer, task: Passages) -> Tokenizer:
    """Notes the `start` that a template in `encode` puts before every text, even an empty one."""
    if tokenizer.start or tokenizer is BYTES:
        return tokenizer
    tokens, lengths = tokenised(task, tokenizer)
    firsts = tokens[np.minimum(np.cumsum(lengths) - lengths, len(tokens) - 1)]
    if (firsts != firsts[0]).any() or all(text.encode()[0] == firsts[0] for text, _ in task):
        return tokenizer
    with contextlib.suppress(LookupError, ValueError):  # one with a template takes an empty text
        (empty,) = _encode([""], tokenizer)
        start = itertools.takewhile(lambda x: x[0] == x[1], zip(empty, tokens, strict=False))
        return tokenizer._replace(start=tuple(int(token) for token, _ in start))
    return tokenizer


def tokenised(task: Passages, tokenizer: Tokenizer) -> tuple[np.ndarray, np.ndarray]:
    """All tokens in one line, with a separator after each document, and each passage's length."""
    file = task.cache / f"{tokens_name(task, tokenizer)}.tokens"
    stored = np.asarray(cached(file, np.int32, _tokens_then_lengths(task, tokenizer)))
    return stored[: -len(task.index)], stored[-len(task.index) :]


def _tokens_then_lengths(task: Passages, tokenizer: Tokenizer) -> Iterator[np.ndarray]:
    lengths, done = [], 0
    for some in task.batches():
        texts = [text for text, _ in some]
        encoded = _encode(texts, tokenizer)
        _check_range(line := np.concatenate(encoded), tokenizer, f"in {task.task.path}")
        is_last = task.index["is_last"][done : (done := done + len(texts))]
        own = np.array([len(tokens) for tokens in encoded])
        yield np.insert(line.astype(np.int32), np.cumsum(own)[is_last], tokenizer.separator)
        lengths.append(own + is_last)
    yield from lengths


def _encode(texts: list[str], tokenizer: Tokenizer) -> list[np.ndarray]:
    """Encodes each text, less the tokens that a template has put around it."""
    start, encoded = list(tokenizer.start), []
    for _, own in zip(texts, tokenizer.encode(texts), strict=True):
        own = np.asarray(own)
        own = own[len(start) :] if start and own[: len(start)].tolist() == start else own
        encoded.append(own[:-1] if len(own) and own[-1] == tokenizer.separator else own)
    return encoded


def _check_range(tokens: np.ndarray, tokenizer: Tokenizer, place: str) -> None:
    if len(outside := tokens[(tokens < 0) | (tokens >= tokenizer.vocabulary)]):
        raise InputError(
            f"The tokenizer gave {int(outside[0])} {place}, but its vocabulary has only "
            f"{tokenizer.vocabulary:,} tokens."
        )
