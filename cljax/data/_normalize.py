"""How bytes become a model's inputs."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from cljax._errors import InputError
from cljax.data._dataset import pieces

Normalization: TypeAlias = bool | str | Sequence[Any]

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def scale_and_shift(x: np.ndarray, normalize: Normalization, dtype: DTypeLike) -> tuple[Any, Any]:
    """By an image's channel or a table's column. Both are None for inputs that stay as they are."""
    always = str(normalize) == "always"
    measured = always or (isinstance(normalize, bool | np.bool_) and normalize)
    mean, std = (None, None) if measured else 255 * _given(normalize)
    if x.dtype != np.uint8:
        if not always:
            return None, None
        mean, std = _real_moments(x)
    elif mean is None or std is None:
        mean, std = _moments(x)
    elif np.ndim(mean) and (x.ndim != 4 or x.shape[-1] not in (1, len(mean))):
        raise InputError(f"normalize is for {len(mean)} channels, but inputs are {x.shape[1:]}.")
    return jnp.asarray(1 / std, dtype), jnp.asarray(-mean / std, dtype)


def _given(normalize: Any) -> np.ndarray:
    if isinstance(normalize, bool | np.bool_):
        return np.array([0.0, 1.0])
    try:
        pair = np.array(IMAGENET if str(normalize) == "imagenet" else normalize, float)
    except (TypeError, ValueError):
        pair = np.zeros(0)
    if pair.shape[:1] != (2,) or pair.ndim > 2 or not np.isfinite(pair).all() or pair[1].min() <= 0:
        raise InputError(
            "normalize must be true, false, always, imagenet, or a mean and a positive deviation, "
            f"got {normalize!r}."
        )
    return pair


def _moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if x.ndim == 2:
        return _real_moments(x)
    # A histogram gives exact moments without a floating-point copy of the images.
    width = x.shape[-1] if x.ndim == 4 else 1
    parts = (piece.reshape(-1, width) for piece in pieces(x))
    counts = sum(np.stack([np.bincount(c, minlength=256) for c in part.T]) for part in parts)
    shares, levels = counts / (x.size // width), np.arange(256)
    mean = shares @ levels
    std = np.sqrt(np.sum(shares * (levels - mean[:, None]) ** 2, 1))
    return mean, np.where(std > 0, std, 1)


def _real_moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By the last axis of vectors and images. Three axes may be a grey image's, and share one."""
    width = x.shape[-1] if x.ndim in (2, 4) else 1
    origin, count = x[0].reshape(-1, width)[0].astype(float), x.size // width
    sums = np.zeros((2, width))
    for piece in pieces(x):
        away = piece.reshape(-1, width) - origin  # so that a constant has a variance of exactly 0
        sums += away.sum(0), (away**2).sum(0)
    mean, square = sums / count
    std = np.sqrt(np.maximum(square - mean**2, 0))
    return origin + mean, np.where(std > 0, std, 1)
