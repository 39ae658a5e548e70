"""The plots that end a run."""

import textwrap
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from etils import epath
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cljax.report._losses import task_names
from cljax.report._numbers import mean_and_deviation
from cljax.report._results import evaluated_stages
from cljax.report._table import title

Runs = Mapping[str, Mapping[str, Any]]  # results by label, all of one stream

_MANY = 30  # tasks or stages, beyond which bars and markers give way to plain lines
_MOST_POINTS = 200  # of a line. A longer one shows the means of equal stretches.
_BY_STAGE = {
    "learning_accuracy": ("Accuracy on the task just learnt (%)", 100),
    "online_accuracy": ("Online accuracy (%)", 100),
    "dead_units": ("Dead units (%)", 100),
    "effective_rank": ("Effective rank", 1),
    "weight_size": ("Mean absolute weight", 1),
}


@rc_context({"text.parse_math": False})  # a name with $ in it is still a name
def save_plot(runs: Runs, path: epath.Path) -> None:
    """Accuracy over the stream, and by task at its end, with ± one standard deviation."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    over_time, by_task = figure.subplots(1, 2, sharey=True)
    for i, (label, run) in enumerate(runs.items()):
        accuracy = 100 * np.array(run["accuracy"], float)
        stages, colour = np.array(evaluated_stages(run)), f"C{i}"
        seen = _begun(run, stages)
        x = np.maximum(stages + 1, seen.sum(1))
        _line(over_time, x, accuracy.mean(2, where=seen), colour, textwrap.fill(label, 30))
        if accuracy.shape[2] > _MANY:
            _line(by_task, np.arange(accuracy.shape[2]), accuracy[:, -1], colour)
            continue
        mean, std = _band(accuracy[:, -1])
        width = 0.8 / len(runs)
        x = np.arange(len(mean)) + (i + 0.5) * width - 0.4
        by_task.bar(x, mean, width, yerr=std if std.any() else None, color=colour)
    over_time.set(xlabel="tasks trained", ylabel="accuracy (%)", title="Mean over the tasks so far")
    if over_time.dataLim.x0 > _MANY:  # few stages were evaluated: show where they lie in the stream
        over_time.set_xlim(left=0)
    by_task.set(xlabel="task", title="Each task at the end", ylim=(0, 102))
    for axes in (over_time, by_task):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    _save(figure, runs, path)


@rc_context({"text.parse_math": False})
def save_losses(runs: Runs, path: epath.Path) -> None:
    """The loss on each task after each stage, in one panel a task. Of many, the first nine."""
    first = next(iter(runs.values()))
    figure, panels = _panels(task_names(first)[:9])
    for task, axes in enumerate(panels):
        for i, (label, run) in enumerate(runs.items()):
            loss = np.insert(np.array(run["loss"], float), 0, run["initial_loss"], 1)[..., task]
            x = np.array([-1, *evaluated_stages(run)]) + 1
            _line(axes, x, loss, f"C{i}", textwrap.fill(label, 30) * (task == 0))
        axes.set(xlabel="stages trained", ylabel="loss")
        axes.yaxis.set_major_locator(MaxNLocator())
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    _save(figure, runs, path)


def by_stage(run: Mapping[str, Any]) -> dict[str, Any]:
    """What `save_stages` draws of it, each [seed, stage]."""
    both = {**run.get("info", {}), **run}
    return {name: both[name] for name in _BY_STAGE if name in both}


@rc_context({"text.parse_math": False})
def save_stages(runs: Runs, path: epath.Path) -> None:
    """The figures that have one value a stage, in one panel each."""
    names = [name for name in _BY_STAGE if any(name in by_stage(run) for run in runs.values())]
    figure, lines = Figure(figsize=(10, 0.8 + 2.2 * len(names)), layout="constrained"), {}
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for axes, name in zip(panels, names, strict=True):
        heading, unit = _BY_STAGE[name]
        for i, (label, run) in enumerate(runs.items()):
            if name in by_stage(run):
                values = unit * np.array(by_stage(run)[name], float)
                lines[label] = _line(axes, np.arange(values.shape[1]), values, f"C{i}")
        axes.set(title=heading)
        axes.spines[["top", "right"]].set_visible(False)
    axes.set(xlabel="stage")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    labels = [textwrap.fill(label, 30) for label in lines]
    figure.legend(lines.values(), labels, loc="outside right center", frameon=False)
    _save(figure, runs, path)


@rc_context({"text.parse_math": False})
def save_curves(runs: Runs, path: epath.Path) -> None:
    """Each task's accuracy or loss by step, ± one standard deviation, in one panel a method."""
    figure = Figure(figsize=(10, 0.6 + 2.6 * len(runs)), layout="constrained")
    panels = figure.subplots(len(runs), squeeze=False)[:, 0]
    for axes, (label, run) in zip(panels, runs.items(), strict=True):
        steps, stages = np.array(run["curves"]["steps"]), run["curves"]["stages"]
        for name, by_seed in _curves_to_show(run).items():
            y, dy = _band(by_seed)
            axes.plot(steps, y, linewidth=1, label=name)
            axes.fill_between(steps, y - dy, y + dy, alpha=0.2, linewidth=0)
        for switch in steps[np.flatnonzero(np.diff(stages))] if stages[-1] < _MANY else ():
            axes.axvline(switch, color="0.8", linewidth=0.8, zorder=0)
        axes.set(xlabel="step", ylabel="loss" if "loss" in run else "accuracy (%)", title=label)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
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
        if "evaluated" in run:
            rows = range(len(mean) - 1, -1, -len(mean) // 10)
            axes.set_yticks(rows, [run["evaluated"][row] for row in rows])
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


def _begun(run: Mapping[str, Any], stages: np.ndarray) -> np.ndarray:
    """[stage, task], for these stages."""
    first = np.full(len(run["classes"]), np.inf)
    for stage, tasks in enumerate(run["schedule"]):
        np.minimum.at(first, tasks, stage)
    return first[None] <= stages[:, None]


def _curves_to_show(run: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """By label, each [seed, evaluation]. Beyond ten tasks, colours would repeat."""
    curves, names = run["curves"], task_names(run)
    scores = np.array(curves["values"]["loss"] if "loss" in run else curves["accuracy"], float)
    scores *= 1 if "loss" in run else 100
    if "evaluated" in run:
        return {"the current task": scores[..., 0]}
    if len(names) <= 10:
        return {name: scores[..., task] for task, name in enumerate(names)}
    so_far = scores.mean(2, where=_begun(run, np.array(curves["stages"])))
    return {names[0]: scores[..., 0], "the tasks so far": so_far}


def _line(axes: Any, x: np.ndarray, by_seed: np.ndarray, colour: str, label: str = "") -> Any:
    stretches = np.array_split(np.arange(len(x)), min(len(x), _MOST_POINTS))
    x, by_seed = (np.stack([a[..., own].mean(-1) for own in stretches], -1) for a in (x, by_seed))
    mean, std = _band(by_seed)
    axes.fill_between(x, mean - std, mean + std, color=colour, alpha=0.2, linewidth=0)
    return axes.plot(x, mean, "o-" if len(x) <= _MANY else "-", color=colour, label=label)[0]


def _panels(titles: Collection[str]) -> tuple[Figure, list[Any]]:
    """One square panel for each title."""
    columns = min(len(titles), 3)
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(1 + 3.4 * columns, 0.5 + 3.2 * rows), layout="constrained")
    for i, label in enumerate(titles):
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
