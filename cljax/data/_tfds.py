"""Image classification sets from TensorFlow Datasets."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image

from cljax import checks
from cljax._errors import InputError, first_line
from cljax.data._dataset import Dataset
from cljax.data._pictures import as_rgb
from cljax.data._resize import resize


def names() -> list[str]:
    return tfds.list_builders(with_community_datasets=False)


def knows(name: str, data_dir: Path | None) -> bool:
    """Whether TFDS has a builder of this name, or `data_dir` has it prepared."""
    family = name.split(":")[0].split("/")[0]
    prepared = data_dir is not None and any((data_dir / family).glob("**/dataset_info.json"))
    return bool(family) and (prepared or family in names())


def load_tfds(name: str, data_dir: Path | None, image_size: int | None) -> Dataset:
    try:
        builder = tfds.builder(name, data_dir=data_dir)
        keys = _image_and_label(name, builder.info)
        if not builder.is_prepared():
            # TFDS installs its other format without TensorFlow, array_record, on Linux alone.
            builder.download_and_prepare(file_format="parquet")
        splits = [s for s in ("train", "test", "validation") if s in builder.info.splits]
        if "train" not in splits:
            raise InputError(f"{name} has no 'train' split, only {list(builder.info.splits)}.")
        x, y = _read(builder, "train", keys, image_size)
        for split in splits[1:]:
            x_test, y_test = _read(builder, split, keys, image_size)
            if len(y_test):  # some sets keep their test labels secret
                return Dataset(x, y, x_test, y_test)
    except InputError:
        raise
    except ImportError as error:
        raise InputError(
            f"TFDS needs another package for {name} ({first_line(error)}). Install it with pip. "
            "TensorFlow comes with cljax's 'tensorflow' extra."
        ) from error
    except Exception as error:  # builders run code of their own, and raise anything
        raise InputError(f"TFDS could not load {name}: {first_line(error)}.") from error
    return Dataset(x, y)


def _image_and_label(name: str, info: Any) -> tuple[str, str]:
    features = dict(info.features.items()) if hasattr(info.features, "items") else {}
    keys = info.supervised_keys or ("image", "label")
    kinds = (tfds.features.Image, tfds.features.ClassLabel)
    pairs = zip(keys, kinds, strict=False)
    if not all(isinstance(k, str) and isinstance(features.get(k), kind) for k, kind in pairs):
        raise InputError(
            f"{name} is not an image classification set: its features are {sorted(features)}."
        )
    return keys[0], keys[1]


def _read(
    builder: Any, split: str, keys: tuple[str, str], image_size: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The labelled examples of one split."""
    if image_size is not None:
        size = 3 * builder.info.splits[split].num_examples * image_size**2
        checks.fits(size, f"Images of {image_size} × {image_size}", "Lower image_size")
    images: list[np.ndarray] = []
    labels = []
    for image, label in _examples(builder, split, *keys):
        if label < 0:
            continue
        image = np.atleast_3d(image)
        image = image if image_size is None else resize(image, image_size)
        if images and image.shape != images[0].shape:
            raise InputError(
                f"{builder.name} has images of shapes {images[0].shape} and {image.shape}. "
                "Give an image_size (--set image_size=32)."
            )
        images.append(image)
        labels.append(label)
    return np.array(images), np.array(labels, np.int64)


def _examples(builder: Any, split: str, image: str, label: str) -> Iterator[tuple[Any, Any]]:
    feature = builder.info.features[image]
    if builder.info.file_format == tfds.core.FileFormat.TFRECORD:
        return ((x[image], x[label]) for x in tfds.as_numpy(builder.as_dataset(split=split)))
    if feature.np_dtype != np.uint8:
        return ((x[image], x[label]) for x in builder.as_data_source(split=split))
    # Without TensorFlow, TFDS would give a palette's indices and any mode's own channels.
    files = builder.as_data_source(split=split, decoders={image: tfds.decode.SkipDecoding()})
    return ((_decoded(x[image], feature.shape[-1]), x[label]) for x in files)


def _decoded(file: bytes, channels: int | None) -> np.ndarray:
    with Image.open(io.BytesIO(file)) as image:
        if channels in (2, 4):
            return np.asarray(image.convert("LA" if channels == 2 else "RGBA"))
        return np.asarray(as_rgb(image).convert("L" if channels == 1 else "RGB"))
