"""Saved runs as TensorBoard's event files, with one of its runs for each seed."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath

from cljax._errors import InputError
from cljax._files import in_bucket
from cljax._spelling import one_line
from cljax.report._compare import Group
from cljax.report._losses import task_names
from cljax.report._results import Run, begun, evaluated_stages

_FILE = "events.out.tfevents.cljax"


def require_tensorboard() -> None:
    try:
        import tensorboard  # noqa: F401
    except ImportError:
        raise InputError("--tensorboard needs TensorBoard: pip install tensorboard") from None


def remove_events(folder: epath.Path) -> None:
    """Removes an earlier report's, and the folders that held nothing else."""
    for old in list(folder.glob(f"*/*/*/{_FILE}")) if folder.exists() else []:
        old.unlink()
        for place in [] if in_bucket(folder) else old.parents[:4]:
            with contextlib.suppress(OSError):
                os.rmdir(place)


def save_events(groups: Sequence[Group], folder: epath.Path) -> None:
    """Writes STREAM/RUN/seed-N. Folders are numbered, since two names may be spelt alike there."""
    from tensorboard.compat.proto import event_pb2
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    for i, group in enumerate(groups, 1):
        for j, (label, run) in enumerate(group.runs.items(), 1):
            home = folder / _safe(f"{i}-{group.heading}") / _safe(f"{j}-{label}")
            for row, seed in enumerate(run["config"]["seeds"]):
                with tempfile.TemporaryDirectory() as scratch:  # its writer knows no buckets
                    writer = EventFileWriter(scratch)
                    for tag, step, value in _points(run, row):
                        event = event_pb2.Event(step=step)
                        event.summary.value.add(tag=one_line(tag), simple_value=value)
                        writer.add_event(event)
                    writer.close()
                    place = home / _safe(f"seed-{row if seed is None else seed}")
                    place.mkdir(parents=True, exist_ok=True)
                    (place / _FILE).write_bytes(next(Path(scratch).iterdir()).read_bytes())


def _points(run: Run, seed: int) -> Iterator[tuple[str, int, float]]:
    for tag, steps, by_seed in _series(run):
        values = np.atleast_1d(np.array(by_seed[seed], float))
        yield from ((tag, step, x) for step, x in zip(steps, values, strict=True) if np.isfinite(x))


def _series(run: Run) -> Iterator[tuple[str, Sequence[int], Any]]:
    """Tags, with their steps and their values by seed. Only those of curves are training steps."""
    stages, names = evaluated_stages(run), task_names(run)
    for kind in (kind for kind in ("accuracy", "loss") if kind in run):
        scores = np.array(run[kind], float)
        yield f"{kind}/mean so far", stages, scores.mean(2, where=begun(run, stages))
        yield from ((f"{kind} by task/{k}", stages, scores[..., t]) for t, k in enumerate(names))
    learnt = {"learning_accuracy": run["learning_accuracy"]} if "evaluated" in run else {}
    for name, values in (run.get("info", {}) | learnt).items():
        if np.ndim(values) == 2:
            yield f"training/{name}", range(len(run["schedule"])), values
    yield from ((f"metrics/{name}", stages[-1:], x) for name, x in run["metrics"].items())
    if curves := run["curves"]:
        columns = ["the current task"] if "evaluated" in run else names
        for kind, values in {"accuracy": curves["accuracy"], **curves["values"]}.items():
            by_task = np.moveaxis(np.array(values, float), -1, 0)
            for name, own in zip(columns, by_task, strict=True):
                yield f"{kind} by step/{name}", curves["steps"], own


def _safe(name: str) -> str:
    return re.sub(r"[^\w=+.-]+", "_", name)[:60]
