"""What each side of `benchmark.py` runs: Domain-IL Split-MNIST with Adam. It needs NumPy alone."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

MEAN, DEVIATION = 0.1307, 0.3081
STRENGTH, BUFFER, ALPHA, BETA = 100.0, 200, 0.5, 0.5
CHANNELS = (32, 64, 64, 128)
SWEEP_SEEDS = 4


class Case(NamedTuple):
    method: str
    hidden: tuple[int, ...]
    batch: int
    epochs: int
    rates: tuple[float, ...] = (1e-3,)  # several make a sweep
    per_class: int | None = None  # training images, and then there are 256 test images a class
    convolutions: bool = False
    watched: bool = False  # evaluates the tasks so far after every step
    sides: tuple[str, ...] = ("cljax", "torch", "avalanche")


CASES = {
    f"{method}-{width}": Case(method, (width, width), batch, epochs)
    for width, batch, epochs in ((100, 10, 1), (400, 128, 3))
    for method in ("sgd", "ewc", "derpp")
} | {
    "watched": Case("sgd", (400, 400), 128, 2, per_class=1280, watched=True),
    "convnet": Case("sgd", (128,), 128, 2, per_class=640, convolutions=True),
    "efc": Case("efc", (1000, 1000), 256, 1, (3e-5,), sides=("cljax", "torch")),
    "sweep": Case("sgd", (100, 100), 128, 1, (1e-4, 3e-4, 1e-3, 3e-3, 1e-2)),
    "data-1": Case("ewc", (400, 400), 128, 3, per_class=512, sides=("cljax",)),
    "data-10": Case("ewc", (400, 400), 128, 3, per_class=5120, sides=("cljax",)),
}


def serve(work: Callable[[Case, list[np.ndarray], Callable[..., None]], dict[str, Any]]) -> None:
    """`work(case, arrays, tick)` ticks after each task, or each point of a sweep."""
    case, arrays, ticks = CASES[sys.argv[1]], [], []
    with np.load(sys.argv[2]) as file:
        for part, most in (("train", case.per_class), ("test", case.per_class and 256)):
            x, y = file[f"x_{part}"], file[f"y_{part}"]
            if most:
                kept = np.concatenate([np.flatnonzero(y == c)[:most] for c in range(10)])
                x, y = x[kept], y[kept]
            arrays += [x, y]
    found = work(case, arrays, lambda *_: ticks.append(time.perf_counter()))
    # `getrusage` would count the parent's peak too.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    print(json.dumps(found | {"steady": ticks[-1] - ticks[0], "peak_mib": peak}))
