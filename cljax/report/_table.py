"""The table that ends a run, and the columns, titles and notes that a report shares with it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cljax._columns import aligned, text_table
from cljax._files import plain
from cljax._store.results import is_from_python
from cljax.recipes._benchmarks.labelled import has_order_by_seed
from cljax.recipes._defaults import default_config, with_implications
from cljax.recipes._presets import PRESETS, published
from cljax.report._errors import BASELINE, baseline_scores, error_scores
from cljax.report._losses import LOSS_UNITS, final_by_task, loss_scores
from cljax.report._notes import MARK, budget_notes, footnotes
from cljax.report._numbers import percent, plus_minus
from cljax.report._tuning import tuning_notes
from cljax.training._doubts import named_tasks

COLUMNS = {
    "average_accuracy": "accuracy",
    "forgetting": "forgetting",
    "backward_transfer": "backward",
    "forward_transfer": "forward",
}
_POOLED = {"pooled_accuracy": "pooled", "average_incremental_accuracy": "incremental"}
_WHERE_MEASURED = {f"{title}_accuracy": title for title in ("learning", "online", "anytime")}
_WORST = {
    "min_accuracy": "min-ACC",
    "worst_case_accuracy": "WC-ACC",
    "windowed_forgetting": "WF",
    "windowed_plasticity": "WP",
}


def summary(runs: Sequence[Mapping[str, Any]]) -> str:
    """Makes a table of one row a method, with a paper's figure beside ours where there is one."""
    config = runs[0]["config"]
    rows, notes = [], []
    for run in runs:
        row = {"method": run["config"]["method"]}
        row |= {title: percent(run["metrics"].get(name)) for name, title in columns(run).items()}
        row |= {title: str(x) for title, x in (loss_scores(run) | error_scores(run)).items()}
        row[main_column(run)] += MARK if run["warnings"] else ""
        row["paper"], remarks = paper_figure(run)
        notes += remarks
        finals = {k: v for k, v in run["metrics"].items() if k.startswith("final_")}
        row |= {
            k: plus_minus(v, 3) for k, v in finals.items() if k != "final_loss" or "loss" not in run
        }
        if "converged" in run["info"]:
            row["converged"] = percent(np.array(run["info"]["converged"], float).mean(1))
        if cost := run["cost"]:
            row["kept MB"] = f"{(cost['model_bytes'] + cost['memory_bytes']) / 1e6:.2f}"
            if cost["flops_per_step"] is not None:
                row["MFLOP/step"] = f"{cost['flops_per_step'] / 1e6:,.1f}"
        rows.append(row)
    if baseline := baseline_scores(runs[0]):
        rows.append({"method": BASELINE} | {title: str(x) for title, x in baseline.items()})
    by_method = {run["config"]["method"]: run for run in runs}
    notes = [*cautions(by_method), *notes]
    if "loss" in runs[0]:
        notes = [LOSS_UNITS, *notes]
    order = ["method", *error_scores(runs[0]), *loss_scores(runs[0]), "accuracy", "paper"]
    order += [*(_POOLED | _WHERE_MEASURED | COLUMNS).values()]
    order.append("converged")
    unit = "errors in the target's units, online and" if "mae" in runs[0] else "percent"
    unit = f"{unit} on the {config['evaluate_on']} set, {over_seeds(config)}"
    heading = f"{title(config)}{part_trained(runs[0])}: {unit}"
    table = text_table(rows, order)
    by_task = ["Each task's final loss", aligned(final_by_task(runs))] if "loss" in runs[0] else []
    parts = heading, table, *by_task, *_gap_tables(runs), "\n".join(dict.fromkeys(notes))
    return "\n\n".join(filter(None, parts))


