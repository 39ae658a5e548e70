"""The tasks that forget most in cyclic order."""

import itertools
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from cljax import linear
from experiments.common.records import Output, Records, print_table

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


def stored(records: Records) -> tuple[np.ndarray, np.ndarray, list[float], list[float]]:
    """From T = 2 on: the worst found of each shape, the two fans, and the poster's two bounds."""
    counts = list(itertools.takewhile(lambda t: f"T={t} fans" in records, itertools.count(2)))
    found = np.array([[records[f"T={t} d={d}"]["forgetting"] for d, _ in SHAPES] for t in counts])
    bounds = linear.lower_bound, linear.new_bound
    lower, new = ([float(bound(t, records["cycles"])) for t in counts] for bound in bounds)
    return found, np.array([records[f"T={t} fans"] for t in counts]), lower, new


def show(out: Output) -> None:
    """The worst forgetting that was found, between the poster's bounds."""
    records, rows = out.records("worst"), []
    for t, (own, fans, lower, new) in enumerate(zip(*stored(records), strict=True), 2):
        cells = t, lower, *fans, *own, own.max() * records["cycles"] / t, new
        rows.append([f"{x:.4g}" for x in cells])
    shapes = [f"found, d = {d}" for d, _ in SHAPES]
    titles = "T", "lower bound", "fan", "fan from 1", *shapes, "found × m / T", "the poster's bound"
    print_table(titles, rows)


def main(out: Output, *, tasks: int = 16, cycles: int = 100) -> None:
    """Searches for the worst tasks, from 2 up to `--tasks`, and draws them between the bounds."""
    jax.config.update("jax_enable_x64", True)

    records, m, counts = out.records("worst"), cycles, range(2, tasks + 1)
    records.require("cycles", m)
    for t, (d, rank) in itertools.product(counts, SHAPES):
        if (key := f"T={t} d={d}") not in records:
            records.save(key, case(t, d, rank, m))
        if (d, rank) == SHAPES[-1] and f"T={t} fans" not in records:
            both = [linear.fan_out(t, m, first=first) for first in (0, 1)]
            records.save(f"T={t} fans", [linear.forgetting_after(*fan, m) for fan in both])

    found, fans, lower, new = stored(records)
    show(out)
    counts = range(2, len(found) + 2)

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
