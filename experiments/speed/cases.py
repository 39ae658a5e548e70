"""What each side of a benchmark runs, always with Adam. It needs NumPy alone."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

MEAN, DEVIATION = 0.1307, 0.3081
STRENGTH, BUFFER, ALPHA, BETA = 100.0, 200, 0.5, 0.5
ONLINE_BUFFER = 1000
RANDOM_FEATURES, RIDGE = 5000, 1e6
POOL, PROMPT_LENGTH, CHOSEN, KEY_PULL = 10, 5, 5, 0.1
CHANNELS = (32, 64, 64, 128)
TASKS = 5
ARRAYS = ("x_train", "y_train", "x_test", "y_test")


class Case(NamedTuple):
    method: str
    widths: tuple[int, ...]  # of the hidden dense layers, or of a ResNet's first stage
    batch: int
    epochs: int
    rates: tuple[float, ...] = (1e-3,)  # several make a sweep, which has no steady time
    seeds: int = 1
    per_class: tuple[int, int] | None = None  # training and test images
    network: str = "mlp"  # or "convnet" or "resnet"
    bfloat16: bool = False
    watched: bool = False  # evaluates the tasks so far after every step
    sides: tuple[str, ...] = ("cljax", "torch", "avalanche")
    compiled: bool = False  # by `torch.compile`
    memory: int | None = None  # as `run` takes it
    tasks: int = TASKS  # only the sides of `streams` and `jobs` take another number
    pixels: int = 0  # along a side, for a pretrained network
    caches: bool = False  # PyTorch takes that network's features first


def serve(work: Callable[[Case, list[np.ndarray], Callable[..., None]], dict[str, Any]]) -> None:
    """Runs the case that the command line gives as JSON, on the file that it names.

    `work(case, arrays, tick)` ticks after each task. Steady time leaves out each run's first task.
    """
    case, arrays, ticks = Case(*json.loads(sys.argv[1])), [], []
    with np.load(sys.argv[2]) as file:
        for part, most in zip(("train", "test"), case.per_class or (None, None), strict=True):
            x, y = file[f"x_{part}"], file[f"y_{part}"]
            if most:
                kept = np.concatenate([np.flatnonzero(y == c)[:most] for c in np.unique(y)])
                x, y = x[kept], y[kept]
            arrays += [x, y]
    found = work(case, arrays, lambda *_: ticks.append(time.perf_counter()))
    if len(case.rates) == 1:
        found["steady"] = np.ptp(np.reshape(ticks, (-1, case.tasks)), 1).sum()
    print(json.dumps(found | {"peak_mib": peak_mib()}))


def peak_mib() -> float:
    """`getrusage` would count the parent's peak too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
