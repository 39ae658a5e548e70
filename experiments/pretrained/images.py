"""The first few images of each class of CIFAR-100, and their features."""

import numpy as np

from cljax import data, models
from cljax.models._pretrained_vit import DINOV2
from experiments.common.records import Output, Records

PIECE = 10  # images of each class that are extracted, and cached, together
VALIDATION = 10  # images of each class


def sized_records(out: Output, name: str, per_class: int, tested: int, image_size: int) -> Records:
    """Each image size has a folder."""
    records = out.records(f"{image_size}/{name}")
    records.require("images", {"train": per_class, "test": tested})
    return records


def first_images(cifar: data.Dataset, per_class: int, tested: int) -> data.Dataset:
    """In the order of the files. Validation takes the next training images, or else the last."""
    held_from = min(per_class, 500 - VALIDATION)
    train, test = _places(cifar.y_train), _places(cifar.y_test)
    held = (train >= held_from) & (train < held_from + VALIDATION)
    train, test = (train < per_class) & ~held, test < tested
    return data.Dataset(
        cifar.x_train[train],
        cifar.y_train[train],
        cifar.x_test[test],
        cifar.y_test[test],
        x_validation=cifar.x_train[held],
        y_validation=cifar.y_train[held],
    )


def features_of(images: data.Dataset, image_size: int) -> data.Dataset:
    """DINOv2-small's. They are cached in pieces, which a stopped or a larger run finds again."""

    def extract(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        pieces, found = _places(y) // PIECE, np.zeros((len(x), 384), np.float32)
        for rows in (pieces == number for number in np.unique(pieces)):
            piece = data.Dataset(x[rows], y[rows], x[rows][:1], y[rows][:1])
            found[rows] = models.pretrained_features(piece, DINOV2, image_size=image_size).x_train
        return found

    return data.Dataset(
        extract(images.x_train, images.y_train),
        images.y_train,
        extract(images.x_test, images.y_test),
        images.y_test,
        x_validation=extract(images.x_validation, images.y_validation),
        y_validation=images.y_validation,
    )


def _places(labels: np.ndarray) -> np.ndarray:
    """How many of its class come before each example."""
    return np.cumsum(labels[:, None] == np.unique(labels), 0)[np.arange(len(labels)), labels] - 1
