"""A classifier that keeps learning."""

from typing import Any, Self

import numpy as np
import scipy.special
from sklearn.base import ClassifierMixin
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from cljax._predictor.labels import as_known
from cljax.data._names import name_of
from cljax.estimators._estimator import Estimator


class Classifier(ClassifierMixin, Estimator):
    """Learns classes as they come, with any method and model. Each is known by its label.

    `X` may be an array, a data frame or a list of image files. With no `y`, it may be a
    `data.Dataset`, or the path of anything that `data.read` takes. The first examples decide the
    columns, the inputs' shape and their scale. `save(folder)` writes the whole model, for `load`.

    Args:
      method: A name in `methods.registry()`, or several joined by "+".
      scenario: By default "class". With "task", each call is a task that a prediction must name.
      holdout: The most examples of each class that each task keeps to score on, and never learns.
      random_state: The seed. None is 0.
      verbose: Whether to show progress bars.
      **settings: As `cljax list` shows them. `model` may also be a function from a number of
        outputs to a module, or a module, which cannot grow. `tasks` makes room for so many at once.

    Attributes:
      held_out_: With `holdout`, the accuracy on old and on new classes, before and after the
        latest task.
      n_tasks_: How many tasks it has learnt. Batches are none.
      settings_: Every setting, with the defaults and the rate that was chosen.
    """

    _problem = "classification"

    def __init__(
        self,
        method: str = "slda",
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

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Learns a new task, which may have new classes and old ones. A failure changes nothing.

        If the method needs no boundaries, up to `batch_size` examples with a `y` are instead one
        step. With `boundaries=False` any number are one pass, in their order. Giving
        `boundaries=True`, a `holdout`, or several `epochs` or `steps` makes every call a task.

        `classes` need not be given. It makes room for labels before they come.
        """
        return self._learn(X, y, afresh=False, classes=classes)

    def predict(self, X: Any, task: Any = None) -> np.ndarray:
        """Gives each input's label. Only Task-IL takes the `task`: one, or one for each input."""
        return self._fitted().predictions(self._scores(X, task))

    def decision_function(self, X: Any, task: Any = None) -> np.ndarray:
        """Gives a logit for each of `classes_`, or of two the second's less the first's."""
        logits = self._logits(X, task)
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def predict_proba(self, X: Any, task: Any = None) -> np.ndarray:
        """Gives the softmax over `classes_`. It ranks them, but is not calibrated."""
        return scipy.special.softmax(self._logits(X, task), 1)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, task: Any = None) -> float:
        """Gives the accuracy. With no `y` it is on the data's test split, or else on all of it."""
        labels, predictions = self._to_score(X, y, task)
        meant = as_known(self._predictor, set(labels := column_or_1d(labels).tolist()))
        pairs = zip(labels, predictions.tolist(), strict=True)
        right = [name_of(meant[label]) == name_of(predicted) for label, predicted in pairs]
        return float(np.average(right, weights=sample_weight))

    @property
    def classes_(self) -> np.ndarray:
        """The labels so far, sorted. A new one may come between the old."""
        return np.sort(np.array(self._fitted().labels))

    def _logits(self, x: Any, task: Any) -> np.ndarray:
        return self._scores(x, task).astype(float)[:, np.argsort(np.array(self._predictor.labels))]

    def _checked_labels(self, y: Any) -> np.ndarray:
        if type(y) is not np.ndarray or y.ndim != 1:
            y = column_or_1d(y, warn=True)
        if y.dtype.kind not in "biuU":
            check_classification_targets(y)
        return y
