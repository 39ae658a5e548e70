"""Inputs that are decoded, resized or centred as they are read, and need not fit in memory."""

import abc
import dataclasses
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import psutil


class LazyArray(abc.ABC):
    """Stands for an array with a row for each example. Indexing reads those rows."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abc.abstractmethod
    def __getitem__(self, rows: Any) -> np.ndarray: ...

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


@dataclasses.dataclass(frozen=True, eq=False)
class LazyImages(LazyArray):
    """Bytes, [example, height, width, channel]."""

    load: Callable[[int], np.ndarray]  # one image, by its number
    numbers: np.ndarray
    image_shape: tuple[int, ...]

    dtype = np.dtype(np.uint8)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.numbers), *self.image_shape

    def __getitem__(self, rows: Any) -> np.ndarray:
        numbers = self.numbers[rows]
        images = np.empty((numbers.size, *self.image_shape), np.uint8)

        def fill(place: int) -> None:
            images[place] = self.load(numbers.flat[place])

        with ThreadPoolExecutor() as pool:
            list(pool.map(fill, range(len(images))))
        return images.reshape(*numbers.shape, *self.image_shape)


@dataclasses.dataclass(frozen=True, eq=False)
class Centred(LazyArray):
    """`array - centre`, subtracted in float64 and only then narrowed to `dtype`."""

    array: np.ndarray
    centre: np.ndarray
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def __getitem__(self, rows: Any) -> np.ndarray:
        x = self.array[rows]
        return np.subtract(x, self.centre, out=np.empty(x.shape, self.dtype))


def rows_of(x: Any, rows: Any) -> Any:
    """`x[rows]`, but lazy images stay unread."""
    lazy = isinstance(x, LazyImages)
    return dataclasses.replace(x, numbers=x.numbers[rows]) if lazy else x[rows]


def is_large(size: int, most: int | None) -> bool:
    """Whether so many bytes are better left unread: over `most`, or else half of the memory."""
    return size > (psutil.virtual_memory().total // 2 if most is None else most)
