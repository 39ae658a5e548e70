"""Image classification sets from TensorFlow Datasets."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from cljax._errors import InputError
from cljax.data._dataset import Dataset, resize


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
            builder.download_and_prepare(file_format="array_record")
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
            f"TFDS needs {error.name or 'another package'} for {name}. TensorFlow comes with "
            "cljax's 'tensorflow' extra."
        ) from error
    except Exception as error:  # builders run code of their own, and raise anything
        raise InputError(f"TFDS could not load {name}: {error}") from error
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
    if builder.info.file_format == tfds.core.FileFormat.TFRECORD:
        examples = tfds.as_numpy(builder.as_dataset(split=split))
    else:
        examples = builder.as_data_source(split=split)
    images: list[np.ndarray] = []
    labels = []
    for example in examples:
        image, label = np.atleast_3d(example[keys[0]]), example[keys[1]]
        if label < 0:
            continue
        image = image if image_size is None else resize(image, image_size)
        if images and image.shape != images[0].shape:
            raise InputError(
                f"{builder.name} has images of shapes {images[0].shape} and {image.shape}. "
                "Give an image_size (--set image_size=32)."
            )
        images.append(image)
        labels.append(label)
    return np.array(images), np.array(labels, np.int64)
