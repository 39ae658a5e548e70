"""The plots that end a run."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from etils import epath
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cljax.report._table import mean_and_deviation, title

Runs = Mapping[str, Mapping[str, Any]]  # results by label, all of one stream


@rc_context({"text.parse_math": False})  # a name with $ in it is still a name
def save_plot(runs: Runs, path: epath.Path) -> None:
    """Accuracy over the stream, and by task at its end, with ± one standard deviation."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    over_time, by_task = figure.subplots(1, 2, sharey=True)
    for i, (label, run) in enumerate(runs.items()):
        accuracy = 100 * np.array(run["accuracy"], float)
        schedule, colour = run["schedule"], f"C{i}"
        seen = [sorted(set().union(*schedule[: s + 1])) for s in range(len(schedule))]
        curve = np.stack([accuracy[:, s, tasks].mean(1) for s, tasks in enumerate(seen)], 1)
        x = np.maximum(np.arange(len(seen)) + 1, list(map(len, seen)))
        mean, std = _band(curve)
        over_time.plot(x, mean, "o-", color=colour, label=textwrap.fill(label, 30))
        over_time.fill_between(x, mean - std, mean + std, color=colour, alpha=0.2, linewidth=0)
        mean, std = _band(accuracy[:, -1])
        width = 0.8 / len(runs)
        x = np.arange(len(mean)) + (i + 0.5) * width - 0.4
        by_task.bar(x, mean, width, yerr=std if std.any() else None, color=colour)
    over_time.set(xlabel="tasks trained", ylabel="accuracy (%)", title="Mean over the tasks so far")
    by_task.set(xlabel="task", title="Each task at the end", ylim=(0, 102))
    for axes in (over_time, by_task):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    _save(figure, runs, path)


@rc_context({"text.parse_math": False})
def save_curves(runs: Runs, path: epath.Path) -> None:
    """Each task's accuracy by step, with ± one standard deviation, in one panel a method."""
    figure = Figure(figsize=(10, 0.6 + 2.6 * len(runs)), layout="constrained")
    panels = figure.subplots(len(runs), squeeze=False)[:, 0]
    for axes, (label, run) in zip(panels, runs.items(), strict=True):
        steps, stages = np.array(run["curves"]["steps"]), run["curves"]["stages"]
        mean, std = _band(100 * np.array(run["curves"]["accuracy"], float))
        for task, (y, dy) in enumerate(zip(mean.T, std.T, strict=True)):
            axes.plot(steps, y, linewidth=1, label=f"task {task}")
            axes.fill_between(steps, y - dy, y + dy, alpha=0.2, linewidth=0)
        for switch in steps[np.flatnonzero(np.diff(stages))]:
            axes.axvline(switch, color="0.8", linewidth=0.8, zorder=0)
        axes.set(xlabel="step", ylabel="accuracy (%)", title=label)
        axes.spines[["top", "right"]].set_visible(False)
    if mean.shape[1] <= 10:  # beyond that, the colours repeat
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    _save(figure, runs, path)


@rc_context({"text.parse_math": False})
def save_matrices(runs: Runs, path: epath.Path) -> None:
    """The mean accuracy on each task after each stage, in one panel a method."""
    figure, panels = _panels(runs)
    for axes, run in zip(panels, runs.values(), strict=True):
        mean = 100 * np.array(run["accuracy"], float).mean(0)
        image = axes.imshow(mean, vmin=0, vmax=100, aspect="auto")
        for (stage, task), value in np.ndenumerate(mean) if max(mean.shape) <= 10 else ():
            colour = "black" if value > 50 else "white"
            axes.text(task, stage, f"{value:.0f}", ha="center", va="center", color=colour, size=8)
        axes.set(xlabel="on task", ylabel="after stage")
    figure.colorbar(image, ax=panels, label="accuracy (%)")
    _save(figure, runs, path)


@rc_context({"text.parse_math": False})
def save_confusions(runs: Runs, path: epath.Path) -> None:
    """Where each output's examples went at the end, over all seeds, in one panel a method."""
    figure, panels = _panels(runs)
    for axes, run in zip(panels, runs.values(), strict=True):
        counts = np.sum(run["confusion"], 0)
        image = axes.imshow(100 * counts / np.maximum(counts.sum(1), 1)[:, None], vmin=0, vmax=100)
        axes.set(xlabel="predicted", ylabel="true")
    figure.colorbar(image, ax=panels, label="share of the true class (%)")
    _save(figure, runs, path)


def _panels(runs: Runs) -> tuple[Figure, list[Any]]:
    """For a matrix of each run."""
    columns = min(len(runs), 3)
    rows = -(-len(runs) // columns)
    figure = Figure(figsize=(1 + 3.4 * columns, 0.5 + 3.2 * rows), layout="constrained")
    for i, label in enumerate(runs):
        axes = figure.add_subplot(rows, columns, i + 1)
        axes.set_title(textwrap.fill(label, 36), size=10)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure, figure.axes


def _save(figure: Figure, runs: Runs, path: epath.Path) -> None:
    figure.suptitle(title(next(iter(runs.values()))["config"]))
    with path.open("wb") as file:
        figure.savefig(file, format="png", dpi=130)


def _band(by_seed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, deviation = mean_and_deviation(by_seed)
    return mean, np.nan_to_num(deviation)
