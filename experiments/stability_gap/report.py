"""The tables and figures of `study.py`."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from experiments.common.records import Output, Records, mean_and_deviation, print_table
from experiments.stability_gap.study import GRIDS, RATES, objective, winner

ROWS = {
    "poster": "constant 0.2",
    "constant": "constant, our search's best",
    "cyclic": "CyclicLR, no momentum",
    "momentum": "CyclicLR, cycled momentum",
    "plateau": "IncreaseLRonPlateau",
}
POSTER = {  # the final accuracy, and the height
    "poster": ("94.61 ± 0.72", "7.75 ± 1.40, whole"),
    "cyclic": ("96.08 ± 0.57", "4.39 ± 0.47, 100 steps"),
    "plateau": ("87.54 ± 2.49", "5.33 ± 0.70, whole"),
}
SHAPE = {
    "height": ("height (points)", 100),
    "time_to_minimum": ("steps to the minimum", 1),
    "time_to_recover": ("steps to recover, where it did", 1),
    "area": ("area (points × steps)", 100),
    "slope_down": ("slope down (points a step)", 100),
    "slope_up": ("slope up, where it recovered", 100),
    "recovered": ("gaps that recovered (%)", 100),
}


def values(runs: list[Any], name: str, window: str = "all") -> np.ndarray:
    return np.array([run[window][name] for run in runs], float)


def tested(out: Output) -> dict[str, tuple[Records, dict[str, Any]]]:
    """The records of each row that has been run, and the runs and mean curve in them."""
    every = {row: out.records(f"table-{row}") for row in ROWS}
    rates = {row: str(own.get("config", {}).get("learning_rate")) for row, own in every.items()}
    return {row: (own, own[rates[row]]) for row, own in every.items() if rates[row] in own}


def beside_the_poster(out: Output) -> None:
    table = []
    for row, (_, own) in tested(out).items():
        runs = [run for run in own["runs"] if run["accuracy"] is not None]
        final, height = POSTER.get(row, ("", ""))
        cells = [ROWS[row], f"{len(runs)} of {len(own['runs'])}"]
        if not runs:
            table.append([*cells, "diverged", final, "", "", height])
            continue
        heights = (100 * values(runs, "height", window).mean(1) for window in ("100", "all"))
        cells += [mean_and_deviation([100 * run["accuracy"] for run in runs]), final]
        table.append([*cells, *map(mean_and_deviation, heights), height])
    titles = "final accuracy", "poster", "height, 100 steps", "height, whole task", "poster"
    print_table(["", "finite runs", *titles], table)


def table(out: Output) -> None:
    """Draws each row's mean curves, and prints the measures that the poster does not have."""
    rows, lines = tested(out), []
    figure = Figure(figsize=(10, 2 * len(rows)), layout="constrained")
    panels = figure.subplots(len(rows), sharex=True, squeeze=False)[:, 0]
    for axes, (row, (records, own)) in zip(panels, rows.items(), strict=True):
        if not (runs := [run for run in own["runs"] if run["accuracy"] is not None]):
            continue
        found = [values(runs, k) for k in ("recovered", "min_accuracy", "worst_case_accuracy")]
        found += [values(runs, f"windowed_{k}", "100") for k in ("forgetting", "plasticity")]
        lines.append([ROWS[row], *(f"{100 * x.mean():.1f}" for x in found)])
        mean = 100 * np.array(own["mean"], float)
        axes.plot(records["steps"], mean, linewidth=1, label=["0°", "80°", "160°"])
        axes.set(ylim=(75, 100), xlim=(0, 1500), ylabel="accuracy (%)", title=ROWS[row])
    print_table(["", "recovered", "min-ACC", "WC-ACC", "WF", "WP"], lines)
    axes.set(xlabel="step")
    axes.legend(frameon=False, loc="lower right", ncols=3)
    out.draw(figure, "gap-curves", dpi=90)


def rates(out: Output) -> None:
    records = out.records("rates")
    finite = {r: [x for x in records[str(r)]["runs"] if x["accuracy"] is not None] for r in RATES}
    print("| rate | finite runs | final | height | to the minimum | recovered | to recover |")
    for rate, runs in finite.items():
        cells = [f"{len(runs)} of {len(records[str(rate)]['runs'])}"]
        if runs:
            dips = values(runs, "time_to_minimum") > 0
            back = dips & (values(runs, "recovered") > 0)
            cells += [f"{100 * np.mean([run['accuracy'] for run in runs]):.1f}"]
            cells += [f"{100 * values(runs, 'height').mean():.1f}"]
            cells += [f"{values(runs, 'time_to_minimum')[dips].mean():.0f}" if dips.any() else ""]
            cells += [f"{back.sum()} of {dips.sum()}"]
            cells += [f"{values(runs, 'time_to_recover')[back].mean():.0f}" if back.any() else ""]
        print(f"| {rate} | {' | '.join(cells)} |")

    figure = Figure(figsize=(12, 8), layout="constrained")
    panels = figure.subplot_mosaic("abcd;efgh;iiii")
    shown = {rate: runs for rate, runs in finite.items() if runs}
    for axes, (name, (label, unit)) in zip(panels.values(), SHAPE.items(), strict=False):
        each = [unit * values(runs, name).ravel() for runs in shown.values()]
        each = [x[np.isfinite(x)] for x in each]
        for rate, x in zip(shown, each, strict=True):
            axes.plot([rate] * len(x), x, ".", color="0.75", markersize=3)
        axes.semilogx(list(shown), [x.mean() if len(x) else np.nan for x in each], "o-")
        axes.set(title=label, xlabel="rate")
    finals = [100 * np.mean([run["accuracy"] for run in runs]) for runs in shown.values()]
    panels["h"].semilogx(list(shown), finals, "o-")
    panels["h"].set(title="final accuracy (%)", xlabel="rate")
    for rate in (0.01, 0.03, 0.1, 0.3, 0.75):
        mean = 100 * np.array(records[str(rate)]["mean"], float)[:, 0]
        panels["i"].plot(records["steps"], mean, linewidth=1, label=f"{rate}")
    panels["i"].set(xlabel="step", title="the first task's accuracy (%)", ylim=(50, 100))
    panels["i"].legend(title="rate", frameon=False, ncols=5, loc="lower right")
    out.draw(figure, "gap-rates", dpi=85)


def main(out: Output) -> None:
    """Prints the tables and draws the figures of the search, the table and the rates."""
    for family in GRIDS:
        chosen = winner(out, family)
        scores = [objective(family, point) for point in out.records("search")[family].values()]
        best = max(score for score in scores if score is not None)
        print(f"{family}: {chosen} scores {best:.4f}; {scores.count(None)} diverged")
    table(out)
    rates(out)
    beside_the_poster(out)
