"""Images that are decoded or resized when they are read, so that they need not fit in memory."""

import dataclasses
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import psutil


@dataclasses.dataclass(frozen=True, eq=False)
class LazyImages:
    """Stands for an array of bytes, [example, height, width, channel]. Indexing reads it."""

    load: Callable[[int], np.ndarray]  # one image, by its number
    numbers: np.ndarray
    image_shape: tuple[int, ...]

    dtype = np.dtype(np.uint8)
    ndim = 4

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.image_shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Any) -> np.ndarray:
        numbers = self.numbers[rows]
        images = np.empty((numbers.size, *self.image_shape), np.uint8)

        def fill(place: int) -> None:
            images[place] = self.load(numbers.flat[place])

        with ThreadPoolExecutor() as pool:
            list(pool.map(fill, range(len(images))))
        return images.reshape(*numbers.shape, *self.image_shape)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def rows_of(x: Any, rows: Any) -> Any:
    """`x[rows]`, but lazy images stay unread."""
    lazy = isinstance(x, LazyImages)
    return dataclasses.replace(x, numbers=x.numbers[rows]) if lazy else x[rows]


def is_large(size: int, most: int | None) -> bool:
    """Whether so many bytes are better left unread: over `most`, or else half of the memory."""
    return size > (psutil.virtual_memory().total // 2 if most is None else most)
