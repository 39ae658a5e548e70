"""A folder of images for each class."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from PIL import Image, ImageOps

from cljax._errors import InputError
from cljax.data._dataset import Dataset, check_batch_fits, pieces
from cljax.data._lazy import LazyImages, is_large, rows_of
from cljax.data._parts import part_named, with_validation
from cljax.data._pictures import FORMATS, as_rgb, opened

_PLAIN = ("train", "training", "test", "testing", "val", "valid", "validation")  # by preference
_LARGEST, _USUAL = 64, 32  # the side up to which images keep their size, and the one they get

Prepare: TypeAlias = Callable[[Image.Image], Image.Image]

_log = logging.getLogger("cljax")


class Reading(NamedTuple):
    """How image files become arrays."""

    size: tuple[int, int] | None = None  # by default the one that small images share
    prepare: Prepare | None = None  # for larger images, in place of the plain resize
    most_bytes: int | None = None  # to hold in memory, as in `is_large`


def read_folders(root: Path, reading: Reading, more_names: bool) -> Dataset:
    folders = _parts(root, more_names)
    parts = [_files(folders[part]) for part in ("train", "test") if part in folders]
    files = {file: label for part in parts for file, label in part.items()}
    known = set(parts[0].values())
    for file, label in files.items():
        if label not in known:
            raise InputError(
                f"{file} is of the class {label!r}, which has no training image. Give a class's "
                "folder one name in every split."
            )
    reading = _with_size(reading, list(files))
    x: Any = _images(list(files), reading)
    lazy, y, cut = is_large(x.size, reading.most_bytes), np.array([*files.values()]), len(parts[0])
    channels = 1 if _is_grey(x := x if lazy else np.asarray(x)) else 3
    x = _images(list(files), reading, channels) if lazy else np.ascontiguousarray(x[..., :channels])
    halves = rows_of(x, slice(cut)), y[:cut], rows_of(x, slice(cut, None)), y[cut:]
    dataset = Dataset(x, y) if len(parts) == 1 else Dataset(*halves)
    _warn_of_unclear_nesting(folders["train"])
    if "validation" not in folders:
        return dataset

    def validation() -> tuple[Any, list[str]]:
        own = _files(folders["validation"])
        x: Any = _images(list(own), reading, channels)
        _is_grey(x := x if lazy else np.asarray(x))
        return x, list(own.values())

    return with_validation(dataset, validation)


def has_images(root: Path) -> bool:
    """In any folder below it."""
    return any(_is_image(file) for folder in _folders(root) for file in _walk(folder))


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


def _parts(root: Path, more_names: bool) -> dict[str, Path]:
    """The folders that hold each part's classes. Without a test part, validation stands for it."""
    inside = _folders(root)
    named: dict[str, list[Path]] = {}
    for folder in sorted(inside, key=lambda folder: _preference(folder.name)):
        known = more_names or folder.name.lower() in _PLAIN
        if known and _folders(folder) and (part := part_named(folder.name)):
            named.setdefault(part, []).append(folder)
    # A class may be called "train", or "train_station" and have folders of its own.
    train = named.get("train", [])
    if not train or (len(named) == 1 < len(inside) and train[0].name.lower() not in _PLAIN):
        unpacked = len(inside) == 1 and _folders(inside[0])
        return _parts(inside[0], more_names) if unpacked else {"train": root}
    if len(train) > 1 and train[0].name.lower() not in _PLAIN:
        raise InputError(f"Both {train[0]} and {train[1]} may be the training split. Move one.")
    found = {part: folders[0] for part, folders in named.items()}
    if "test" not in found and "validation" in found:
        found["test"] = found.pop("validation")
    if not more_names:
        found.pop("validation", None)
    for folder in inside:
        if folder not in found.values():
            _log.warning("%s is not used.", folder)
    return {part: _unpacked(folder) if more_names else folder for part, folder in found.items()}


def _preference(name: str) -> int:
    return _PLAIN.index(name.lower()) if name.lower() in _PLAIN else len(_PLAIN)


def _unpacked(folder: Path) -> Path:
    """Archives often hold `train/train/cats`."""
    inside = _folders(folder)
    return _unpacked(inside[0]) if len(inside) == 1 and _folders(inside[0]) else folder


def _warn_of_unclear_nesting(part: Path) -> None:
    classes = _folders(part)
    splits = [folder.name for folder in classes if part_named(folder.name)]
    nested = [folder for folder in classes if _folders(folder)]
    if nested or len(splits) == len(classes):
        below = f", not those in {nested[0].name}" if nested else ", though they sound like splits"
        _log.warning(
            "The classes are taken to be the folders in %s (%s)%s. If they are not, arrange the "
            "images as train/CLASS/ and test/CLASS/.",
            part,
            ", ".join(folder.name for folder in classes[:4]),
            below,
        )


def _files(part: Path) -> dict[Path, str]:
    """Each image with its class."""
    if not _folders(part):
        raise InputError(f"{part} must hold a folder of images for each class.")
    files: dict[Path, str] = {}
    skipped = [path for path in visible(part) if not path.is_dir()]
    for folder in _folders(part):
        found = list(_walk(folder))
        images = [file for file in found if _is_image(file)]
        if not images:
            raise InputError(f"The class {folder} has no image in {', '.join(FORMATS)}.")
        files |= dict.fromkeys(images, folder.name)
        skipped += [file for file in found if file not in files]
    if skipped:
        _log.warning("Skipped %d files that are no class's images: %s.", len(skipped), skipped[0])
    return files


def _is_image(file: Path) -> bool:
    return Image.registered_extensions().get(file.suffix.lower()) in FORMATS


def visible(folder: Path) -> list[Path]:
    system = ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir")
    return sorted(p for p in folder.iterdir() if p.name[0] != "." and p.name not in system)


def _folders(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.is_dir()]


def _walk(folder: Path) -> Iterator[Path]:
    for path in visible(folder):
        yield from _walk(path) if path.is_dir() else [path]


def _with_size(reading: Reading, files: list[Path]) -> Reading:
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
