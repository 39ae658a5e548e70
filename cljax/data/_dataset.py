"""A labelled data set, in host memory or mapped from files."""

import dataclasses

import numpy as np
from PIL import Image

from cljax import _checks
from cljax._checks import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Training and test examples, with integer labels.

    Inputs of type uint8 are images, [example, height, width, channel], and streams normalise them a
    batch at a time. Inputs of any other type reach the model as they are.

    A stream moves the inputs to the device, unless they are `on_host`: then it reads them as they
    are needed. That is the default for a `np.memmap`.
    """

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    on_host: bool | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.on_host is None:
            object.__setattr__(self, "on_host", isinstance(self.x_train, np.memmap))
        _checks.flag("on_host", self.on_host)
        for part in ("train", "test"):
            x, y = np.asarray(getattr(self, f"x_{part}")), np.asarray(getattr(self, f"y_{part}"))
            if x.ndim < 2 or y.shape != x.shape[:1] or y.dtype.kind not in "iu" or not len(y):
                raise InputError(
                    f"y_{part} must hold one integer label for each row of x_{part}: got {y.dtype} "
                    f"labels of shape {y.shape} for inputs of shape {x.shape}."
                )
            if x.dtype.kind == "f":
                # Extremes keep a NaN, and need no copy of an array that may not fit in memory.
                within = tuple(range(1, x.ndim))
                finite = np.isfinite(x.min(within)) & np.isfinite(x.max(within))
                if not finite.all():
                    raise InputError(f"x_{part}[{finite.argmin()}] holds NaN or infinity.")
            grey = x.dtype == np.uint8 and x.ndim == 3
            object.__setattr__(self, f"x_{part}", x[..., None] if grey else x)
            object.__setattr__(self, f"y_{part}", y.astype(np.int64))
        train, test = (f"{x.dtype} {x.shape[1:]}" for x in (self.x_train, self.x_test))
        if train != test:
            raise InputError(f"Training inputs are {train}, but test inputs are {test}.")
        if len(unseen := np.setdiff1d(self.y_test, self.y_train)):
            raise InputError(f"y_test has the label {unseen[0]}, which y_train lacks.")

    @property
    def classes(self) -> list[int]:
        """The labels that occur, in increasing order."""
        return np.unique(self.y_train).tolist()


def held_out(labels: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Marks `share` of each class at random, and at least one example where it has two."""
    held = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        held[rows[: min(max(1, round(share * len(rows))), len(rows) - 1)]] = True
    return held


def resize(image: np.ndarray, size: int) -> np.ndarray:
    """A bicubic resize of [height, width, channel] to a square."""
    planes = (Image.fromarray(plane) for plane in np.moveaxis(image, -1, 0))
    resized = (plane.resize((size, size), Image.Resampling.BICUBIC) for plane in planes)
    return np.stack([np.asarray(plane) for plane in resized], -1)
