"""How a checkpoint wants its images: their size, their crop and their normalisation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from cljax import _checks
from cljax._errors import InputError
from cljax.data._normalize import IMAGENET
from cljax.models._checkpoint import is_transformer, read_settings
from cljax.models._hub import Weights

_FILE = "preprocessor_config.json"
_KERNELS = {Image.Resampling.BILINEAR: "linear", Image.Resampling.BICUBIC: "cubic-pytorch"}


class Preprocessing(NamedTuple):
    """An image is resized to `resized`, and its centre is cropped to a square of `size`.

    One that is no larger than that square is resized to `size` instead. Such images, as CIFAR's,
    have no margin to spare, and one that was prepared already stays as it is.
    """

    size: int
    resized: int
    keeps_aspect: bool  # whether `resized` is the shorter side, or else both
    resample: Image.Resampling
    normalization: tuple[tuple[float, ...], ...]  # the mean and the deviation, for `normalize=`

    def of_picture(self, image: Image.Image) -> Image.Image:
        """For a file, before it is normalised."""
        (height, width), (top, left) = self._plan(image.height, image.width)
        image = image.resize((width, height), self.resample)
        return image.crop((left, top, left + self.size, top + self.size))

    def of_batch(self, x: jax.Array) -> jax.Array:
        """For normalised images, with channels last. They stay between black and white."""
        x = jnp.broadcast_to(x, (*x.shape[:3], 3))
        if x.shape[1:3] == (self.size, self.size):
            return x
        sides, (top, left) = self._plan(*x.shape[1:3])
        shrinks = min(sides) < min(x.shape[1:3])
        x = jax.image.resize(x, (len(x), *sides, 3), _KERNELS[self.resample], antialias=shrinks)
        mean, deviation = self.normalization
        ends = (np.array([[0.0], [1.0]]) - mean) / deviation
        black, white = ends.astype(x.dtype)[:, None, None, None]
        return jnp.clip(x[:, top : top + self.size, left : left + self.size], black, white)

    def _plan(self, height: int, width: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """The sides to resize to, and the crop's corner."""
        side = self.resized if min(height, width) > self.size else self.size
        sides = side, side
        if self.keeps_aspect:
            sides = side * height // min(height, width), side * width // min(height, width)
        return sides, ((sides[0] - self.size) // 2, (sides[1] - self.size) // 2)


def pretrained_preprocessing(weights: Weights, image_size: int | None = None) -> Preprocessing:
    """How a checkpoint wants its images, as its `preprocessor_config.json` says.

    Give its `normalization` to a stream as `normalize=`, and its `of_picture` to `data.read` as
    `prepare=`. At another `image_size` than its own, a crop keeps its share of the image.
    """
    if image_size is not None:
        _checks.count("image_size", image_size)
    if not is_transformer(weights):
        size = image_size or 224
        return Preprocessing(size, size, False, Image.Resampling.BICUBIC, IMAGENET)
    settings = read_settings(weights, _FILE)
    crops = settings.get("do_center_crop", False)
    try:
        resized = _side(settings["size"])
        own = _side(settings["crop_size"]) if crops else resized
        pair = [settings["image_mean"], settings["image_std"]]
        pair = pair if settings.get("do_normalize", True) else [0.0, 1.0]
        normalization = tuple(tuple(np.broadcast_to(x, 3).tolist()) for x in pair)
    except (KeyError, ValueError) as error:
        raise InputError(f"The {_FILE} of {weights} has no usable {error}.") from None
    if (resample := settings.get("resample", Image.Resampling.BILINEAR)) not in _KERNELS:
        raise InputError(f"The resample of {weights} must be 2 or 3, not {resample!r}.")
    size = image_size or own
    shorter = isinstance(settings["size"], dict) and "shortest_edge" in settings["size"]
    resized = max(size, round(resized * size / own))
    return Preprocessing(size, resized, shorter, Image.Resampling(resample), normalization)


def _side(size: Any) -> int:
    if isinstance(size, dict):
        return int(size["shortest_edge"] if "shortest_edge" in size else size["height"])
    return int(size)
