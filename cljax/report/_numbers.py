"""Figures over seeds, as a table's cells."""

from typing import Any

import numpy as np


def percent(fractions: Any) -> str:
    return plus_minus(100 * np.array(fractions, float), 1)


def plus_minus(values: Any, digits: int) -> str:
    """Mean ± sample standard deviation, or nothing if a value is missing."""
    mean, deviation = mean_and_deviation(values)
    if np.isnan(mean):
        return ""
    text = f"{round(mean, digits) + 0.0:.{digits}f}"  # adding 0 turns −0.0 into 0.0
    return text if np.isnan(deviation) else f"{text} ± {deviation:.{digits}f}"


def mean_and_deviation(by_seed: Any) -> tuple[Any, Any]:
    """Over the first axis. One seed has no sample standard deviation, so that is NaN."""
    values = np.atleast_1d(np.array(by_seed, float))
    return values.mean(0), values.std(0, ddof=1) if len(values) > 1 else np.nan * values[0]
