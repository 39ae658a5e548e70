"""The results file. docs/command.md describes its format."""

import json
import math
import os
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np

import cljax
from cljax.data import Stream
from cljax.training import Result

FORMAT = 1


def describe(
    config: Mapping[str, Any], stream: Stream, result: Result, seconds: float, error: str | None
) -> dict[str, Any]:
    """A result as strict JSON."""
    finished = not np.isnan(result.accuracy).any()
    versions = {name: metadata.version(name) for name in ("jax", "flax", "optax")}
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
            "metrics": result.metrics,
            "info": result.info,
            "seconds": round(seconds, 1),
            "device": jax.devices()[0].device_kind,
            "versions": {"cljax": cljax.__version__, **versions},
        }
    )


def plain(value: Any) -> Any:
    """Lists for arrays and tuples, and None for what is not finite."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def save(results: Mapping[str, Any], path: Path) -> None:
    """Replaces `path` in one move, so that it is never half written. One line for each key."""
    lines = [f" {json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in results.items()]
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    partial.replace(path)
