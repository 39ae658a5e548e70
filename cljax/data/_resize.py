"""Brings images to a square of another size, at once or as they are read."""

from typing import Any

import numpy as np
from PIL import Image

from cljax._errors import InputError
from cljax.data._dataset import Dataset, check_batch_fits, inputs_of, map_inputs, replaced
from cljax.data._lazy import LazyImages, is_large


def resize(image: np.ndarray, size: int) -> np.ndarray:
    """A bicubic resize of [height, width, channel] to a square."""
    planes = (Image.fromarray(plane) for plane in np.moveaxis(image, -1, 0))
    resized = (plane.resize((size, size), Image.Resampling.BICUBIC) for plane in planes)
    return np.stack([np.asarray(plane) for plane in resized], -1)


def lazily_resized(x: Any, size: int) -> Any:
    if x.dtype != np.uint8 or x.ndim != 4:
        raise InputError(f"image_size is for images of bytes, not for {x.dtype} {x.shape[1:]}.")
    check_batch_fits(shape := (size, size, x.shape[-1]))
    return LazyImages(lambda i: resize(x[i], size), np.arange(len(x)), shape)


def resized(dataset: Dataset, size: int | None, most_bytes: int | None = None) -> Dataset:
    """Images that would take more than `most_bytes`, as in `is_large`, are resized when read."""
    if size is None:
        return dataset
    dataset = map_inputs(lambda x: lazily_resized(x, size), dataset)
    if is_large(sum(split.size for split in inputs_of(dataset).values()), most_bytes):
        return replaced(dataset, on_host=True)
    return map_inputs(np.asarray, dataset)
