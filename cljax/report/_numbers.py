"""Figures over seeds. They stay numbers until a table prints them."""

from typing import Any, NamedTuple

import numpy as np


class Estimate(NamedTuple):
    """A mean and its sample standard deviation. Either is NaN if it is unknown."""

    mean: float  # rounded as it is printed, so that equal figures tie
    deviation: float
    digits: int

    @classmethod
    def of(cls, by_seed: Any, digits: int) -> "Estimate":
        mean, deviation = mean_and_deviation(by_seed)
        return cls(round(mean, digits) + 0.0, deviation, digits)  # adding 0 turns −0.0 into 0.0

    @classmethod
    def in_percent(cls, fractions: Any) -> "Estimate":
        return cls.of(100 * np.array(fractions, float), 1)

    def __str__(self) -> str:
        known = [] if np.isnan(self.mean) else [x for x in self[:2] if not np.isnan(x)]
        return " ± ".join(f"{x:.{self.digits}f}" for x in known)


def percent(fractions: Any) -> str:
    return str(Estimate.in_percent(fractions))


def plus_minus(values: Any, digits: int) -> str:
    return str(Estimate.of(values, digits))


def mean_and_deviation(by_seed: Any) -> tuple[Any, Any]:
    """Takes both over the first axis. One seed's sample standard deviation is NaN."""
    values = np.atleast_1d(np.array(by_seed, float))
    return values.mean(0), values.std(0, ddof=1) if len(values) > 1 else np.nan * values[0]
