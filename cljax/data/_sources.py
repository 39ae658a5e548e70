"""Data sets by name."""

import difflib
import importlib.util
import os

import numpy as np

from cljax import checks
from cljax._errors import InputError
from cljax._files import on_disk
from cljax.data._dataset import Dataset, replaced
from cljax.data._official import OFFICIAL, load_official
from cljax.data._resize import resized

BUILT_IN = ("digits", *OFFICIAL)


def load(
    name: str, data_dir: str | os.PathLike[str] | None = None, *, image_size: int | None = None
) -> Dataset:
    """Loads a public data set by its name, as uint8 images.

    Args:
      name: "digits" (scikit-learn's 8 × 8 digits, which need no download), "mnist",
        "fashion-mnist", "cifar10", "cifar100", "tiny-imagenet", or any image classification set
        of TensorFlow Datasets, such as "beans" or "emnist/letters".
      data_dir: Holds one folder for each data set, and receives downloads. The default is
        `$CLJAX_DATA_DIR`, or else the user's cache (for a TFDS set, TFDS's own folder).
      image_size: Resizes every image to a square of this side.
    """
    given = data_dir or os.environ.get("CLJAX_DATA_DIR")
    folder = on_disk(given) if given else None
    if image_size is not None:
        checks.count("image_size", image_size)
    if name not in BUILT_IN:
        if importlib.util.find_spec("tensorflow_datasets") is None:
            unknown = checks.unknown("data set", name, BUILT_IN)
            raise InputError(f"{unknown} Others need TFDS, and so Python 3.14 or earlier.")
        from cljax.data import _tfds

        if _tfds.knows(name, folder):
            return replaced(_tfds.load_tfds(name, folder, image_size), _origin="tfds")
        nearest = difflib.get_close_matches(name.lower(), BUILT_IN, 1, 0.75)
        nearest = nearest or difflib.get_close_matches(name.lower(), _tfds.names(), 1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise InputError(
            f"Unknown data set {name!r}.{hint} Choose from: {', '.join(BUILT_IN)}, or a TFDS name."
        )
    if name == "digits":
        dataset = _digits()
    else:
        import pooch

        dataset = load_official(name, folder or pooch.os_cache("cljax"))
    return resized(replaced(dataset, _origin="built-in"), image_size)


def _digits() -> Dataset:
    """The 1,797 images, with a fixed fifth of each class for testing."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    return Dataset(np.round(digits.images * 255 / 16).astype(np.uint8), digits.target)
