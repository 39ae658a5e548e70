"""The form of a model's inputs, which its first examples decide and all later ones must have."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cljax._errors import InputError
from cljax._predictor.reading import Given
from cljax._predictor.settings import Settings
from cljax.data._dataset import as_inputs
from cljax.data._folders import Reading, read_images, with_size
from cljax.data._lazy import is_large
from cljax.data._read import as_bytes, byte_scale
from cljax.data._resize import lazily_resized
from cljax.models._features import check_images
from cljax.recipes._benchmarks.examples import MOST_BYTES


class Form(NamedTuple):
    """One example, before any features are taken of it and before it is scaled."""

    shape: tuple[int, ...]
    dtype: str
    columns: Any = None  # a table's `Columns`


def first_inputs(given: Given, settings: Settings) -> tuple[Form, Any]:
    inputs, columns = given.inputs, None
    if _is_table(inputs):
        from cljax._predictor.tables import first_columns, matched

        rows = len(inputs.sheet.numbers)
        train = np.ones(rows, bool) if given.splits is None else given.splits == "train"
        columns = first_columns(inputs, train, settings.config["keep_columns"])
        x = matched(inputs, columns)
    elif _are_files(inputs):
        x = _pictures(inputs, settings, keeps_colour=settings.weights is not None)
    else:
        x = _array(inputs, settings)
        x = x.astype(np.float32) if x.ndim == 2 and x.dtype in (np.uint8, bool) else x
    if settings.config["features"]:
        check_images(x)
    return Form(x.shape[1:], x.dtype.name, columns), x


def later_inputs(inputs: Any, form: Form, settings: Settings) -> Any:
    """Gives an array, or lazy images, whose examples have the model's `form`."""
    features = settings.config["features"]
    if _is_table(inputs):
        from cljax._predictor.tables import matched

        x = matched(inputs, form.columns)
    elif _are_files(inputs):
        x = _pictures(inputs, settings, True) if features else _resized(inputs, form, settings)
    else:
        x = _array(inputs, settings)
        if form.columns and any(own.kind != "number" for own in form.columns.inputs):
            raise InputError("The model has learnt from a table with text or dates. Give it one.")
    if form.dtype == "uint8" and x.dtype != np.uint8:
        if (scale := byte_scale([x])) is None:
            raise InputError(f"The model reads bytes from 0 to 255, and these {x.dtype} are none.")
        x = as_bytes(x, scale)
    if features:  # which have one shape, whatever the images'
        check_images(x)
    elif x.shape[1:] != form.shape:
        raise InputError(f"The model reads inputs of shape {form.shape}, not {x.shape[1:]}.")
    elif x.dtype == np.uint8 and x.ndim > 2 and form.dtype != "uint8":
        raise InputError(
            f"The model reads {form.dtype}, not bytes. Convert them as the first were."
        )
    return x


def _is_table(inputs: Any) -> bool:
    return hasattr(inputs, "sheet")


def _are_files(inputs: Any) -> bool:
    return isinstance(inputs, list) and bool(inputs) and isinstance(inputs[0], Path)


def _array(inputs: Any, settings: Settings) -> Any:
    x, side = as_inputs(inputs, "X"), settings.images[0]
    if side is None or x.shape[1:3] == (side, side):
        return x
    x = lazily_resized(x, side)
    return x if is_large(x.size, MOST_BYTES) else np.asarray(x)


def _pictures(files: list[Path], settings: Settings, keeps_colour: bool) -> Any:
    side, wanted = settings.images
    reading = Reading((side, side) if side else None, wanted and wanted.of_picture, MOST_BYTES)
    return read_images(files, with_size(reading, files), keeps_colour)


def _resized(files: list[Path], form: Form, settings: Settings) -> Any:
    """Reads image files of any size as the model's first were."""
    if len(form.shape) != 3 or form.dtype != "uint8":
        raise InputError(f"The model reads {form.dtype} of shape {form.shape}, and no image files.")
    (height, width, channels), wanted = form.shape, settings.images[1]
    reading = Reading((width, height), None, MOST_BYTES)
    if wanted and height == width == wanted.size:
        reading = Reading(None, wanted.of_picture, MOST_BYTES)
    x = read_images(files, reading, keeps_colour=channels != 1)
    if x.shape[-1] > channels:
        raise InputError("The model has learnt from grey images, and some of these are in colour.")
    return x
