"""The notes under a table: why a figure is marked, and which runs had more than others."""

from collections.abc import Mapping, Sequence

from cljax import methods
from cljax.recipes._sections import GENERAL
from cljax.recipes._setting import spell
from cljax.recipes._validation import why_not
from cljax.report._results import Run

MARK = "*"
_BUDGET = ["model", "width", "depth", "filters", "stem", "features", "backbone", "augment"]
_BUDGET += ["weights", "image_size", "lora_rank"]
_BUDGET += ["epochs", "steps", "batch_size", "grow_batch", "per_class", "validation", "schedule"]
_BUDGET += ["dropout", "updates", "boundaries", "shuffle", "anchored"]


def footnotes(doubts: Mapping[str, Sequence[str]]) -> list[str]:
    """Makes one for each doubt. `doubts` are the rows', by label."""
    rows: dict[str, list[str]] = {}
    for label, own in doubts.items():
        for doubt in own:
            rows.setdefault(doubt, []).append(label)
    return [
        f"{MARK} {'' if len(labels) == len(doubts) else ', '.join(labels) + ': '}{doubt}"
        for doubt, labels in rows.items()
    ]


def budget_notes(runs: Mapping[str, Run]) -> list[str]:
    """Names what some of these runs, given by label, had more of than others."""
    budgets = {label: _budget(run) for label, run in runs.items()}
    parts = []
    for name in dict.fromkeys(name for budget in budgets.values() for name in budget):
        labels: dict[str, list[str]] = {}
        for label in [label for label, budget in budgets.items() if name in budget]:
            labels.setdefault(budgets[label][name], []).append(label)
        if len(labels) > 1:
            values = (f"{value} ({', '.join(own)})" for value, own in labels.items())
            parts.append(f"{name} is {' or '.join(values)}")
    notes = [f"Budgets differ: {'; '.join(parts)}."] if parts else []
    if 0 < len(unknown := [label for label, own in budgets.items() if not own]) < len(runs):
        notes.append(f"Budgets may differ, since none is recorded for {', '.join(unknown)}.")
    return notes


def _budget(run: Run) -> dict[str, str]:
    """Leaves out the settings that have no effect, or that make the method what it is."""
    config = run["config"]
    entry = methods.registry().get(config["method"])
    whole = "model" in config and "depth" in config  # one that `report.save` wrote need not be
    budget = {}
    for name in _BUDGET:
        idle = whole and name in ("width", "depth") and why_not(name, config, GENERAL[name].applies)
        if name in config and not idle and not (entry and name in entry.fixed):
            budget[name] = spell(config[name])
    if "weights" in budget and "weights" in run:
        budget["weights"] += f" of checksum {run['weights']['checksum'][:8]}"
    sizes = [value for name, value in config.items() if name.endswith("buffer_size")]
    return budget | ({"buffer_size": spell(sizes[0])} if sizes else {})
