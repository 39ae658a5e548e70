"""A user's own data set, from files."""

import collections
import logging
import os
import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cljax import checks
from cljax._errors import InputError
from cljax._files import on_disk
from cljax.data._dataset import Dataset, inputs_of, map_inputs, pieces, replaced
from cljax.data._folders import Prepare, Reading, read_folders
from cljax.data._image_layout import has_images
from cljax.data._named_arrays import array_files, name_a_dataset, read_arrays
from cljax.data._resize import resized
from cljax.data._splits import SPLITS, is_holdout, split_named, visible

_TABLES = (".csv", ".tsv", ".parquet", ".pq")
_MAYBE_TABLES = (".tab", ".txt", ".data", ".dat")  # in a folder, these may be anything
_ADVICE = {
    **dict.fromkeys((".xlsx", ".xls", ".xlsm", ".ods", ".numbers"), "Save the sheet as CSV"),
    ".npy": "It is one array. Name a folder with x.npy and y.npy, or save both in an .npz",
}


def read(
    path: str | os.PathLike[str],
    *,
    image_size: int | None = None,
    label: str | None = None,
    prepare: Prepare | None = None,
    on_host: bool = False,
    keep_columns: str | Sequence[str] | None = None,
    shuffle: bool = True,
) -> Dataset:
    """A data set from a table, an `.npz`, `.npy` files, or a folder of images for each class.

    Arrays have usual names, such as `x_train` and `y_train` or `images` and `labels`, and take the
    forms that `Dataset` does. Those in `.npy` files are mapped, not loaded. Nothing is unpickled.

    Args:
      path: The file or the folder.
      image_size: Resizes every image to a square of this side. By default, image files that share
        a size of at most 64 × 64 keep it, and others become 32 × 32.
      label: The column or the array that holds the labels, if its name does not say so.
      prepare: In place of that 32 × 32: from an image file's RGB picture to one of a fixed size,
        such as `models.pretrained_preprocessing(weights).of_picture`.
      on_host: Whether images are decoded and resized a batch at a time, whenever they are read.
        Those that would fill half of the memory always are. Index such inputs to get an array.
      keep_columns: A table's columns that are inputs, though they look like identifiers or a split.
      shuffle: False says that the examples are in order of time, so that the last are held out.
    """
    checks.flag("on_host", on_host)
    if prepare and image_size is not None:
        raise InputError("Give image_size or prepare, not both.")
    most = 0 if on_host else None
    return read_files(
        path, image_size, label, prepare, most, keep_columns=keep_columns, shuffle=shuffle
    )


def read_files(
    path: str | os.PathLike[str],
    image_size: int | None,
    label: str | None,
    prepare: Prepare | None = None,
    most_bytes: int | None = None,
    *,
    keep_columns: str | Sequence[str] | None = None,
    shuffle: bool = True,
) -> Dataset:
    path, label = on_disk(path), None if label is None else str(label)
    if image_size is not None:
        checks.count("image_size", image_size)
    kind, tables = kind_of(path, label, keep_columns)
    if tables:
        from cljax.data._tables import read_tables  # pyarrow is slow to import

        dataset = read_tables(tables, label, column_names(keep_columns), shuffle)
    elif kind == "images":
        reading = Reading((image_size, image_size) if image_size else None, prepare, most_bytes)
        dataset, image_size = read_folders(path, reading, shuffle), None
    else:
        dataset = read_arrays(path, label, shuffle)
    _warn_of_odd_classes(dataset)
    dataset = dataset if dataset.on_host or tables else _as_bytes(dataset)
    return resized(replaced(dataset, _origin="files"), image_size, most_bytes)


