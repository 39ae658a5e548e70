"""Puts a data set's inputs where a stream reads them, with their scale."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from cljax.data._dataset import Dataset, check_width, inputs_of
from cljax.data._host import HostArray
from cljax.data._normalize import Normalization, Scaling, is_measured
from cljax.data._task import Source


def sources_of(
    dataset: Dataset,
    first_stage: np.ndarray,
    pixels: np.ndarray | None,
    normalize: Normalization,
    dtype: DTypeLike,
) -> dict[str, Source]:
    """Makes a source of each split. `first_stage` are the rows that a scale may come from.

    A built-in set's images have the published constants instead, which are those of all its rows.
    """
    inputs: dict[str, Any] = inputs_of(dataset)
    x = dataset.x_train
    if dataset._origin == "files" and isinstance(normalize, bool | np.bool_) and normalize:
        normalize = "always"
    published = dataset._origin == "built-in" and x.dtype == np.uint8
    rows, measured_on = (None, "all") if published else (first_stage, "first stage")
    measured, scaling = is_measured(x, normalize), Scaling.of(x, normalize, dtype, rows)
    inputs = {name: scaling.centred(split) for name, split in inputs.items()}
    for name, split in inputs.items():
        check_width(split, name)
    scale, shift = scaling.scale, scaling.shift
    if pixels is not None and x.ndim == 2 and np.ndim(scale):
        scale, shift = scale[pixels], shift[pixels]  # each goes where its column does
    shared = scale, shift, None if pixels is None else jnp.asarray(pixels, jnp.int32)

    def source(split: Any) -> Source:
        with jax.ensure_compile_time_eval():  # so that a stream made under `jit` can be rescaled
            stored = HostArray(split) if dataset.on_host else jnp.asarray(np.asarray(split))
        return Source(stored, *shared, measured_on=measured_on if measured else None)

    return {name: source(split) for name, split in inputs.items()}
