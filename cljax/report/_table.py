"""The table that ends a run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cljax import recipes
from cljax.recipes._presets import PRESETS, published
from cljax.report._results import plain

_COLUMNS = {
    "average_accuracy": "accuracy",
    "forgetting": "forgetting",
    "backward_transfer": "backward",
    "forward_transfer": "forward",
}


def summary(runs: Sequence[Mapping[str, Any]]) -> str:
    """One row a method, with a paper's figure beside ours where there is one."""
    config = runs[0]["config"]
    rows, notes = [], []
    for run in runs:
        row = {"method": run["config"]["method"]}
        row |= {title: percent(run["metrics"][name]) for name, title in _COLUMNS.items()}
        row["paper"], remarks = _paper(run["config"])
        notes += remarks
        if "converged" in run["info"]:
            row["converged"] = percent(np.array(run["info"]["converged"], float).mean(1))
        rows.append(row)
    order = ["method", "accuracy", "paper", "forgetting", "backward", "forward", "converged"]
    titles = [title for title in order if any(row.get(title) for row in rows)]
    seeds = len(config["seeds"])
    spread = f"mean ± standard deviation over {seeds} seeds" if seeds > 1 else "one seed"
    heading = f"{title(config)}: percent on the {config['evaluate_on']} set, {spread}"
    table = aligned([titles, *([row.get(title) or "-" for title in titles] for row in rows)])
    return "\n\n".join(filter(None, [heading, table, "\n".join(dict.fromkeys(notes))]))


def title(config: Mapping[str, Any]) -> str:
    return f"{config['benchmark']}, {config['scenario'].capitalize()}-IL"


def percent(fractions: Any) -> str:
    """Mean ± sample standard deviation, or nothing if a value is missing."""
    values = 100 * np.array(fractions, float)
    if np.isnan(values).any():
        return ""
    mean = f"{round(values.mean(), 1) + 0.0:.1f}"  # adding 0 turns −0.0 into 0.0
    return f"{mean} ± {values.std(ddof=1):.1f}" if len(values) > 1 else mean


def aligned(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def line(row: Sequence[str]) -> str:
        cells = enumerate(zip(row, widths, strict=True))
        return "   ".join(c.ljust(w) if i < text_columns else c.rjust(w) for i, (c, w) in cells)

    return "\n".join(line(row).rstrip() for row in rows)


def _paper(config: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The published figure, and notes on its source and on how this run departs from it."""
    names = config["method"], config["benchmark"], config["scenario"]
    if not (found := published(*names)):
        return "", []
    preset, cell = found
    notes = [f"paper: {PRESETS[preset].source}."]
    theirs = plain(recipes.configure(*names, preset=preset))
    changed = [name for name in theirs if name != "seeds" and config.get(name) != theirs[name]]
    if config["preset"] != preset:
        notes.append(f"The paper's settings differ from these. --preset {preset} runs them.")
    elif changed:
        notes.append(f"{names[0]} departs from the paper in {', '.join(changed)}.")
    return f"{cell.mean:.1f} ± {cell.std:.1f}", notes
