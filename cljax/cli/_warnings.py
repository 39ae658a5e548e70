"""Prints warnings as the command's own lines."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from tqdm.auto import tqdm


@contextlib.contextmanager
def shown_once() -> Iterator[None]:
    seen: set[str] = set()

    def show(message: Any, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            tqdm.write(f"cljax: warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


@contextlib.contextmanager
def held(prefix: str = "") -> Iterator[None]:
    """Shows them only if the block succeeds, so that a refusal stays one line."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for one in caught:
        warnings.showwarning(f"{prefix}{one.message}", one.category, one.filename, one.lineno)
