"""The figures of a run and of a report. Tasks and stages count from 0, as everywhere else."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from etils import epath
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cljax.report._figure_files import remove_figures, write_figure
from cljax.report._losses import task_names
from cljax.report._results import Run, begun, config_for_title, evaluated_stages
from cljax.report._style import (
    MANY,
    STYLE,
    band,
    legend_below,
    line,
    look,
    panels,
    thinned,
    wrapped,
)
from cljax.report._table import title

Runs = Mapping[str, Run]  # results by label, all of one stream

_BY_STAGE = {
    "learning_accuracy": "Accuracy on the task just learnt (%)",
    "online_accuracy": "Online accuracy (%)",
    "online_mae": "Online MAE",
    "dead_units": "Dead units (%)",
    "effective_rank": "Effective rank",
    "weight_size": "Mean absolute weight",
}


@rc_context(STYLE)
def save_figures(runs: Runs, folder: epath.Path, prefix: str = "", skip: str = "") -> list[str]:
    """Draws all that the runs have data for, and gives the stems of the files' names.

    An earlier call's figure that these runs have no data for is removed.
    """
    stems = []
    for name, (draw, has_data) in _FIGURES.items():
        if name == skip or not any(map(has_data, runs.values())):
            remove_figures(folder, prefix + name)
            continue
        figure = draw({label: run if has_data(run) else {} for label, run in runs.items()})
        heading = wrapped(title(config_for_title(runs.values())))
        write_figure(figure, heading, folder, prefix + name)
        stems.append(prefix + name)
    return stems


def accuracy_figure(runs: Runs) -> Figure:
    """Accuracy over the stream, and by task at its end."""
    figure, (so_far, at_end) = panels(
        ["Mean over the tasks so far", "Each task at the end"], 1, 1.7
    )
    unit, times = _times(runs)
    for i, (label, run) in enumerate(runs.items()):
        accuracy, stages = 100 * np.array(run["accuracy"], float), evaluated_stages(run)
        mean = accuracy.mean(2, where=begun(run, stages))
        line(so_far, *thinned(times[label][stages], mean), i, label, 100)
        tasks = np.arange(accuracy.shape[2])
        if len(tasks) > MANY:
            line(at_end, *thinned(tasks, accuracy[:, -1]), i, label, 100)
            continue
        mean, low, high = band(accuracy[:, -1], 100)
        x = tasks + 0.6 * ((i + 0.5) / len(runs) - 0.5)
        at_end.vlines(x, low, high, color=look(i)["color"], linewidth=0.8)
        at_end.scatter(x, mean, s=12, color=look(i)["color"], marker=look(i)["marker"])
    if so_far.dataLim.x0 > MANY:  # few stages were evaluated: show where they lie in the stream
        so_far.set_xlim(left=0)
    least = min(0, at_end.dataLim.y0, so_far.dataLim.y0)
    for axes, xlabel in ((so_far, f"after {unit}"), (at_end, "task")):
        axes.set(xlabel=xlabel, ylabel="accuracy (%)", ylim=(least - 3, 103))
    legend_below(figure)
    return figure


def loss_figure(runs: Runs) -> Figure:
    """The loss on each task, in a panel of its own, from before any training. Of many, six."""
    figure, each = panels(task_names(next(filter(None, runs.values())))[:6], 2, 1.4)
    unit, times = _times(runs)
    for task, axes in enumerate(each):
        for i, (label, run) in enumerate(runs.items()):
            if run:
                loss = np.insert(np.array(run["loss"], float), 0, run["initial_loss"], 1)
                x = np.array([-1, *times[label][evaluated_stages(run)]])
                line(axes, *thinned(x, loss[..., task]), i, label)
        axes.xaxis.set_major_formatter(lambda x, _: "none" if x < 0 else f"{x:.0f}")
        axes.set(xlabel=f"after {unit}", ylabel="loss")
    legend_below(figure)
    return figure


def errors_figure(runs: Runs) -> Figure:
    """A regression's MAE over the stream, and by task at its end."""
    figure, (so_far, at_end) = panels(
        ["Mean over the tasks so far", "Each task at the end"], 1, 1.7
    )
    unit, times = _times(runs)
    for i, (label, run) in enumerate(runs.items()):
        if run:
            errors, stages = np.array(run["mae"], float), evaluated_stages(run)
            mean = errors.mean(2, where=begun(run, stages))
            line(so_far, *thinned(times[label][stages], mean), i, label)
            line(at_end, *thinned(np.arange(errors.shape[2]), errors[:, -1]), i, label)
    so_far.set(xlabel=f"after {unit}", ylabel="MAE")
    at_end.set(xlabel="task", ylabel="MAE")
    legend_below(figure)
    return figure


def stages_figure(runs: Runs) -> Figure:
    """The figures that have one value a stage, in one panel each."""
    names = [name for name in _BY_STAGE if any(name in _by_stage(run) for run in runs.values())]
    figure, each = panels([_BY_STAGE[name] for name in names], 1, 1.4)
    unit, times = _times(runs)
    for axes, name in zip(each, names, strict=True):
        scale, most = (100, 100) if _BY_STAGE[name].endswith("(%)") else (1, np.inf)
        for i, (label, run) in enumerate(runs.items()):
            if name in _by_stage(run):
                values = scale * np.array(_by_stage(run)[name], float)
                line(axes, *thinned(times[label], values), i, label, most)
    each[-1].set(xlabel=unit)
    legend_below(figure)
    return figure


