"""A folder of images for each class."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cljax._errors import InputError
from cljax.data._dataset import Dataset, check_fits
from cljax.data._pictures import FORMATS, as_rgb, opened

_HELD_OUT = ("test", "testing", "val", "valid", "validation")  # by preference
_LARGEST, _USUAL = 64, 32  # the side up to which images keep their size, and the one they get

_log = logging.getLogger("cljax")


def read_folders(root: Path, image_size: int | None) -> Dataset:
    parts = [_files(folder) for folder in _parts(root)]
    files = [file for part in parts for file in part]
    size = (image_size, image_size) if image_size else _common_size(files)
    check_fits(3 * len(files) * size[0] * size[1], f"{len(files):,} images of {size}")
    x = np.empty((len(files), size[1], size[0], 3), np.uint8)

    def decode(i: int) -> bool:
        x[i] = _pixels(files[i], size)
        return (x[i] == x[i, ..., :1]).all()

    with ThreadPoolExecutor() as pool:
        grey = all(list(pool.map(decode, range(len(files)))))
    x = x[..., :1].copy() if grey else x
    y, cut = np.array([label for part in parts for label in part.values()]), len(parts[0])
    if len(parts) == 1:
        return Dataset(x, y)
    known = set(parts[0].values())
    for file, label in parts[1].items():
        if label not in known:
            raise InputError(f"{file} is of the class {label!r}, which has no training image.")
    return Dataset(x[:cut], y[:cut], x[cut:], y[cut:])


def _parts(root: Path) -> list[Path]:
    """The folder of the training classes, and that of the test classes if there is one."""
    inside = {folder.name.lower(): folder for folder in _folders(root)}
    train = inside.pop("train", None) or inside.pop("training", None)
    if train is None or not _folders(train):  # a class may be called "train"
        if len(only := _folders(root)) == 1 and _folders(only[0]):  # as an archive unpacks
            return _parts(only[0])
        return [root]
    labelled = [inside[name] for name in _HELD_OUT if name in inside and _folders(inside[name])]
    for folder in inside.values():
        if folder not in labelled[:1]:
            _log.warning("%s is not used.", folder)
    return [train, *labelled[:1]]


def _files(part: Path) -> dict[Path, str]:
    """Each image with its class."""
    if not _folders(part):
        raise InputError(f"{part} must hold a folder of images for each class.")
    suffixes = {s for s, name in Image.registered_extensions().items() if name in FORMATS}
    files: dict[Path, str] = {}
    skipped = [path for path in _visible(part) if not path.is_dir()]
    for folder in _folders(part):
        found = list(_walk(folder))
        images = [file for file in found if file.suffix.lower() in suffixes]
        if not images:
            raise InputError(f"The class {folder} has no image in {', '.join(FORMATS)}.")
        files |= dict.fromkeys(images, folder.name)
        skipped += [file for file in found if file not in files]
    if skipped:
        _log.warning("Skipped %d files that are no class's images: %s.", len(skipped), skipped[0])
    return files


def _visible(folder: Path) -> list[Path]:
    system = ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir")
    return sorted(p for p in folder.iterdir() if p.name[0] != "." and p.name not in system)


def _folders(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.is_dir()]


def _walk(folder: Path) -> Iterator[Path]:
    for path in _visible(folder):
        yield from _walk(path) if path.is_dir() else [path]


def _common_size(files: list[Path]) -> tuple[int, int]:
    sizes = set()
    for file in files:
        with opened(file) as image:
            sizes.add(image.size)
        if len(sizes) > 1 or max(image.size) > _LARGEST:
            _log.info("Images are resized to %d × %d. image_size sets another.", _USUAL, _USUAL)
            return _USUAL, _USUAL
    return next(iter(sizes))


def _pixels(file: Path, size: tuple[int, int]) -> np.ndarray:
    """Upright, in RGB, with white behind what is transparent."""
    with opened(file) as stored:
        stored.draft(None, (4 * max(size),) * 2)  # a large JPEG is decoded at a smaller scale
        image = as_rgb(ImageOps.exif_transpose(stored))
        return np.asarray(image.resize(size, Image.Resampling.BICUBIC))
