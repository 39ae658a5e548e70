"""Saves a result from Python as the command would."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from cljax._errors import InputError
from cljax._files import locate, write_json
from cljax._store.results import describe, scored_checksum
from cljax.data import Stream
from cljax.training import Result


def save(
    result: Result,
    stream: Stream,
    folder: str | os.PathLike[str],
    *,
    name: str | None = None,
    config: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Writes `results.json` in a folder, for `cljax report`.

    The report puts it beside other runs that were scored on the same examples, the command's too.

    Args:
      result: Of `training.run` or `training.train`.
      stream: The one that it was trained on.
      folder: It is made if need be.
      name: The run's, in tables. By default the config's method, or else the folder's name.
      config: Plain values that describe the run, such as `recipes.configure` gives. Runs of one
        name are labelled by those that differ. Its "benchmark" names the stream, its "seeds" are
        recorded, and its "gap_window" and "gap_smoothing" are used.
      overwrite: Whether a file that is there already may be replaced.
    """
    if not isinstance(result, Result) or not isinstance(stream, Stream):
        raise InputError("save takes a training.Result, and then the stream that it is of.")
    file, config = locate(folder) / "results.json", dict(config or {})
    result = dataclasses.replace(result, state=None)
    if np.ndim(result.accuracy) == 2:  # of `train`, with no axis of seeds
        result = jax.tree.map(lambda x: np.asarray(x)[None], result)
    if np.ndim(result.accuracy) != 3 or not _is_of(result, stream):
        raise InputError(
            f"The result, with accuracies of shape {np.shape(result.accuracy)}, is not that of "
            f"some seeds on this stream of {len(stream.train)} stages and {stream.num_tasks} tasks."
        )
    unknown_seeds = [None] * len(result.accuracy)
    config = {
        "benchmark": "own stream",
        "preset": None,
        "seeds": unknown_seeds,
        "gap_window": None,
        "gap_smoothing": 1,
        **config,
    }
    if np.shape(config["seeds"]) != (len(unknown_seeds),):
        raise InputError(f"The result has {len(unknown_seeds)} seeds, not {config['seeds']}.")
    config["method"] = str(name or config.get("method") or file.parent.resolve().name)
    config |= {"scenario": stream.scenario, "evaluate_on": result.evaluate_on}
    if file.exists() and not overwrite:
        raise InputError(f"{file} exists. Choose another folder, or pass overwrite=True.")
    checksum = scored_checksum(stream, result.evaluate_on)
    source = {"origin": "python", "data_checksum": checksum, "scored_checksum": checksum}
    results = describe(config, stream, result) | source | {"placement": None}
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        write_json(results, file)
    except TypeError as error:
        raise InputError(f"config must hold plain values: {error}.") from None


def _is_of(result: Result, stream: Stream) -> bool:
    if result.schedule is None:
        return np.array_equal(result.trained, stream.trained)
    return result.schedule == stream.schedule and len(result.trained[0]) == stream.num_tasks
