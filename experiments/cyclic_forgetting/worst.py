"""The tasks that forget most in cyclic order."""

import itertools
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from cljax import linear
from experiments.common.records import Output

SHAPES = [(2, 1), (4, 2), (6, 3)]  # the dimension, and each task's rank
STARTS = {2: 8, 4: 256, 6: 8}  # most end at the optimum of the plane, which is only local beyond it


def case(tasks: int, dimension: int, rank: int, cycles: int) -> dict[str, Any]:
    worst = linear.worst_tasks(
        jax.random.key(tasks),
        tasks,
        cycles,
        dimension=dimension,
        rank=rank,
        starts=STARTS[dimension],
    )
    xs, ys = map(np.asarray, worst)
    cycle = np.linalg.multi_dot([np.eye(dimension) - x.T @ x for x in xs[::-1]])
    moved = np.linalg.matrix_power(cycle, cycles) @ (np.eye(dimension) - cycle)
    found = linear.forgetting_after(xs, ys, cycles)
    return {"forgetting": found, "norm bound": (tasks - 1) / 2 * np.linalg.norm(moved, 2)}


def main(out: Output, *, tasks: int = 16, cycles: int = 100) -> None:
    """Searches for the worst tasks, from 2 up to `--tasks`, and draws them between the bounds."""
    jax.config.update("jax_enable_x64", True)

    records, m, counts = out.records("worst"), cycles, range(2, tasks + 1)
    records.require("cycles", m)
    for t, (d, rank) in itertools.product(counts, SHAPES):
        if (key := f"T={t} d={d}") not in records:
            records.save(key, case(t, d, rank, m))
        if f"T={t} fans" not in records:
            both = [linear.fan_out(t, m, first=first) for first in (0, 1)]
            records.save(f"T={t} fans", [linear.forgetting_after(*fan, m) for fan in both])

    found = np.array([[records[f"T={t} d={d}"]["forgetting"] for d, _ in SHAPES] for t in counts])
    fans = np.array([records[f"T={t} fans"] for t in counts])
    lower, new = ([float(f(t, m)) for t in counts] for f in (linear.lower_bound, linear.new_bound))
    print("| T | lower | fan | fan from 1 | d = 2, 4, 6 | best × m / T | new |")
    for t, low, fan, own, high in zip(counts, lower, fans, found, new, strict=True):
        cells = low, *fan, *own, own.max() * m / t, high
        print(f"| {t} | {' | '.join(f'{x:.4g}' for x in cells)} |")

    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.loglog(counts, new, "k-", label="new upper bound")
    for (d, _), values, marker in zip(SHAPES, found.T, "o+x", strict=True):
        axes.loglog(counts, values, marker, fillstyle="none", label=f"found, d = {d}")
    axes.loglog(counts, fans[:, 1], "-", color="0.5", label="fan-out from 1")
    axes.loglog(counts, fans[:, 0], ":", color="0.5", label="fan-out from 0")
    axes.loglog(counts, lower, "k--", label="lower bound")
    axes.set(xlabel="tasks, T", ylabel=f"forgetting after {m} cycles")
    axes.set_xticks(ticks := [2, 3, 4, 6, 8, 12, 16], map(str, ticks))
    axes.set_xticks([], minor=True)
    figure.legend(loc="outside right center", frameon=False)
    out.draw(figure, "linear-search")
