"""The results file. docs/command.md describes its format."""

import dataclasses
import functools
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from etils import epath

from cljax._errors import InputError
from cljax._files import plain, read_json
from cljax._versions import versions
from cljax.data import Stream
from cljax.recipes import measure
from cljax.training import Cost, Curves, Result, Trial

FORMAT = 1
_NEEDED = ("finished", "classes", "accuracy", "metrics", "versions", "data_checksum")


def describe(
    config: Mapping[str, Any],
    stream: Stream,
    result: Result,
    seconds: float,
    error: str | None,
    cost: Cost | None,
) -> dict[str, Any]:
    """A result as strict JSON."""
    finished = not np.isnan(result.accuracy).any()
    return plain(
        {
            "format": FORMAT,
            "config": config,
            "finished": finished,
            "error": error,
            "classes": stream.classes,
            "schedule": stream.schedule,
            "accuracy": result.accuracy,
            "initial_accuracy": result.initial_accuracy,
            "metrics": _measure(config, result),
            "info": result.info,
            "curves": result.curves and _curves(result.curves),
            "gaps": result.curves and _gaps(config, result.curves),
            "cost": cost and cost._asdict(),
            "seconds": round(seconds, 1),
            **provenance(),
        }
    )


def describe_trial(config: Mapping[str, Any], trial: Trial) -> dict[str, Any]:
    own = {name: getattr(trial, name) for name in ("settings", "score", "scores", "diverged")}
    metrics = _measure({**config, **trial.settings}, trial.result)
    return plain(own | {"failure": trial.result.failure._asdict(), "metrics": metrics})


def provenance() -> dict[str, Any]:
    return {"device": jax.devices()[0].device_kind, "versions": versions()}


def _measure(config: Mapping[str, Any], result: Result) -> dict[str, jax.Array]:
    return _compiled_measure(
        dataclasses.replace(result, state=None), config["gap_window"], config["gap_smoothing"]
    )


@functools.partial(jax.jit, static_argnums=(1, 2))
def _compiled_measure(result: Result, window: int | None, smoothing: int) -> dict[str, jax.Array]:
    """One compilation, where each of its operations would otherwise have its own."""
    return OrderedDict(measure({"gap_window": window, "gap_smoothing": smoothing}, result))


def _curves(curves: Curves) -> dict[str, Any]:
    # Six places tell one example in a million from the next, in a third of the bytes.
    accuracy = np.asarray(curves.accuracy, float).round(6)
    return {
        "steps": curves.steps,
        "stages": curves.stages,
        "accuracy": accuracy,
        "values": curves.values,
    }


def _gaps(config: Mapping[str, Any], curves: Curves) -> dict[str, Any]:
    gaps = _compiled_gaps(curves, config["gap_window"], config["gap_smoothing"])
    return {"places": curves.gap_places, **gaps._asdict()}


_compiled_gaps = jax.jit(Curves.gaps, static_argnums=(1, 2))


def load(path: epath.Path) -> dict[str, Any]:
    results = read_json(path, "config", FORMAT)
    if missing := [key for key in _NEEDED if key not in results]:
        raise InputError(f"{path} is not a run's results: it has no {missing[0]!r}.")
    return results


def save_trajectory(curves: Curves, path: epath.Path) -> None:
    params, outputs = curves.record
    flat = [np.reshape(x, (*outputs.shape[:2], -1)) for x in jax.tree.leaves(params)]
    weights = np.concatenate(flat or [np.zeros((*outputs.shape[:2], 0))], -1)
    with path.open("wb") as file:
        np.savez(file, format=FORMAT, steps=curves.steps, params=weights, outputs=outputs)
