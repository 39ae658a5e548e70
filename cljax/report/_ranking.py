"""The table that ends a sweep."""

from collections.abc import Mapping, Sequence
from typing import Any

from cljax._columns import text_table
from cljax.recipes._setting import spell
from cljax.report._notes import MARK
from cljax.report._numbers import plus_minus
from cljax.report._streams import SETTINGS
from cljax.report._table import over_seeds, title
from cljax.training._study import Range, edge_notes

# A sweep may tune these, since the same examples are scored whatever they are.
_TUNABLE = "per_class", "normalize", "image_size", "features", "weights"
_SCORED = ["data", *(name for name in SETTINGS if name not in _TUNABLE)]


def ranking(
    config: Mapping[str, Any],
    objective: Sequence[tuple[float, str]],
    trials: Sequence[Mapping[str, Any]],
    ranges: Mapping[str, Range],
) -> str:
    """One row a trial of a sweep, in the order given. `ranges` are those of a search."""
    is_accuracy = list(objective) == [(1, "average_accuracy")]  # then its own column shows that
    names = [] if is_accuracy else ["average_accuracy", *(name for _, name in objective)]
    rows = []
    for trial in trials:
        row = {name: spell(value) for name, value in trial["settings"].items()}
        row["objective"] = plus_minus(trial["scores"], 4) or "no value"
        if trial["diverged"]:
            failed = sum(stage >= 0 for stage in trial["failure"]["stage"])
            row["objective"] = f"diverged ({failed} of {len(trial['scores'])})"
        if stages := trial.get("pruned_after"):
            row["objective"] = f"pruned after {stages} stages"
        row["objective"] += MARK * bool(trial.get("warnings"))
        rows.append(row | {name: plus_minus(trial["metrics"].get(name), 4) for name in names})
    terms = (f"{'-' if w < 0 else '+'} {f'{abs(w):g} * ' * (abs(w) != 1)}{n}" for w, n in objective)
    heading = f"{config['method']} on {title(config)}: {' '.join(terms).removeprefix('+ ')}"
    notes = [f"{MARK} {doubt}" for trial in trials for doubt in trial.get("warnings", ())]
    varied = [k for k in _SCORED if len({repr(trial["settings"].get(k)) for trial in trials}) > 1]
    notes += [f"{k} changes what is scored, so its values' rows do not compare." for k in varied]
    if trials[0]["score"] is not None:
        notes += edge_notes(ranges, trials[0]["settings"]) if ranges else _grids_edges(trials)
    heading = f"{heading}, on the validation set, {over_seeds(config)}"
    return "\n\n".join(filter(None, [heading, text_table(rows), "\n".join(dict.fromkeys(notes))]))


def _grids_edges(trials: Sequence[Mapping[str, Any]]) -> list[str]:
    """Of two values each is at an edge, so it takes three."""
    best, ranges = trials[0]["settings"], dict[str, Range]()
    for name, value in best.items():
        values = [trial["settings"][name] for trial in trials]
        if all(type(x) in (int, float) for x in values) and len(set(values)) > 2:
            ends = min(values), max(values)
            ranges |= {name: Range(*ends)} if value in ends else {}
    return edge_notes(ranges, best)
