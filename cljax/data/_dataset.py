"""A labelled data set, in host memory or mapped from files."""

import copy
import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from cljax import checks
from cljax._errors import InputError
from cljax.data._holdout import TRAINING, hold_out, numbered
from cljax.data._labels import as_array, of_one_kind, one_each
from cljax.data._lazy import LazyImages, rows_of

_CHANNELS = (1, 3, 4)
_MAP_IT = "A folder with x_train.npy, y_train.npy, x_test.npy and y_test.npy is mapped, at any size"


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Training and test examples. Without the latter, a fixed fifth of each class is held out.

    >>> images = np.random.default_rng(0).integers(256, size=(10, 3, 8, 8), dtype=np.uint8)
    >>> Dataset(images, ["cat", "dog"] * 5).x_test.shape
    (2, 8, 8, 3)

    Inputs of type uint8 are images, or with two axes a table, and streams normalise them a batch at
    a time. Inputs of any other type reach the model with their values as they are, unless `read`
    gave them. Labels may be any numbers or strings, a column of them, or one-hot rows. Whatever is
    held out, for tests or for validation, takes all copies of an input with it.

    Attributes:
      x_train: The training inputs, with examples along the first axis.
      y_train: Their labels.
      x_test: The test inputs, of the same form.
      y_test: Their labels, each of which must occur in training.
      channels: Where inputs with four axes have theirs, "first" or "last". They are stored last. By
        default they are taken to be first if that axis has 1, 3 or 4 entries and the last has not.
      on_host: Whether a stream reads the inputs as they are needed, and does not move them to the
        device. That is the default for a `np.memmap`.
      x_validation: With `y_validation`, a validation split of its own. Streams then have it.
      y_validation: Its labels.
      shuffle: False says that the examples are in order of time. The last fifth is then the test
        set, and a stream's validation examples are the last of the others. If that would leave a
        class on one side only, each class gives its own last examples.
    """

    x_train: Any
    y_train: Any
    x_test: Any = None
    y_test: Any = None
    channels: str | None = dataclasses.field(default=None, kw_only=True)
    on_host: bool | None = dataclasses.field(default=None, kw_only=True)
    x_validation: Any = dataclasses.field(default=None, kw_only=True)
    y_validation: Any = dataclasses.field(default=None, kw_only=True)
    shuffle: bool = dataclasses.field(default=True, kw_only=True)
    # "arrays" or "files" of the user's, or a public set: "built-in" or "tfds".
    _origin: str = dataclasses.field(default="arrays", kw_only=True, repr=False)
    _columns: Any = dataclasses.field(default=None, kw_only=True, repr=False)  # a table's

    def __post_init__(self) -> None:
        on_host = isinstance(self.x_train, np.memmap | LazyImages)
        on_host = on_host if self.on_host is None else self.on_host
        checks.flag("on_host", on_host)
        checks.flag("shuffle", self.shuffle)
        if self.channels is not None:
            checks.choice("channels", self.channels, ("first", "last"))
        if self.x_test is None and self.y_test is None:
            x, y = self._split(self.x_train, self.y_train, "")
            if not isinstance(x, LazyImages):
                check_fits(x.nbytes, "The copy that holds test examples out")
            held = _for_testing(x, y := of_one_kind(y), self.shuffle)
            x, y, u, v = rows_of(x, ~held), y[~held], rows_of(x, held), y[held]
        else:
            x, y = self._split(self.x_train, self.y_train, "_train")
            u, v = self._split(self.x_test, self.y_test, "_test")
            y, v = np.split(of_one_kind(np.concatenate([y, v])), [len(y)])
        test, validation = _like_training(x, y, u, v, "test"), (None, None)
        if self.x_validation is not None or self.y_validation is not None:
            u, v = self._split(self.x_validation, self.y_validation, "_validation")
            v = v.astype(str) if y.dtype.kind == "U" else of_one_kind(v)
            validation = _like_training(x, y, u, v, "validation")
        values = x, y, *test, "last", on_host, *validation, self.shuffle
        for field, value in zip(dataclasses.fields(self), values, strict=False):
            object.__setattr__(self, field.name, value)

    def _split(self, inputs: Any, labels: Any, split: str) -> tuple[Any, np.ndarray]:
        x = as_inputs(inputs, f"x{split}", self.channels)
        return x, one_each(labels, len(x), f"y{split}")

    @property
    def classes(self) -> list[Any]:
        """The labels that occur, in increasing order."""
        return np.unique(self.y_train).tolist()

    @functools.cached_property
    def _groups(self) -> np.ndarray:
        """Groups the training examples for `hold_out`. Built-in sets keep their known splits."""
        built_in = self._origin == "built-in"
        return np.arange(len(self.y_train)) if built_in else _groups_of_copies(self.x_train)

    def checksum(self) -> str:
        """The SHA-256 of the training and test examples and their labels, in order."""
        digest = hashlib.sha256()
        for x, y in ((self.x_train, self.y_train), (self.x_test, self.y_test)):
            digest.update(f"{x.dtype.name} {x.shape} {y.tolist()!a}".encode())
            for piece in pieces(x):
                digest.update(piece.tobytes())
        return digest.hexdigest()


def as_inputs(given: Any, name: str, channels: str | None = None) -> Any:
    """Checks an array of examples, and gives images their channels as the last axis."""
    if isinstance(given, LazyImages):
        return given
    check_inputs(x := as_array(given, name), name)
    x = x.astype(x.dtype.newbyteorder("="), copy=False)
    if x.dtype == np.uint8 and x.ndim == 3:
        return x[..., None]
    likely = x.ndim == 4 and x.shape[1] in _CHANNELS and x.shape[3] not in _CHANNELS
    first = likely if channels is None else x.ndim == 4 and channels == "first"
    return np.moveaxis(x, 1, -1) if first else x


def _for_testing(x: Any, y: np.ndarray, shuffle: bool) -> np.ndarray:
    rng = np.random.default_rng(0) if shuffle else None
    held = hold_out(_groups_of_copies(x), [0.2], rng, y) != TRAINING
    if not held.any():
        raise InputError(
            "No class has two different examples, so none can be held out for testing. Add more, "
            "or give a test split."
        )
    return held


def _groups_of_copies(x: Any) -> np.ndarray:
    """A number for each example, which equal inputs share. It reads `x` once, a piece at a time."""

    def hashes(piece: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(piece + piece.dtype.type(0)).reshape(len(piece), -1)  # no −0
        strings = rows.view(f"V{rows[0].nbytes}").ravel().tolist()
        return np.fromiter(map(hash, strings), np.int64, len(strings))

    groups = numbered(np.concatenate([hashes(piece) for piece in pieces(x)]))
    # If all inputs are the same, a model has nothing to know an example by.
    return groups if groups.any() else np.arange(len(groups))


def _like_training(
    x: np.ndarray, y: np.ndarray, u: np.ndarray, v: np.ndarray, split: str
) -> tuple[Any, Any]:
    """Another split's inputs `u` and labels `v`, if they go with the training ones."""
    if x.dtype.kind == u.dtype.kind and np.uint8 not in (x.dtype, u.dtype):
        u = u.astype(x.dtype, copy=False)
    if (x.dtype, x.shape[1:]) != (u.dtype, u.shape[1:]):
        raise InputError(
            f"x_train is {x.dtype} {x.shape[1:]}, but x_{split} is {u.dtype} {u.shape[1:]}."
        )
    if (unseen := ~np.isin(v, y)).any():
        i = unseen.argmax()
        raise InputError(
            f"y_{split}[{i}] is the label {v[i].item()!r}, which y_train lacks. Correct it, or "
            "remove the example."
        )
    return u, v


