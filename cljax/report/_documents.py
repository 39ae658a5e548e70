"""A comparison as text, Markdown and CSV. Names and paths stay text in each."""

import csv
import functools
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cljax._columns import aligned, filled_columns
from cljax._spelling import one_line, spreadsheet_cell
from cljax.report._compare import Group
from cljax.report._errors import ERROR_UNITS, baseline_notes, error_scores, four_digits
from cljax.report._losses import LOSS_UNITS, loss_scores, task_names
from cljax.report._notes import MARK, budget_notes
from cljax.report._numbers import Estimate, mean_and_deviation, percent, plus_minus
from cljax.report._results import Run, evaluated_stages
from cljax.report._table import cautions, columns, main_column, paper_figure
from cljax.report._tuning import tuning_notes

_UNITS = "Percent: mean ± sample standard deviation over {}."
_MOST_SHOWN = 20  # rows or columns of a matrix


def text(groups: Sequence[Group]) -> str:
    parts = (
        part
        for g in groups
        for part in (one_line(g.heading), aligned(table_rows(g)), "\n".join(table_notes(g)))
    )
    return "\n\n".join(parts)


def markdown(groups: Sequence[Group], figures: list[list[str]], unfinished: list[str]) -> str:
    parts = ["# Results"]
    for group, stems in zip(groups, figures, strict=True):
        parts += [f"## {_markdown(group.heading)}", _markdown_table(table_rows(group))]
        parts += [_markdown(" ".join(table_notes(group))), *(f"![]({stem}.png)" for stem in stems)]
        for (label, run), source in zip(group.runs.items(), group.sources, strict=True):
            versions = ", ".join(map(" ".join, run["versions"].items()))
            origin = (
                f"From {source}: {run['device']}; {versions}; data {run['data_checksum'][:12]}."
            )
            parts += [f"### {_markdown(label)}", *_matrix(run), _markdown(origin)]
    if unfinished:
        parts.append(_markdown(f"Unfinished, and left out: {', '.join(unfinished)}."))
    return "\n\n".join(parts) + "\n"


def figures_in(page: str) -> list[str]:
    """The stems of the figures that a page of `markdown` shows."""
    return re.findall(r"^!\[\]\((.+)\.png\)$", page, re.MULTILINE)


def spreadsheet(groups: Sequence[Group]) -> str:
    """Every metric in full, as the results have it."""
    rows = []
    for group in groups:
        for (label, run), source in zip(group.runs.items(), group.sources, strict=True):
            row: dict[str, Any] = {"stream": group.heading, "run": label, "file": source}
            row["seeds"] = len(run["config"]["seeds"])
            for name, values in run["metrics"].items():
                for kind, x in zip(("mean", "std"), mean_and_deviation(values), strict=True):
                    row[f"{name}_{kind}"] = None if np.isnan(x) else float(x)
            own = [*run["warnings"], *budget_notes(group.runs), *tuning_notes({label: run})]
            rows.append(row | ({"warnings": " ".join(own)} if own else {}))
    names = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.writer(file := io.StringIO(), lineterminator="\n")
    writer.writerows(map(_cell, line) for line in [names, *(map(row.get, names) for row in rows)])
    return file.getvalue()


def scores_of(run: Run) -> dict[str, Estimate]:
    """Gives a table's figures by their columns' titles."""
    titles, metrics = columns(run) | {"gap_height": "gap height"}, run["metrics"]
    percents = {x: Estimate.in_percent(metrics.get(k)) for k, x in titles.items()}
    return error_scores(run) | loss_scores(run) | percents


def table_rows(group: Group) -> list[list[str]]:
    rows = []
    for label, run in group.runs.items():
        row = {"run": label, "seeds": str(len(run["config"]["seeds"]))}
        row |= {title: str(score) for title, score in scores_of(run).items()}
        row[main_column(run)] += MARK if run["warnings"] else ""
        rows.append(row | {"paper": paper_figure(run)[0]})
    return filled_columns(rows)


def _matrix(run: Mapping[str, Any]) -> list[str]:
    """The accuracies, losses or errors, in evenly spaced rows and columns if there are many."""
    cells: dict[str, Any] = {"loss": functools.partial(plus_minus, digits=3), "mae": four_digits}
    name = next((name for name in cells if name in run), "accuracy")
    scores, cell = np.array(run[name], float).transpose(1, 2, 0), cells.get(name, percent)
    corner = {"loss": "loss after stage", "mae": "MAE after stage"}.get(name, "after stage")
    stages, names = evaluated_stages(run), task_names(run)
    shown, tasks = (
        range(n) if n <= _MOST_SHOWN else np.linspace(0, n - 1, 10).round().astype(int)
        for n in scores.shape[:2]
    )
    rows = [[corner, *(names[task] for task in tasks)]]
    rows += [[str(stages[i]), *(str(cell(scores[i, task])) for task in tasks)] for i in shown]
    if (len(shown), len(tasks)) == scores.shape[:2]:
        return [_markdown_table(rows)]
    counts = f"{len(shown)} of {len(scores):,} rows and {len(tasks)} of {scores.shape[1]:,} tasks"
    return [_markdown_table(rows), f"These are {counts}. The results file has them all."]


def table_notes(group: Group, seeds: str = "seeds") -> list[str]:
    """The first gives the units."""
    notes = (note for run in group.runs.values() for note in paper_figure(run)[1])
    units = [_UNITS.format(seeds), *{LOSS_UNITS for run in group.runs.values() if "loss" in run}]
    units += {ERROR_UNITS for run in group.runs.values() if "mae" in run}
    units += baseline_notes(group.runs)
    return list(map(one_line, [*units, *cautions(group.runs), *dict.fromkeys(notes)]))


def _markdown_table(rows: list[list[str]]) -> str:
    head, *body = (f"| {' | '.join(map(_markdown, row))} |" for row in rows)
    return "\n".join([head, "|---" + "|--:" * (len(rows[0]) - 1) + "|", *body])


def _cell(value: Any) -> Any:
    return spreadsheet_cell(one_line(value) if isinstance(value, str) else value)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#$~!]", r"\\\g<0>", one_line(text))