def curves_figure(runs: Runs) -> Figure:
    """Each task's accuracy or loss by step, in one panel a run."""
    runs = {label: run for label, run in runs.items() if run}
    figure, each = panels(runs, 1, 1.5)
    for axes, run in zip(each, runs.values(), strict=True):
        steps, stages = np.array(run["curves"]["steps"]), run["curves"]["stages"]
        for i, (name, by_seed) in enumerate(_curves_to_show(run).items()):
            line(axes, steps, by_seed, i, name, np.inf if "loss" in run else 100)
        switches = steps[np.flatnonzero(np.diff(stages))] if stages[-1] < MANY else steps[:0]
        upright = axes.get_xaxis_transform()
        axes.vlines(switches, 0, 1, transform=upright, color="0.8", linewidth=0.6, zorder=0)
        score = "accuracy (%)" if _has_accuracy(run) else "R² (%)"
        axes.set(xlabel="step", ylabel="loss" if "loss" in run else score)
    legend_below(figure)
    return figure


def matrix_figure(runs: Runs) -> Figure:
    """The mean accuracy on each task after each stage, in one panel a run."""
    means = {label: 100 * np.array(run["accuracy"], float).mean(0) for label, run in runs.items()}
    figure, (unit, times) = _heat_maps(means, "accuracy (%)"), _times(runs)
    for axes, (label, mean) in zip(figure.axes, means.items(), strict=False):
        when = times[label][evaluated_stages(runs[label])]
        rows = range(len(mean) - 1, -1, -len(mean) // 6)
        axes.set_yticks(rows, [when[row] for row in rows])
        axes.set(xlabel="on task", ylabel=f"after {unit}")
    return figure


def confusion_figure(runs: Runs) -> Figure:
    """Where each output's examples went at the end, over all seeds, in one panel a run."""
    counts = {label: np.sum(run["confusion"], 0) for label, run in runs.items() if run}
    shares = {k: 100 * x / np.maximum(x.sum(1), 1)[:, None] for k, x in counts.items()}
    figure = _heat_maps(shares, "share of the true class (%)")
    for axes in figure.axes[:-1]:
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.set(xlabel="predicted", ylabel="true")
    return figure


def _heat_maps(percents: Mapping[str, np.ndarray], meaning: str) -> Figure:
    """The figure's last axes are the colour bar. Cells have their numbers where those fit."""
    alone = len(percents) == 1
    figure, each = panels(percents, 2, 2.4 if alone else 1.5)
    figure.set_figheight(figure.get_figheight() + 0.5)
    for axes, values in zip(each, percents.values(), strict=True):
        image = axes.imshow(values, vmin=0, vmax=100, aspect="auto", cmap="viridis")
        fits = max(values.shape) <= (10 if alone else 6)
        for (row, column), x in np.ndenumerate(values) if fits else ():
            colour = "black" if x > 50 else "white"
            axes.text(column, row, f"{x:.0f}", ha="center", va="center", color=colour, size=6)
    figure.colorbar(image, ax=each, label=meaning, location="bottom", aspect=40, pad=0.02)
    return figure


def _times(runs: Runs) -> tuple[str, dict[str, np.ndarray]]:
    """Each stage's place on an axis: its newest task if those rise, or else its own number."""
    newest = {k: np.array(list(map(max, run["schedule"]))) for k, run in runs.items() if run}
    if all((np.diff(tasks) > 0).all() for tasks in newest.values()):
        return "task", newest
    return "stage", {label: np.arange(len(tasks)) for label, tasks in newest.items()}


def _by_stage(run: Run) -> dict[str, Any]:
    both = {**run.get("info", {}), **run}
    names = (name for name in _BY_STAGE if _has_accuracy(run) or "accuracy" not in name)
    return {name: both[name] for name in names if name in both}


def _has_accuracy(run: Run) -> bool:
    """A regression's is R², and its figures show the MAE instead."""
    return "mae" not in run


def _curves_to_show(run: Run) -> dict[str, np.ndarray]:
    """Gives each label's [seed, evaluation]. Beyond ten tasks, they could not be told apart."""
    curves, names = run["curves"], task_names(run)
    scores = np.array(curves["values"]["loss"] if "loss" in run else curves["accuracy"], float)
    scores *= 1 if "loss" in run else 100
    if "evaluated" in run:
        return {"the current task": scores[..., 0]}
    if len(names) <= 10:
        return {name: scores[..., task] for task, name in enumerate(names)}
    so_far = scores.mean(2, where=begun(run, curves["stages"]))
    return {names[0]: scores[..., 0], "the tasks so far": so_far}


# A run that lacks a figure's data comes to it empty, so that the others keep their colours.
_FIGURES: dict[str, tuple[Callable[[Runs], Figure], Callable[[Run], Any]]] = {
    "accuracy": (accuracy_figure, _has_accuracy),
    "matrix": (matrix_figure, _has_accuracy),
    "errors": (errors_figure, lambda run: "mae" in run),
    "curves": (curves_figure, lambda run: run["curves"]),
    "loss": (loss_figure, lambda run: "loss" in run),
    "stages": (stages_figure, _by_stage),
    "confusion": (confusion_figure, lambda run: "confusion" in run),
}
