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
from cljax.recipes._measure import measure_with_gaps
from cljax.training import Cost, Curves, Result, Trial
from cljax.training._checkpoint.fingerprint import digest
from cljax.training._evaluate import held_out

FORMAT = 1
_NEEDED = ("finished", "classes", "accuracy", "metrics", "versions", "data_checksum")


def describe(
    config: Mapping[str, Any],
    stream: Stream,
    result: Result,
    seconds: float | None = None,
    error: str | None = None,
    cost: Cost | None = None,
) -> dict[str, Any]:
    """A result as strict JSON."""
    metrics, gaps = _measure(config, result)
    curves = result.curves
    return plain(
        {
            "format": FORMAT,
            "config": config,
            "finished": not np.isnan(result.accuracy).any(),
            "error": error,
            "classes": stream.classes,
            "schedule": stream.schedule,
            "accuracy": result.accuracy,
            "initial_accuracy": result.initial_accuracy,
            "metrics": metrics,
            "info": result.info,
            "curves": curves and _curves(curves),
            "gaps": curves and {"places": curves.gap_places, **gaps._asdict()},
            "cost": cost and cost._asdict(),
            "seconds": seconds and round(seconds, 1),
            **provenance(),
        }
    )


def scored_checksum(stream: Stream, evaluate_on: str) -> str:
    """The same for streams that score on the same examples, however they scale them."""
    tasks = held_out(stream, evaluate_on)
    source = tasks._source
    examples = source.inputs, source.host, source.pixels, source.targets
    return digest(tasks._labels, tasks._rows, examples)


def describe_trial(config: Mapping[str, Any], trial: Trial) -> dict[str, Any]:
    fields = {name: getattr(trial, name) for name in ("settings", "score", "scores", "diverged")}
    metrics = _measure({**config, **trial.settings}, trial.result)[0]
    return plain(fields | {"failure": trial.result.failure._asdict(), "metrics": metrics})


def provenance() -> dict[str, Any]:
    return {"device": jax.devices()[0].device_kind, "versions": versions()}


def _measure(config: Mapping[str, Any], result: Result) -> tuple[dict[str, jax.Array], Any]:
    return _compiled_measure(
        dataclasses.replace(result, state=None), config["gap_window"], config["gap_smoothing"]
    )


@functools.partial(jax.jit, static_argnums=(1, 2))
def _compiled_measure(result: Result, window: int | None, smoothing: int) -> tuple[Any, Any]:
    """One compilation, where each of its operations would otherwise have its own."""
    metrics, gaps = measure_with_gaps(result, window, smoothing)
    return OrderedDict(metrics), gaps


def _curves(curves: Curves) -> dict[str, Any]:
    # Six places tell one example in a million from the next, in a third of the bytes.
    accuracy = np.asarray(curves.accuracy, float).round(6)
    return {
        "steps": curves.steps,
        "stages": curves.stages,
        "accuracy": accuracy,
        "values": curves.values,
    }


def load(path: epath.Path) -> dict[str, Any]:
    results = read_json(path, "config", FORMAT)
    if missing := [key for key in _NEEDED if key not in results]:
        raise InputError(f"{path} is not a run's results: it has no {missing[0]!r}.")
    return results


def is_from_python(results: Mapping[str, Any]) -> bool:
    """Whether `report.save` wrote it. Its config is then only a description."""
    return results.get("origin") == "python"


def save_trajectory(curves: Curves, path: epath.Path) -> None:
    params, outputs = curves.record
    flat = [np.reshape(x, (*outputs.shape[:2], -1)) for x in jax.tree.leaves(params)]
    weights = np.concatenate(flat or [np.zeros((*outputs.shape[:2], 0))], -1)
    with path.open("wb") as file:
        np.savez(file, format=FORMAT, steps=curves.steps, params=weights, outputs=outputs)
