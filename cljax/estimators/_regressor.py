"""A regressor that keeps learning."""

from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score

from cljax.estimators._estimator import Estimator


class Regressor(MultiOutputMixin, RegressorMixin, Estimator):
    """Learns one real target or several, with any method that needs no classes.

    It takes the data and the arguments of `Classifier`. Targets are scaled by the first examples,
    and predicted in their own units. The scenario is "domain" by default, and `holdout` keeps ten
    times so many examples of each task.

    Attributes:
      held_out_: With `holdout`, the MAE and RMSE on earlier tasks and on the latest.
    """

    _problem = "regression"

    def __init__(
        self,
        method: str = "er",
        *,
        scenario: str | None = None,
        holdout: int = 0,
        random_state: int | None = None,
        verbose: bool = False,
        **settings: Any,
    ) -> None:
        self.method, self.scenario, self.holdout = method, scenario, holdout
        self.random_state, self.verbose, self._settings = random_state, verbose, settings

    def fit(self, X: Any, y: Any = None) -> Self:
        """Forgets all that it has learnt, and learns these examples as its first task."""
        return self._learn(X, y, afresh=True)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learns a new task, or a batch, as `Classifier.partial_fit` does."""
        return self._learn(X, y, afresh=False)

    def predict(self, X: Any, task: Any = None) -> np.ndarray:
        """Gives each input's targets, in the shape that the first `y` had."""
        return self._scores(X, task)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, task: Any = None) -> float:
        """Gives R². With no `y` it is on the data's test split, or else on all of it."""
        return float(r2_score(*self._to_score(X, y, task), sample_weight=sample_weight))

    def _checked_labels(self, y: Any) -> np.ndarray:
        return np.asarray(y)
