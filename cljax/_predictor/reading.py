"""Takes examples as users have them: arrays, data frames, files, folders or a `Dataset`."""

import os
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cljax._errors import InputError
from cljax._files import on_disk
from cljax.data import Dataset
from cljax.data._dataset import as_inputs, check_fits
from cljax.data._folders import in_natural_order
from cljax.data._image_layout import find_images, image_files
from cljax.data._labels import of_one_kind, one_each
from cljax.data._named_arrays import array_files, named_inputs, named_splits
from cljax.data._read import as_bytes, byte_scale, kind_of, table_files

Config = Mapping[str, Any]


class Given(NamedTuple):
    """Examples that have been found, and not yet made a model's inputs."""

    inputs: Any  # an array, a list of image files, or a `tables.Table`
    labels: Any = None
    splits: np.ndarray | None = None  # [example], unless all are for training


def labelled(x: Any, y: Any, config: Config, columns: Any, classes: Container[str]) -> Given:
    """Without `y`, the labels are in `x`. `columns` and `classes` are those that a model knows."""
    if y is not None:
        if isinstance(x, Dataset):
            raise InputError("A Dataset has its own labels. Leave y out.")
        if config["time"] is not None:
            raise InputError("With time, the labels are a column too. Name it by label, not by y.")
        return Given(unlabelled(x, columns), y)
    if isinstance(x, Dataset):
        return _of_dataset(x)
    if is_frame(x):
        return Given(*_tables().labelled({Path("X"): "train"}, config, columns, classes, x))
    if not is_path(x):
        raise InputError("Learning requires y to be passed, but the target y is None.")
    label = None if config["label"] is None else str(config["label"])
    kind, files = kind_of(path := on_disk(x), label, config["keep_columns"])
    if files:
        return Given(*_tables().labelled(files, config, columns, classes))
    if config["time"] is not None:
        raise InputError(f"time is for a table, and {path} is none.")
    if kind == "images":
        return _of_folders(path, config)
    return _joined(named_splits(path, label), config["problem"] == "regression")


def unlabelled(x: Any, columns: Any) -> Any:
    """Gives the `inputs` of `Given`. Of a `Dataset` they are the test examples'."""
    if isinstance(x, np.ndarray) and x.dtype.kind in "biuf":
        return x
    if isinstance(x, Dataset):
        return _tables().decoded(x.x_test, x._columns) if x._columns else x.x_test
    if is_frame(x):
        return _tables().unlabelled(Path("X"), columns, x)
    if is_path(x):
        return _in_files(on_disk(x), columns)
    return list(map(on_disk, x)) if are_paths(x) else x


def is_path(x: Any) -> bool:
    return isinstance(x, str | os.PathLike)


def are_paths(x: Any) -> bool:
    listed = isinstance(x, list | tuple) or getattr(x, "ndim", None) == 1
    return listed and len(x) > 0 and all(map(is_path, x))


def is_frame(x: Any) -> bool:
    """Whether it is a table of pandas, Polars or Arrow whose columns have names."""
    names = getattr(x, "column_names", None) or getattr(x, "columns", ())
    return any(isinstance(name, str) for name in names)


def _tables() -> Any:
    from cljax._predictor import tables  # pyarrow is slow to import

    return tables


def _in_files(path: Path, columns: Any) -> Any:
    if not path.exists():
        raise InputError(f"There is no {path}.")
    if (images := image_files(path)) and columns is None:
        return sorted(images, key=in_natural_order)
    if len(tables := table_files(path)) > 1:
        raise InputError(f"{path} has several tables. Name the one to predict.")
    if tables:
        return _tables().unlabelled(next(iter(tables)), columns)
    if path.suffix.lower() in (".npy", ".npz") or array_files(path):
        return named_inputs(path)
    raise InputError(f"{path} holds no table, no array and no image that this model reads.")


def _of_dataset(dataset: Dataset) -> Given:
    splits = {"train": (dataset.x_train, dataset.y_train), "test": (dataset.x_test, dataset.y_test)}
    given = _joined(splits, regression=False)
    if not dataset._columns:
        return given
    return given._replace(inputs=_tables().decoded(given.inputs, dataset._columns))


def _of_folders(root: Path, config: Config) -> Given:
    if config["problem"] == "regression":
        raise InputError(f"The folders in {root} are classes. A regression needs real targets.")
    found = [(f, y, split) for split, own in find_images(root).items() for f, y in own.items()]
    if not config["shuffle"]:
        found.sort(key=lambda image: (image[1], in_natural_order(image[0])))
    files, labels, splits = zip(*found, strict=True)
    return Given(list(files), of_one_kind(np.array(labels)), np.array(splits))


def _joined(splits: Mapping[str, tuple[Any, Any]], regression: bool) -> Given:
    inputs = [as_inputs(x, f"x_{split}") for split, (x, _) in splits.items()]
    if len(shapes := {x.shape[1:] for x in inputs}) > 1:
        raise InputError(f"The splits' examples differ in shape: {' and '.join(map(str, shapes))}.")
    check_fits(sum(x.size * x.dtype.itemsize for x in inputs), "The examples")
    x = np.concatenate([np.asarray(own) for own in inputs])
    if x.ndim > 2 and x.dtype != np.uint8 and (scale := byte_scale([x])):
        x = as_bytes(x, scale)  # as `data.read` has pixels
    sizes, labels = list(map(len, inputs)), [y for _, y in splits.values()]
    if not regression:
        labels = [one_each(y, size, "y") for y, size in zip(labels, sizes, strict=True)]
    y = np.concatenate(labels)
    return Given(x, y if regression else of_one_kind(y), np.repeat(list(splits), sizes))
