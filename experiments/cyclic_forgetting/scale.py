"""What a million cycles cost in time and memory."""

import multiprocessing
import resource
import time
from typing import Any

import jax
import numpy as np

from cljax import linear
from experiments.common.records import Output

# tasks, rows of each, d
CASES = [(10, 100, 1000), (10, 300, 1000), (10, 10, 100_000)]


def measure(tasks: int, rows: int, d: int) -> dict[str, Any]:
    """The tasks nearly coincide, so that a million cycles leave something to measure."""
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    xs = rng.normal(0, 1e-3, (tasks, rows, d))
    xs += rng.normal(size=(rows, d))
    ys, found = xs @ rng.normal(size=d), {}
    for name, check in (("first call", True), ("again", True), ("unchecked", False)):
        started = time.perf_counter()
        value = float(linear.forgetting_after(xs, ys, 10**6, check=check))
        found[name] = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10  # Linux counts KiB
    return {"seconds": found, "peak MiB": peak, "forgetting": value}


def main(out: Output) -> None:
    """Times a million cycles in float64, each case in a process of its own."""
    records = out.records("scale")
    for case in CASES:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            records.save(key := "T={} rows={} d={}".format(*case), pool.apply(measure, case))
        print(key, records[key])