def replaced(dataset: Dataset, **fields: Any) -> Dataset:
    """`dataclasses.replace`, which would check every example again, for values that are sound."""
    dataset = copy.copy(dataset)
    for name, value in fields.items():
        object.__setattr__(dataset, name, value)
    if "x_train" in fields:
        vars(dataset).pop("_groups", None)
    return dataset


def inputs_of(dataset: Dataset) -> dict[str, np.ndarray]:
    """Gives the inputs of the splits that it has, by their fields' names."""
    inputs = {name: getattr(dataset, name) for name in ("x_train", "x_test", "x_validation")}
    return {name: x for name, x in inputs.items() if x is not None}


def map_inputs(fn: Callable[[np.ndarray], np.ndarray], dataset: Dataset) -> Dataset:
    return replaced(dataset, **{name: fn(x) for name, x in inputs_of(dataset).items()})


def check_inputs(x: np.ndarray, name: str, least_axes: int = 2) -> None:
    numeric = x.dtype.kind in "biuf" or x.dtype.name == "bfloat16"
    if not numeric or x.ndim < least_axes or not x.size:
        raise InputError(f"{name} must hold numbers, a row an example, got {x.dtype} {x.shape}.")
    if x.dtype.kind == "f":
        # Extremes keep a NaN, and need no copy of an array that may not fit in memory.
        within = tuple(range(1, x.ndim))
        finite = np.isfinite(x.min(within)) & np.isfinite(x.max(within))
        if not finite.all():
            raise InputError(f"{name}[{finite.argmin()}] holds NaN or infinity.")


def check_width(x: Any, name: str) -> None:
    """JAX narrows whole numbers to 32 bits, and those that do not fit would wrap around."""
    if x.dtype.kind in "iu" and (narrow := jax.dtypes.canonicalize_dtype(x.dtype)) != x.dtype:
        beyond = [v for v in (x.min(), x.max()) if v.astype(narrow) != v]
        if beyond:
            raise InputError(
                f"{name} holds {beyond[0]}, which does not fit {narrow}. Scale it down."
            )


def check_fits(size: int, what: str) -> None:
    checks.fits(size, what, _MAP_IT)


def check_batch_fits(shape: tuple[int, ...]) -> None:
    """Images are evaluated 512 at a time."""
    checks.fits(512 * math.prod(shape), f"A batch of {shape[0]} × {shape[1]}", "Lower image_size")


def pieces(x: np.ndarray, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """Whole examples, about a million numbers at a time: all of them, or these `rows`."""
    size = 2**20 // math.prod(x.shape[1:])
    size = max(8 if isinstance(x, LazyImages) else 1, size)  # 8 decode side by side
    if rows is None:
        return (x[start : start + size] for start in range(0, len(x), size))
    return (x[rows[start : start + size]] for start in range(0, len(rows), size))
