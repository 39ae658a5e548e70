"""The scale and the shift that make stored inputs a model's."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from cljax._errors import InputError
from cljax.data._dataset import pieces
from cljax.data._lazy import Centred

Normalization: TypeAlias = bool | str | Sequence[Any]

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_RESOLUTION = 2**-13  # of a deviation: the coarsest rounding that a column may suffer
LEAST_PIXELS = 16  # columns, for a table to be taken for flattened images
_LEAST_BACKGROUND = 0.05  # of the values in its wide columns, likewise
_FEW_EXAMPLES = 64  # fewer give no pixel a deviation to trust
_LEAST_LIT = 10  # examples, for a narrow column to be taken for no faint pixel


class Scaling(NamedTuple):
    """A model reads (x − centre) · scale + shift. A part that changes nothing is None."""

    centre: Any = None  # taken off on the host, in float64
    scale: Any = None
    shift: Any = None

    @classmethod
    def of(
        cls, x: Any, normalize: Normalization, dtype: DTypeLike, rows: np.ndarray | None = None
    ) -> "Scaling":
        """Only these `rows` are looked at, or by default all."""
        found = cls(_centre_of(x, rows, dtype) if is_measured(x, normalize) else None)
        return cls(found.centre, *scale_and_shift(found.centred(x), normalize, dtype, rows))

    def centred(self, x: Any) -> Any:
        real = jax.dtypes.canonicalize_dtype(float)
        return x if self.centre is None else Centred(x, self.centre, real)


def is_measured(x: Any, normalize: Normalization) -> bool:
    """Whether the mean and the deviation come from the examples."""
    true = isinstance(normalize, bool | np.bool_) and bool(normalize)
    return str(normalize) == "always" or (true and x.dtype == np.uint8)


def scale_and_shift(
    x: Any, normalize: Normalization, dtype: DTypeLike, rows: np.ndarray | None = None
) -> tuple[Any, Any]:
    """Gives both by channel or column, or None for inputs that stay as they are.

    Only these `rows` are looked at, or by default all.
    """
    if is_measured(x, normalize):
        images = x.dtype == np.uint8 and x.ndim > 2
        mean, std = _pixel_moments(x, rows) if images else _column_moments(x, rows)
    else:
        pair = _given(normalize)
        white = 255 if x.dtype == np.uint8 else _white(x, normalize, rows)
        if white is None:
            return None, None
        mean, std = white * pair
        if np.ndim(mean) and (x.ndim != 4 or x.shape[-1] not in (1, len(mean))):
            raise InputError(
                f"normalize is for {len(mean)} channels, but inputs are {x.shape[1:]}. Give one "
                "mean and one deviation."
            )
    return jnp.asarray(1 / std, dtype), jnp.asarray(-mean / std, dtype)


def _centre_of(x: Any, rows: np.ndarray | None, dtype: DTypeLike) -> np.ndarray | None:
    """What to subtract before `x` is narrowed, so that a column such as Unix time keeps its detail.

    It is None if no column lies so far from 0, and the device can have `x` as it is.
    """
    if x.dtype == np.uint8 or x.ndim == 4:
        return None
    sample = _statistics([next(pieces(x, rows))])
    error = abs(sample.mean) * float(jnp.finfo(jax.dtypes.canonicalize_dtype(dtype)).eps)
    far = error > _RESOLUTION * np.where(sample.std > 0, sample.std, 1)
    may_wrap = x.dtype.kind in "iu" and x.dtype.itemsize == 8
    return np.where(far, sample.mean, 0) if far.any() or may_wrap else None


def target_moments(targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation by which a regression's [example, output] are scaled."""
    mean, deviation = _statistics([targets])[:2]
    return mean, np.where(deviation > 0, deviation, np.where(mean == 0, 1, abs(mean)))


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


