"""A data set from image files."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from PIL import Image, ImageOps

from cljax._errors import InputError
from cljax.data._dataset import Dataset, check_batch_fits, pieces
from cljax.data._image_layout import find_images
from cljax.data._lazy import LazyImages, is_large, rows_of
from cljax.data._pictures import as_rgb, opened
from cljax.data._splits import with_validation

_LARGEST, _USUAL = 64, 32  # the side up to which images keep their size, and the one they get

Prepare: TypeAlias = Callable[[Image.Image], Image.Image]

_log = logging.getLogger("cljax")


class Reading(NamedTuple):
    """How image files become arrays."""

    size: tuple[int, int] | None = None  # by default the one that small images share
    prepare: Prepare | None = None  # for larger images, in place of the plain resize
    most_bytes: int | None = None  # to hold in memory, as in `is_large`


def read_folders(root: Path, reading: Reading, shuffle: bool) -> Dataset:
    found = find_images(root)
    if not shuffle:
        found = {split: dict(sorted(own.items(), key=_in_time)) for split, own in found.items()}
    splits = [found[split] for split in ("train", "test") if split in found]
    files = {file: label for split in splits for file, label in split.items()}
    x = read_images(list(files), reading := with_size(reading, list(files)))
    lazy, channels = isinstance(x, LazyImages), x.shape[-1]
    y, cut = np.array([*files.values()]), len(splits[0])
    halves = rows_of(x, slice(cut)), y[:cut], rows_of(x, slice(cut, None)), y[cut:]
    dataset = Dataset(*((x, y) if len(splits) == 1 else halves), shuffle=shuffle)
    if "validation" not in found:
        return dataset

    def validation() -> tuple[Any, list[str]]:
        own = found["validation"]
        x: Any = _images(list(own), reading, channels)
        _is_grey(x := x if lazy else np.asarray(x))
        return x, list(own.values())

    return with_validation(dataset, validation)


def read_images(files: list[Path], reading: Reading, keeps_colour: bool = False) -> Any:
    """Gives an array, or lazy images if they are large. Grey ones have one channel by default."""
    x: Any = _images(files, reading)
    lazy = is_large(x.size, reading.most_bytes)
    channels = 1 if _is_grey(x := x if lazy else np.asarray(x)) and not keeps_colour else 3
    return _images(files, reading, channels) if lazy else np.ascontiguousarray(x[..., :channels])


def in_natural_order(file: Path) -> list[Any]:
    """A sort key by which frame 9 comes before frame 10."""
    return [int(word) if i % 2 else word for i, word in enumerate(re.split(r"(\d+)", str(file)))]


def _in_time(image: tuple[Path, str]) -> tuple[str, list[Any]]:
    return image[1], in_natural_order(image[0])


def _images(files: list[Path], reading: Reading, channels: int = 3) -> LazyImages:
    def decode(number: int) -> np.ndarray:
        return _pixels(files[number], reading)[..., :channels]

    def load(number: int) -> np.ndarray:
        if (image := decode(number)).shape != shape:
            raise InputError(f"prepare gave {image.shape} for {files[number]}, and else {shape}.")
        return image

    check_batch_fits((*(reading.size or (1, 1)), 3))
    shape = decode(0).shape
    return LazyImages(load, np.arange(len(files)), shape)


def _is_grey(x: Any) -> bool:
    """It reads every image, so a damaged file is found now and not in training."""
    return sum(np.count_nonzero(piece != piece[..., :1]) for piece in pieces(x)) == 0


def with_size(reading: Reading, files: list[Path]) -> Reading:
    if reading.size:
        return reading
    sizes = set()
    for file in files:
        with opened(file) as image:
            sizes.add(image.size)
        if len(sizes) > 1 or max(image.size) > _LARGEST:
            if reading.prepare:
                return reading
            _log.info("Images are resized to %d × %d. image_size sets another.", _USUAL, _USUAL)
            return reading._replace(size=(_USUAL, _USUAL))
    return reading._replace(size=sizes.pop())


def _pixels(file: Path, reading: Reading) -> np.ndarray:
    """Upright, in RGB, with white behind what is transparent."""
    with opened(file) as stored:
        if size := reading.size:
            stored.draft(None, (4 * max(size),) * 2)  # a large JPEG is decoded at a smaller scale
        image = as_rgb(ImageOps.exif_transpose(stored))
    if size:
        return np.asarray(image.resize(size, Image.Resampling.BICUBIC))
    return np.asarray(reading.prepare(image) if reading.prepare else image)
