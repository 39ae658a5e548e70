"""The names by which classes are known, whatever output a stream happens to give them."""

import collections
import hashlib
import logging
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np


def name_of(label: Any) -> str:
    """Spells a label. 1, 1.0 and "1" are one class, since files do not tell them apart."""
    if isinstance(label, bool | np.bool_):
        return str(label).lower()
    whole = isinstance(label, float | np.floating) and float(label).is_integer()
    return unicodedata.normalize("NFC", str(int(label) if whole else label)).strip()


def warn_of_reading(label: Any, known: Any) -> None:
    logging.getLogger("cljax").warning("The label %r is read as %r.", label, known)


def names_by_output(
    classes: Sequence[Sequence[Any]], outputs: Sequence[Sequence[int]]
) -> tuple[str | None, ...]:
    """Names each output that stands for one class, if no other output stands for that too."""
    by_task = (zip(*task, strict=True) for task in zip(classes, outputs, strict=True))
    pairs = {(label, output) for task in by_task for label, output in task}
    uses = collections.Counter(label for label, _ in pairs)
    meanings = collections.Counter(output for _, output in pairs)
    named = {o: x for x, o in pairs if x is not None and uses[x] == meanings[o] == 1}
    return tuple(name_of(named[o]) if o in named else None for o in range(max(meanings) + 1))


def hashed_names(names: Sequence[str | None], count: int) -> np.ndarray:
    """[output, 2]: 64 bits for each of `count` outputs, which are 0 for one without a name."""
    hashes = np.zeros((count, 2), np.uint32)
    for output, name in enumerate(names[:count]):
        if name is not None:
            digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
            hashes[output] = np.frombuffer(digest, "<u4")
    return hashes
