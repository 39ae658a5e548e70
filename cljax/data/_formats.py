"""Readers of the official MNIST and CIFAR files."""

import gzip
import math
import struct
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np


class DamagedFileError(Exception):
    """Says what is wrong with a file. The caller knows where a good one is to be had."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path} {problem}.")
        self.path = path


_READ_ERRORS = (OSError, EOFError, zlib.error, tarfile.TarError)


def read_idx(path: Path, dimensions: int) -> np.ndarray:
    """An IDX file of bytes, gzipped if its name says so."""
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except _READ_ERRORS as error:
        raise DamagedFileError(path, f"is cut off or unreadable ({error})") from None
    header = 4 + 4 * dimensions
    if len(content) < header or content[:4] != bytes([0, 0, 8, dimensions]):
        raise DamagedFileError(path, f"is not an IDX file of {dimensions}-dimensional bytes")
    shape = struct.unpack(f">{dimensions}I", content[4:header])
    if len(content) != (promised := header + math.prod(shape)):
        problem = f"is cut off or damaged: it has {len(content):,} bytes, not {promised:,}"
        raise DamagedFileError(path, problem)
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)


def read_archive(path: Path, names: Sequence[str]) -> dict[str, bytes]:
    """The named files of a .tar.gz, read into memory."""
    found = {}
    try:
        with tarfile.open(path, "r|gz") as archive:
            for member in archive:
                name = Path(member.name).name
                if name in names and (file := archive.extractfile(member)):
                    found[name] = file.read()
    except _READ_ERRORS as error:
        raise DamagedFileError(path, f"is cut off or unreadable ({error})") from None
    if missing := [name for name in names if name not in found]:
        raise DamagedFileError(path, f"is cut off or is another archive: it lacks {missing[0]}")
    return found


def parse_cifar(
    content: bytes, path: Path, records: int, label_bytes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Images and labels. Of CIFAR-100's two labels, the fine one is taken."""
    # These files have no header, so only the official count shows a cut between two records.
    if len(content) != (official := records * (label_bytes + 3072)):
        problem = f"is cut off or damaged: it has {len(content):,} bytes, not {official:,}"
        raise DamagedFileError(path, problem)
    table = np.frombuffer(content, np.uint8).reshape(records, -1)
    images = table[:, label_bytes:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return images, table[:, label_bytes - 1]
