"""Turns a result into what `results.json`, `sweep.json` and `trajectory.npz` hold."""

import dataclasses
import functools
import io
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from etils import epath

from cljax._files import plain
from cljax._versions import versions
from cljax.data import Stream
from cljax.recipes._doubts import run_doubts
from cljax.recipes._measure import measure_with_gaps
from cljax.training import Cost, Curves, Result, Trial
from cljax.training._checkpoint.fingerprint import digest
from cljax.training._evaluate import held_out

FORMAT = 1
LIMITED_FORMAT = 2  # of results whose accuracies have no row for some stages


def describe(
    config: Mapping[str, Any],
    stream: Stream,
    result: Result,
    seconds: float | None = None,
    error: str | None = None,
    cost: Cost | None = None,
) -> dict[str, Any]:
    """Gives a result as strict JSON."""
    metrics, gaps = _measure(config, result)
    finished = not np.isnan(result.accuracy).any()
    curves, limited = result.curves, dict[str, Any]()
    if result.evaluated is not None:
        limited = {"format": LIMITED_FORMAT, "evaluated": result.evaluated}
        limited["learning_accuracy"] = result.learning_accuracy
    losses = (
        {} if result.loss is None else {"loss": result.loss, "initial_loss": result.initial_loss}
    )
    errors = {} if result.mae is None else {"mae": result.mae, "rmse": result.rmse}
    return plain(
        {
            "format": FORMAT,
            "config": config,
            "finished": finished,
            "error": error,
            "warnings": run_doubts(config, stream, result.info),
            "classes": stream.classes,
            "schedule": stream.schedule,
            **({"trained_checksum": _trained_checksum(stream)} if finished else {}),
            "accuracy": result.accuracy,
            **limited,
            "initial_accuracy": result.initial_accuracy,
            **losses,
            **errors,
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
    """Hashes the examples that a stream scores on, however it scales them."""
    tasks = held_out(stream, evaluate_on)
    source = tasks._source
    examples = source.inputs, source.host, source.pixels, source.targets
    return digest(tasks._labels, tasks._rows, examples)


def _trained_checksum(stream: Stream) -> str:
    """Tells which examples each task trains on, however a schedule groups or repeats the tasks."""
    tasks = stream.train
    owners, rows = np.asarray(tasks._owners, np.int64), np.asarray(tasks._rows)
    real = np.arange(rows.shape[1]) < np.array(tasks.sizes)[:, None]
    return digest(np.unique((owners << 32 | rows)[real]))


def describe_trial(config: Mapping[str, Any], stream: Stream, trial: Trial) -> dict[str, Any]:
    """Gives a trial as strict JSON. `config` has its settings."""
    fields = {name: getattr(trial, name) for name in ("settings", "score", "scores", "diverged")}
    fields["warnings"] = run_doubts(config, stream, trial.result.info)
    fields |= {"pruned_after": trial.pruned_after} if trial.pruned_after else {}
    metrics = {} if trial.pruned_after else _measure(config, trial.result)[0]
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


def is_from_python(results: Mapping[str, Any]) -> bool:
    """Whether `report.save` wrote it. Its config is then only a description."""
    return results.get("origin") == "python"


def save_trajectory(curves: Curves, path: epath.Path) -> None:
    params, outputs = curves.record
    flat = [np.reshape(x, (*outputs.shape[:2], -1)) for x in jax.tree.leaves(params)]
    weights = np.concatenate(flat or [np.zeros((*outputs.shape[:2], 0))], -1)
    file = io.BytesIO()  # a bucket's file cannot seek
    np.savez(file, format=FORMAT, steps=curves.steps, params=weights, outputs=outputs)
    path.write_bytes(file.getvalue())
