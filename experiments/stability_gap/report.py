"""The tables and figures of `study.py`."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from experiments.common.records import Output, mean_and_deviation
from experiments.stability_gap.study import GRIDS, RATES, objective, winner

ROWS = {
    "poster": "constant 0.2",
    "constant": "constant, our search's best",
    "cyclic": "CyclicLR, no momentum",
    "momentum": "CyclicLR, cycled momentum",
    "plateau": "IncreaseLRonPlateau",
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


def table(out: Output) -> None:
    figure = Figure(figsize=(10, 2 * len(ROWS)), layout="constrained")
    print(
        "| | runs | final | height | height, 100 steps | recovered | min-ACC | WC-ACC | WF | WP |"
    )
    for axes, (row, title) in zip(
        figure.subplots(len(ROWS), sharex=True), ROWS.items(), strict=True
    ):
        records = out.records(f"table-{row}")
        own = records[str(records["config"]["learning_rate"])]
        runs = [run for run in own["runs"] if run["accuracy"] is not None]
        cells = [
            f"{len(runs)} of {len(own['runs'])}",
            mean_and_deviation([100 * run["accuracy"] for run in runs]),
        ]
        cells += [
            mean_and_deviation(100 * values(runs, "height", w).mean(1)) for w in ("all", "100")
        ]
        cells += [f"{values(runs, 'recovered').mean():.0%}"]
        cells += [
            f"{100 * values(runs, k).mean():.1f}" for k in ("min_accuracy", "worst_case_accuracy")
        ]
        cells += [
            f"{100 * values(runs, f'windowed_{k}', '100').mean():.1f}"
            for k in ("forgetting", "plasticity")
        ]
        print(f"| {title} | {' | '.join(cells)} |")
        mean = 100 * np.array(own["mean"], float)
        axes.plot(records["steps"], mean, linewidth=1, label=["0°", "80°", "160°"])
        axes.set(ylim=(75, 100), xlim=(0, 1500), ylabel="accuracy (%)", title=title)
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