def columns(run: Mapping[str, Any]) -> dict[str, str]:
    """Gives titles by metric. A stream that is cut as PyCIL's are, or blurry, gets two more."""
    config = run["config"]
    if "mae" in run:  # whose "accuracy" is R²
        return {}
    if "loss" in run:  # forgetting is given in that
        return {"average_accuracy": "accuracy"} | _WHERE_MEASURED
    uneven = config.get("first_task") or isinstance(config.get("tasks"), list | tuple)
    pooled = uneven or config.get("class_order") == "pycil" or "blur" in config
    return COLUMNS | (_POOLED if pooled else {}) | _WHERE_MEASURED


def main_column(run: Mapping[str, Any]) -> str:
    """Names the column that gets the mark of a doubt."""
    return "MAE" if "mae" in run else "accuracy"


def cautions(runs: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Gives the notes under a table of these runs, which are given by label."""
    marked = footnotes({label: run["warnings"] for label, run in runs.items()})
    return marked + budget_notes(runs) + tuning_notes(runs)


def part_trained(run: Mapping[str, Any]) -> str:
    """Says in a heading if some tasks were left out. Averages are over the others alone."""
    trained = sorted({task for stage in run.get("schedule", ()) for task in stage})
    if not trained or len(trained) == len(run["classes"]):
        return ""
    return f", trained on {named_tasks(trained, most=20)} alone"


def _gap_tables(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Times to recover are means over the gaps that did, beside how many those were."""
    rows = []
    for run in runs:
        if not run.get("gaps") or not run["gaps"]["places"]:
            continue
        metrics, recovered = run["metrics"], np.array(run["gaps"]["recovered"])
        paper = (found := published(run["config"])) and found[1].gap
        widths = np.array(run["gaps"]["width"], float)[recovered]
        unknown = np.isnan(np.array(run["gaps"]["height"], float))
        row = {"method": run["config"]["method"], "height": percent(metrics["gap_height"])}
        row["paper"] = "{:.2f} ± {:.2f}".format(*paper) if paper else ""
        row["to minimum"] = plus_minus(np.array(metrics["gap_time_to_minimum"], float).mean(), 1)
        row["recovered"] = f"{recovered.sum()} of {recovered.size - unknown.sum()}"
        row["not measured"] = str(unknown.sum() or "")
        row["width of those"] = f"{widths.mean():.1f}" if len(widths) else ""
        rows.append(row | {title: percent(metrics.get(name)) for name, title in _WORST.items()})
    if not rows:
        return []
    window = runs[0]["config"]["gap_window"]
    heading = f"Stability gaps{f' within {window} steps' if window else ''}: percent, and steps"
    return [heading, text_table(rows)]


def over_seeds(config: Mapping[str, Any]) -> str:
    seeds = len(config["seeds"])
    orders = ", each with its own class order" if has_order_by_seed(config) else ""
    return f"mean ± standard deviation over {seeds} seeds{orders}" if seeds > 1 else "one seed"


def title(config: Mapping[str, Any]) -> str:
    own = f" ({os.path.basename(config['data'])})" if config.get("data") else ""
    return f"{config['benchmark']}{own}, {config['scenario'].capitalize()}-IL"


def paper_figure(run: Mapping[str, Any]) -> tuple[str, list[str]]:
    """Gives the published figure, and notes on its source and on how this run departs from it."""
    config = run["config"]
    names = config["method"], config["benchmark"], config["scenario"]
    if is_from_python(run) or not (found := published(config)):
        return "", []
    preset, cell = found
    notes = [f"paper: {PRESETS[preset].source}."]
    theirs = plain(with_implications(default_config(*names, preset), {}))
    changed = [name for name in theirs if name != "seeds" and config.get(name) != theirs[name]]
    if config["preset"] != preset:
        notes.append(f"The paper's settings differ from these. --preset {preset} runs them.")
    elif changed:
        notes.append(f"{names[0]} departs from the paper in {', '.join(changed)}.")
    return f"{cell.mean}{'' if cell.std is None else f' ± {cell.std}'}", notes