def _white(x: Any, normalize: Normalization, rows: np.ndarray | None) -> int | None:
    """The top of the range of pixels that are not bytes. None if they are normalised already."""
    if x.ndim != 4 or isinstance(normalize, bool | np.bool_):
        return None
    ends = np.array([(piece.min(), piece.max()) for piece in pieces(x, rows)], float)
    if ends.min() < 0 or ends.max() > 255:
        return None
    return 1 if ends.max() < 1.5 else 255  # a bicubic resize overshoots


def _pixel_moments(x: Any, rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    # A histogram gives exact moments without a floating-point copy of the images.
    width = x.shape[-1] if x.ndim == 4 else 1
    chunks = (piece.reshape(-1, width) for piece in pieces(x, rows))
    counts: Any = sum(
        np.stack([np.bincount(c, minlength=256) for c in chunk.T]) for chunk in chunks
    )
    shares, levels = counts / counts[0].sum(), np.arange(256)
    mean = shares @ levels
    std = np.sqrt(np.sum(shares * (levels - mean[:, None]) ** 2, 1))
    return mean, np.where(std > 0, std, 1)


def _column_moments(x: Any, rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    found = _statistics(pieces(x, rows))
    std = np.maximum(found.std, _least_deviation(found, next(pieces(x, rows))))
    return found.mean, np.where(std > 0, std, 1)


def _least_deviation(found: "_Statistics", sample: np.ndarray) -> np.ndarray:
    """Gives the nearly blank columns of flattened images a typical pixel's deviation, and others 0.

    Their own would magnify a later class's strokes by thousands. Pixels are known by their common
    range and background, which even a few examples of one thin class show.
    """
    mean, std, low, high, count = found
    ranges, span = high - low, high.max() - low.min()
    wide = ranges > span / 2
    if wide.sum() < max(LEAST_PIXELS, np.count_nonzero(std) / 3):
        return np.zeros_like(std)
    values = sample[..., wide]
    at_background = (abs(values - end) <= span / 100 for end in (low.min(), high.max()))
    if max(map(np.mean, at_background)) < _LEAST_BACKGROUND:
        return np.zeros_like(std)
    level = 1 if span > 2 else span / 255
    doubtful = np.minimum(mean - low, high - mean) <= std
    if count < _FEW_EXAMPLES:
        # A pixel may be inked in all of so few. What moves by less than a grey level is no pixel.
        steps = np.diff(np.sort(sample.reshape(-1, len(std)).astype(float), 0), axis=0)
        doubtful |= ~((steps > 0) & (steps < level / 2)).any(0)
    # Percentages that are often 0 look the same. But no pixel is so often lit, and never by more
    # than one grey level, as a flag or a column in a smaller unit is.
    own_unit = (ranges <= level) & (count * std**2 > _LEAST_LIT * ranges**2)
    return np.where(doubtful & ~own_unit, np.median(std[wide]), 0)


class _Statistics(NamedTuple):
    mean: np.ndarray
    std: np.ndarray
    low: np.ndarray
    high: np.ndarray
    examples: int


def _statistics(chunks: Iterable[np.ndarray]) -> _Statistics:
    """Measures vectors and images by their last axis. Three axes may be a grey image's: pooled."""
    origin, count, sums, ends = None, 0, [], []
    for chunk in chunks:
        chunk = chunk.reshape(-1, chunk.shape[-1] if chunk.ndim in (2, 4) else 1)
        origin = chunk[0].astype(float) if origin is None else origin
        away = chunk - origin  # so that a constant has a variance of exactly 0
        sums.append([away.sum(0), np.einsum("ij,ij->j", away, away)])
        ends += [away.min(0), away.max(0)]
        sums, ends = [np.sum(sums, 0)], [np.min(ends, 0), np.max(ends, 0)]
        count += len(chunk)
    mean, square = np.divide(sums[0], count)
    std = np.sqrt(np.maximum(square - mean**2, 0))
    return _Statistics(origin + mean, std, origin + ends[0], origin + ends[1], count)
