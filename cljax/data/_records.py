"""A user's own source of examples: anything with `__len__` and `__getitem__`, as Grain's are."""

import dataclasses
import threading
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from cljax._errors import InputError
from cljax.data._lazy import LazyArray

_INPUTS, _LABELS = ("inputs", "input", "image", "x"), ("labels", "label", "y")
_SAMPLE = 16  # rows, by which a checkpoint knows inputs that were never read through


def is_source(x: Any) -> bool:
    """Arrays, lists and pytrees have those two methods as well, and are data in memory."""
    in_memory = isinstance(x, str | bytes | Mapping) or hasattr(x, "__array__")
    in_memory = in_memory or not jax.tree_util.all_leaves([x])
    return hasattr(x, "__len__") and hasattr(x, "__getitem__") and not in_memory


class Reader:
    """Reads one source's examples, one at a time, since it need not be safe on threads.

    Args:
      source: The user's.
      name: For messages.
      is_labelled: Whether a record is an input and its label, and not the input alone.
    """

    def __init__(self, source: Any, name: str, is_labelled: bool) -> None:
        self._source, self._name, self._is_labelled = source, name, is_labelled
        self._lock, self.size = threading.Lock(), len(source)
        if not self.size:
            raise InputError(f"{name} has no examples.")
        self.checksums = np.zeros(0, np.uint32)  # of each input, once `labels` has read them
        self._forms: list[tuple[tuple[int, ...], np.dtype]] = []
        self._forms = [(x.shape, x.dtype) for x in self.read(0)]
        self.shape, self.dtype = self._forms[0]

    def read(self, row: int) -> list[np.ndarray]:
        """Gives the input, and any label."""
        where = f"{self._name}[{row}]"
        with self._lock:
            parts = [np.array(x) for x in self._parts(self._source[row], where)]
        if parts[0].dtype.kind not in "biuf" and parts[0].dtype.name != "bfloat16":
            raise InputError(f"The input of {where} must be one array of numbers.")
        if not np.isfinite(parts[0]).all():
            raise InputError(f"{where} holds NaN or infinity.")
        for x, (shape, dtype) in zip(parts, self._forms, strict=False):
            if (x.shape, x.dtype.kind) != (shape, dtype.kind):
                raise InputError(
                    f"{where} has {x.dtype} {x.shape} where its first record has {dtype} {shape}."
                )
        return parts

    def labels(self) -> np.ndarray:
        """Reads every record once, and notes its input's checksum.

        Several processes each read a part, and must all call this.
        """
        each = -(-self.size // jax.process_count())
        rows = range(each * jax.process_index(), each * (jax.process_index() + 1))
        records = (self.read(min(row, self.size - 1)) for row in rows)
        sums, labels = zip(*((zlib.crc32(x.tobytes()), y) for x, y in records), strict=True)
        self.checksums = _of_all_processes(np.array(sums, np.uint32))[: self.size]
        return _of_all_processes(np.stack(labels))[: self.size]

    def _parts(self, record: Any, where: str) -> Sequence[Any]:
        if not self._is_labelled:
            return [record]
        if isinstance(record, Mapping):
            keys = [[key for key in names if key in record] for names in (_INPUTS, _LABELS)]
            if all(len(own) == 1 for own in keys):
                return [record[own[0]] for own in keys]
        elif isinstance(record, tuple | list) and len(record) == 2:
            return record
        found = f"the keys {list(record)}" if isinstance(record, Mapping) else type(record).__name__
        raise InputError(
            f"{where} must be a pair (input, label), or a dict with one of {', '.join(_INPUTS)} "
            f"and one of {', '.join(_LABELS)}, got {found}. Give other inputs as (source, labels)."
        )


def _of_all_processes(own: np.ndarray) -> np.ndarray:
    """Joins their rows. They travel as bytes, since JAX would narrow 64 bits."""
    if jax.process_count() == 1:
        return own
    as_bytes = multihost_utils.process_allgather(own.reshape(-1).view(np.uint8), tiled=True)
    return np.asarray(as_bytes).view(own.dtype).reshape(-1, *own.shape[1:])


@dataclasses.dataclass(frozen=True, eq=False)
class Records(LazyArray):
    """The inputs of some sources, one after another."""

    readers: tuple[Reader, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return sum(reader.size for reader in self.readers), *self.readers[0].shape

    @property
    def dtype(self) -> np.dtype:
        return jax.dtypes.canonicalize_dtype(self.readers[0].dtype)

    def __getitem__(self, rows: Any) -> np.ndarray:
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        wanted, places = np.unique(rows, return_inverse=True)
        starts = np.cumsum([0, *(reader.size for reader in self.readers)])
        found = np.empty((len(wanted), *self.shape[1:]), self.dtype)
        for i, row in enumerate(wanted):
            owner = np.searchsorted(starts, row, "right") - 1
            found[i] = x = self.readers[owner].read(int(row - starts[owner]))[0]
            if x.dtype.kind in "iu" and (found[i] != x).any():
                raise InputError(f"A record holds numbers that do not fit {self.dtype}.")
        return found[places.reshape(rows.shape)]

    def fingerprint(self) -> list[np.ndarray]:
        """Gives a few evenly spaced rows, and all the checksums that are known."""
        sample = self[np.linspace(0, len(self) - 1, _SAMPLE).astype(int)]
        return [sample, *(reader.checksums for reader in self.readers)]
