"""A user's own data set, from files."""

import dataclasses
import logging
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from cljax import _checks
from cljax._errors import InputError
from cljax.data._dataset import Dataset, check_fits, pieces, resized
from cljax.data._folders import read_folders

_LAYOUTS = (("x_train", "y_train", "x_test", "y_test"), ("x_train", "y_train"), ("x", "y"))


def read(path: str | os.PathLike[str], *, image_size: int | None = None) -> Dataset:
    """A data set from an `.npz`, a folder of `.npy` files, or a folder of images for each class.

    Arrays are named `x_train`, `y_train`, `x_test` and `y_test`, or `x` and `y`, and take the forms
    that `Dataset` does. Those in `.npy` files are mapped, not loaded. Nothing is unpickled.

    Args:
      path: The file or the folder.
      image_size: Resizes every image to a square of this side. By default, image files that share
        a size of at most 64 × 64 keep it, and others become 32 × 32.
    """
    path = Path(path).expanduser()
    if image_size is not None:
        _checks.count("image_size", image_size)
    if not path.exists():
        raise InputError(f"There is no {path}.")
    if path.is_dir():
        files = {file.stem: file for file in path.glob("[!.]*.npy")}
        if not files:
            return read_folders(path, image_size)
        dataset = _named(path, files, lambda name: np.lib.format.open_memmap(files[name], "r"))
    else:
        dataset = _archive(path)
    return resized(dataset if dataset.on_host else _as_bytes(dataset), image_size)


def _archive(path: Path) -> Dataset:
    try:
        with zipfile.ZipFile(path) as entries:
            check_fits(sum(entry.file_size for entry in entries.infolist()), str(path))
        with np.load(path, allow_pickle=False) as archive:
            return _named(path, archive.files, archive.__getitem__)
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is neither a folder nor a whole .npz file: {error}.") from None


def _named(path: Path, names: Iterable[str], load: Callable[[str], np.ndarray]) -> Dataset:
    stored = {name.lower(): name for name in names}
    layout = next((keys for keys in _LAYOUTS if set(keys) <= set(stored)), ())
    if not layout or (set(stored) - set(layout)) & set(_LAYOUTS[0]):
        raise InputError(
            f"{path} must hold x_train, y_train, x_test and y_test, or x and y. "
            f"It has {', '.join(stored.values()) or 'nothing'}."
        )
    if unused := [name for key, name in stored.items() if key not in layout]:
        logging.getLogger("cljax").warning("%s of %s: not used.", ", ".join(unused), path)
    arrays = []
    for key in layout:
        try:
            arrays.append(load(stored[key]))
        except (ValueError, EOFError, zlib.error) as error:
            why = "it holds Python objects, and nothing is unpickled. Save labels as y.astype(str)"
            why = why if "object" in str(error).lower() else str(error)
            raise InputError(f"Cannot read {stored[key]} of {path}: {why}.") from None
    try:
        return Dataset(*arrays)  # type: ignore[call-arg]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _as_bytes(dataset: Dataset) -> Dataset:
    """Pixels that were saved as wider numbers, or divided by 255, are pixels again."""
    inputs = dataset.x_train, dataset.x_test
    if dataset.x_train.dtype == np.uint8:
        return dataset
    top = max(x.max() for x in inputs)
    if min(x.min() for x in inputs) < 0 or top > 255:
        return dataset
    scale = 255.0 if top <= 1 else 1.0
    parts = (scale * part for x in inputs for part in pieces(x))
    if any(abs(part - part.round()).max() > 1e-4 for part in parts):
        return dataset
    train, test = (
        np.concatenate([(scale * part).round().astype(np.uint8) for part in pieces(x)])
        for x in inputs
    )
    return dataclasses.replace(dataset, x_train=train, x_test=test)
