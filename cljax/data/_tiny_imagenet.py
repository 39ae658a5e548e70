"""The reader of Tiny-ImageNet, zipped or unpacked."""

import collections
import io
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from cljax.data._dataset import Dataset
from cljax.data._formats import DamagedFileError

_ANNOTATIONS = "val_annotations.txt"


def read_tiny_imagenet(path: Path, classes: int, train: int, test: int) -> Dataset:
    """Classes are numbered in the order of their WordNet ids.

    The official test images have no labels, so the validation images serve for testing. They may
    have been sorted into a folder for each class, as PyTorch's `ImageFolder` needs.
    """
    counts = classes, train, test
    if path.is_dir():
        names = (file.relative_to(path).as_posix() for file in path.glob("*/**/*.*"))
        return _read(path, names, lambda name: (path / name).read_bytes(), *counts)
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(path, archive.namelist(), archive.read, *counts)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise DamagedFileError(path, f"is cut off or unreadable ({error})") from None


def _read(
    path: Path, names: Iterable[str], read: Callable[[str], bytes], classes: int, *counts: int
) -> Dataset:
    files = sorted(map(PurePosixPath, names), key=lambda file: file.name)
    files = [file for file in files if not any(name[0] == "." for name in file.parts)]
    labelled = {}
    for file in (file for file in files if file.name == _ANNOTATIONS):
        rows = (line.split() for line in read(str(file)).decode("utf-8-sig").splitlines())
        labelled = {row[0]: row[1] for row in rows if len(row) > 1}
    images = [file for file in files if file.suffix.lower() == ".jpeg"]
    splits = {
        "train": {f: f.name.partition("_")[0] for f in images if "train" in f.parts},
        "val": {f: labelled.get(f.name, _folder(f)) for f in images if "val" in f.parts},
    }
    ids = sorted(set(splits["train"].values()))
    if len(ids) != classes:
        raise DamagedFileError(path, f"has training images of {len(ids)} classes, not {classes}")
    if "val" in splits["val"].values():
        raise DamagedFileError(path, f"lacks val/{_ANNOTATIONS}, or some of its lines")
    arrays = []
    for (split, owners), official in zip(splits.items(), counts, strict=True):
        found = collections.Counter(owners.values())
        for name in sorted({*ids, *found}):
            if found[name] != (wanted := official * (name in ids)):
                problem = f"has {found[name]} images of {name} in {split}/, not {wanted}"
                raise DamagedFileError(path, problem)
        arrays.append(np.stack([_decode(path / file, read(str(file))) for file in owners]))
        arrays.append(np.searchsorted(ids, list(owners.values())))
    return Dataset(*arrays)


def _folder(file: PurePosixPath) -> str:
    return file.parent.parent.name if file.parent.name == "images" else file.parent.name


def _decode(path: Path, content: bytes) -> np.ndarray:
    try:
        image = np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))  # some are grey
    except OSError:
        raise DamagedFileError(path, "is cut off, or is not an image") from None
    if image.shape != (64, 64, 3):
        raise DamagedFileError(path, f"has {image.shape[0]} × {image.shape[1]} pixels, not 64 × 64")
    return image