def kind_of(path: Path, label: str | None, keep_columns: Any) -> tuple[str, dict[Path, str]]:
    """Says whether labelled examples are "tables", "images" or "arrays", and gives the tables."""
    if not path.exists():
        raise InputError(f"There is no {path}.")
    arrays = array_files(path)
    if tables := {} if name_a_dataset(arrays, label) else table_files(path):
        return "tables", tables
    if keep_columns:
        raise InputError(f"keep_columns is for a table, and {path} is none.")
    if path.is_dir() and not (arrays and (name_a_dataset(arrays, label) or not has_images(path))):
        if label is not None:
            raise InputError(f"The labels of {path} are its folders' names. Leave label out.")
        return "images", {}
    if not path.is_dir() and (advice := _ADVICE.get(path.suffix.lower())):
        raise InputError(f"Cannot read {path}. {advice}.")
    return "arrays", {}


def column_names(given: str | Sequence[Any] | None) -> list[str]:
    return [str(name).strip() for name in ([given] if isinstance(given, str) else given or ())]


def table_files(path: Path) -> dict[Path, str]:
    """Finds the tables and their splits, training's first. Among several, names say which."""
    if not path.is_dir():
        return {path: "train"} if _suffix(path) in _TABLES + _MAYBE_TABLES else {}
    files = [file for file in visible(path) if _suffix(file) in _TABLES]
    if not files or has_images(path):
        return {}
    if len(files) == 1:
        return {files[0]: "train"}
    named = {file: split for split in SPLITS for file in files if split_named(file.name) == split}
    held = [file for file in files if file not in named and is_holdout(file.name)]
    if held and "test" not in named.values():
        raise InputError(f"{held[0]} may be for tests or for validation. Name it test or val.")
    wholes = {re.sub(r"-\d+-of-\d+", "", file.name) for file in named}  # shards count as one
    if "train" not in named.values() or len(wholes) > len(set(named.values())):
        raise InputError(
            f"{path} has the tables {', '.join(file.name for file in files[:5])}. Name one of "
            "them, or keep one train.csv and one test.csv there."
        )
    return named


def _suffix(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _warn_of_odd_classes(dataset: Dataset) -> None:
    warn = logging.getLogger("cljax").warning
    classes, counts = np.unique(np.r_[dataset.y_train, dataset.y_test], return_counts=True)
    if lone := classes[counts == 1].tolist():
        warn("The class %r has only one example. Is it a misspelling, or a total?", lone[0])
    warn_of_like_names(dataset.classes)


def warn_of_like_names(classes: Sequence[Any], among: Container[Any] | None = None) -> None:
    """Warns of classes that may be one, if the later is `among` these."""
    spellings = collections.defaultdict(list)
    for name in classes:
        spellings[" ".join(str(name).casefold().replace("_", " ").split())].append(name)
    for alike in spellings.values():
        if len(alike) > 1 and (among is None or alike[-1] in among):
            logging.getLogger("cljax").warning(
                "%r and %r are read as two classes. If they are one, spell them alike.", *alike[:2]
            )


def _as_bytes(dataset: Dataset) -> Dataset:
    """Pixels that were saved as wider numbers, or divided by 255, are pixels again."""
    if dataset.x_train.dtype == np.uint8:
        return dataset
    scale = byte_scale(list(inputs_of(dataset).values()))
    return dataset if scale is None else map_inputs(lambda x: as_bytes(x, scale), dataset)


def byte_scale(inputs: Sequence[np.ndarray]) -> float | None:
    """The factor, 1 or 255, that makes bytes of all these numbers, if one does."""
    top = max(x.max() for x in inputs)
    if min(x.min() for x in inputs) < 0 or top > 255:
        return None
    scale = 255.0 if top <= 1 else 1.0
    scaled = (scale * piece for x in inputs for piece in pieces(x))
    return None if any(abs(piece - piece.round()).max() > 1e-4 for piece in scaled) else scale


def as_bytes(x: np.ndarray, scale: float) -> np.ndarray:
    x = np.concatenate([(scale * piece).round().astype(np.uint8) for piece in pieces(x)])
    return x[..., None] if x.ndim == 3 else x
