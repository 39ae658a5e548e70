"""How a checkpoint wants its images: their size, their crop and their normalisation."""

import json
import math
import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from cljax import checks
from cljax._errors import InputError
from cljax.data import Spec
from cljax.data._normalize import IMAGENET
from cljax.models._checkpoint import check_supported, is_transformer, read_settings, resnet_settings
from cljax.models._hub import CONFIG, PREPROCESSOR, Weights
from cljax.models._images import check_images

_KERNELS = {Image.Resampling.BILINEAR: "linear", Image.Resampling.BICUBIC: "cubic-pytorch"}
_CROPPING = {"resample": 3, "do_center_crop": True}
# What each of transformers' processors takes for a key that is left out.
_OMITTED: dict[str, dict[str, Any]] = {
    "ViT": {"resample": 2, "do_center_crop": False, "default_to_square": True},
    "DeiT": _CROPPING | {"default_to_square": True},
    "Bit": _CROPPING | {"default_to_square": False},
    "CLIP": _CROPPING | {"default_to_square": False},
}
# An image is always made RGB, and the labels in question are those of a segmentation.
_STEPS = "resize", "center_crop", "rescale", "normalize", "convert_rgb", "reduce_labels"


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
    fit: str = "resize"  # or, for a processor that does not resize, "crop" or "none"

    def check(self, spec: Spec) -> None:
        """Refuses inputs that are no images, or that were scaled by their own statistics."""
        check_images(spec)
        self._plan(*spec.inputs.shape[:2])
        if spec.auto_scaled:
            pair = json.dumps(self.normalization, separators=(",", ":"))
            raise InputError(
                "These weights need pixels scaled as in their training, not by the data's own "
                f"statistics. Give the stream normalize={pair}, which is "
                "models.pretrained_preprocessing(weights).normalization."
            )

    def of_picture(self, image: Image.Image) -> Image.Image:
        """Prepares a file's picture, before it is normalised."""
        if self.fit == "none":
            return image
        (height, width), (top, left) = self._plan(image.height, image.width)
        image = image.resize((width, height), self.resample)
        return image.crop((left, top, left + self.size, top + self.size))

    def of_batch(self, x: jax.Array) -> jax.Array:
        """Prepares normalised images, with channels last. They stay between black and white."""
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
        if self.fit != "resize":
            sides = height, width
            if min(sides) < self.size or (self.fit == "none" and max(sides) > self.size):
                raise InputError(
                    f"The {PREPROCESSOR} has do_resize=False and wants {self.size} pixels a side, "
                    f"but an image is {height} by {width}. Give image_size to have it resized."
                )
        elif self.keeps_aspect:
            sides = side * height // min(height, width), side * width // min(height, width)
        return sides, ((sides[0] - self.size) // 2, (sides[1] - self.size) // 2)


def pretrained_preprocessing(weights: Weights, image_size: int | None = None) -> Preprocessing:
    """How a checkpoint wants its images, as its `preprocessor_config.json` or timm's config says.

    Give its `normalization` to a stream as `normalize=`, and its `of_picture` to `data.read` as
    `prepare=`. At another `image_size` than its own, a crop keeps its share of the image. Given
    any, images are resized even if the processor has `do_resize=False`.
    """
    if image_size is not None:
        checks.count("image_size", image_size)
    if not is_transformer(weights):
        size = image_size or 224
        return Preprocessing(size, size, False, Image.Resampling.BICUBIC, _of_resnet(weights))
    name = f"The {PREPROCESSOR} of {weights}"
    settings = _read_processor(weights, name)
    crops, resizes = settings["do_center_crop"], settings.get("do_resize", True)
    key = "crop_size" if crops and not resizes else "size"
    resized, shorter = _side(settings, key, settings["default_to_square"] or not resizes, name)
    own = _side(settings, "crop_size", True, name)[0] if crops else resized
    if own > resized:
        raise InputError(f"{name} crops {own} pixels of {resized}, and cljax pads no image.")
    if (resample := settings["resample"]) not in tuple(_KERNELS):
        raise InputError(f"The resample of {weights} must be 2 or 3, not {resample!r}.")
    size, kernel = image_size or own, Image.Resampling(resample)
    fit = "resize" if resizes or image_size else "crop" if crops else "none"
    if shorter and resizes and not crops:
        raise InputError(
            f"{name} keeps an image's shape, and cljax needs squares. In a copy, set "
            "do_center_crop and crop_size, or give size a height and a width."
        )
    resized = max(size, round(resized * size / own))
    return Preprocessing(size, resized, shorter, kernel, _normalization(settings, name), fit)


def _of_resnet(weights: Weights) -> tuple[tuple[float, ...], ...]:
    """Reads a ResNet's normalisation alone, since it takes images of any size."""
    config, settings = resnet_settings(weights)
    _check_steps(settings, f"The {PREPROCESSOR} of {weights}")
    own = config.get("pretrained_cfg") or config
    timms = {"image_mean": own.get("mean", IMAGENET[0]), "image_std": own.get("std", IMAGENET[1])}
    return _normalization(timms | _stated(settings), str(weights))


def _read_processor(weights: Weights, name: str) -> dict[str, Any]:
    """Reads a processor's settings, with its class's defaults."""
    settings = _stated(read_settings(weights, PREPROCESSOR))
    kind = settings.get("image_processor_type", settings.get("feature_extractor_type"))
    if kind is None:
        kind = "Bit" if read_settings(weights, CONFIG).get("model_type") == "dinov2" else "ViT"
    if (family := re.sub("(ImageProcessor|FeatureExtractor).*", "", str(kind))) not in _OMITTED:
        raise InputError(f"{name} is for {kind}. cljax follows those of {', '.join(_OMITTED)}.")
    _check_steps(settings, name)
    return _OMITTED[family] | settings


def _check_steps(settings: dict[str, Any], name: str) -> None:
    """Refuses a step that cljax would not take, such as padding."""
    others = [key for key in settings if key.startswith("do_") and key[3:] not in _STEPS]
    check_supported(settings, dict.fromkeys(others, False), name)


def _normalization(settings: dict[str, Any], name: str) -> tuple[tuple[float, ...], ...]:
    """The mean and the deviation of pixels in [0, 1], whatever the processor rescales bytes by."""
    factor = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    stated = settings.get("image_mean", np.nan), settings.get("image_std", np.nan)
    try:
        pair = [np.broadcast_to(x, 3) for x in stated if settings.get("do_normalize", True)]
        white = 1 if math.isclose(255 * factor, 1) else 255 * factor
        mean, deviation = np.stack(pair or [np.zeros(3), np.ones(3)]).astype(float) * (1 / white)
    except (TypeError, ValueError, ZeroDivisionError):
        mean = deviation = np.full(3, np.nan)
    if not (np.isfinite([mean, deviation]).all() and deviation.min() > 0):
        raise InputError(f"{name} has no usable image_mean, image_std or rescale_factor.")
    return tuple(mean.tolist()), tuple(deviation.tolist())


def _side(settings: dict[str, Any], key: str, square: bool, name: str) -> tuple[int, bool]:
    """A size in any of its forms, and whether it is the shorter side's alone."""
    size = settings.get(key)
    match _stated(size) if isinstance(size, dict) else size:
        case int(side) if side > 0:
            return side, not square
        case {"shortest_edge": int(side), **rest} if side > 0 and not rest:
            return side, True
        case {"height": int(side), "width": other} | [int(side), other] if side == other > 0:
            return side, False
    raise InputError(f"{name} has {key}={size!r}. cljax needs a square or a shortest_edge alone.")


def _stated(settings: dict[str, Any]) -> dict[str, Any]:
    """A null counts as left out."""
    return {key: value for key, value in settings.items() if value is not None}
