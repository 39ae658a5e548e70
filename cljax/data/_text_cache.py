"""Keeps what is made from a corpus on disk, each file with a checksum at its end."""

import hashlib
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from cljax._files import staged

_FORMAT = 2  # goes up when the same facts would give other content
_CHECKSUM = 4  # bytes


def cache_name(*facts: Any) -> str:
    return hashlib.sha256(repr((_FORMAT, facts)).encode()).hexdigest()[:32]


def cached(file: Path, dtype: Any, pieces: Iterable[np.ndarray]) -> np.ndarray:
    """The pieces in one line, memory-mapped. They are taken only if `file` is absent or damaged."""
    if not _is_whole(file):
        checksum = zlib.crc32(file.name.encode())
        with staged(file) as partial, partial.open("wb") as opened:
            for piece in pieces:
                opened.write(content := np.asarray(piece, dtype).tobytes())
                checksum = zlib.crc32(content, checksum)
            opened.write(checksum.to_bytes(_CHECKSUM))
    count = (file.stat().st_size - _CHECKSUM) // np.dtype(dtype).itemsize
    return np.memmap(file, dtype, "r", shape=count)


def _is_whole(file: Path) -> bool:
    """The checksum covers the name too, so one file does not pass for another."""
    if not file.is_file() or file.stat().st_size <= _CHECKSUM:
        return False
    content = np.memmap(file, np.uint8, "r").data
    checksum = zlib.crc32(content[:-_CHECKSUM], zlib.crc32(file.name.encode()))
    return checksum == int.from_bytes(content[-_CHECKSUM:])
