"""What tables show of a regression, and of the baseline of a table in order of time."""

from collections.abc import Mapping

import numpy as np

from cljax.report._numbers import Estimate
from cljax.report._results import Run

ERROR_UNITS = "MAE and RMSE are in the target's units. They and R² are not percent."
BASELINE = "last label"
_TITLES = {"online_mae": "online MAE", "online_rmse": "online RMSE", "mae": "MAE", "rmse": "RMSE"}


def error_scores(run: Run) -> dict[str, Estimate]:
    """Gives them by their columns' titles, with four digits. Other runs have none."""
    metrics = run["metrics"]
    scores = {title: four_digits(metrics[k]) for k, title in _TITLES.items() if k in metrics}
    return scores | ({"R²": Estimate.of(metrics["average_accuracy"], 3)} if "mae" in run else {})


def baseline_scores(run: Run) -> dict[str, Estimate]:
    """Gives those of repeating the last label, by their columns' titles."""
    baseline = run.get("baseline", {})
    if "online_accuracy" in baseline:
        return {"online": Estimate.in_percent(baseline["online_accuracy"])}
    return error_scores({"metrics": baseline})


def baseline_notes(runs: Mapping[str, Run]) -> list[str]:
    scores = next(filter(None, map(baseline_scores, runs.values())), {})
    listed = ", ".join(f"{title} {score}" for title, score in scores.items())
    return [f"Repeating the last label gives: {listed}."] if scores else []


def four_digits(by_seed: object) -> Estimate:
    size = abs(np.array(by_seed, float).mean())
    digits = 3 - int(np.floor(np.log10(size))) if 0 < size < np.inf else 0
    return Estimate.of(by_seed, max(digits, 0))
