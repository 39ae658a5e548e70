"""What the classifier and the regressor share: scikit-learn's conventions round a `Predictor`."""

import dataclasses
import os
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array

from cljax._errors import InputError
from cljax._predictor import reading
from cljax._predictor.folder import ModelFolder
from cljax._predictor.learning import learn
from cljax._predictor.predictor import Predictor
from cljax._predictor.settings import Settings
from cljax.data import Dataset

_NAMED = ("method", "scenario", "holdout", "random_state", "verbose")


class Estimator(BaseEstimator):
    """Fitted attributes are views of `_predictor`, which learning replaces whole."""

    _problem: ClassVar[str]
    _predictor: Predictor
    _used: tuple[Any, ...]  # the parameters as of the latest update
    _settings: dict[str, Any]
    method: str
    scenario: str | None
    holdout: int
    random_state: int | None
    verbose: bool

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Gives the arguments, with each setting that was given under its own name."""
        return {name: getattr(self, name) for name in _NAMED} | self._settings

    def set_params(self, **params: Any) -> Self:
        """Changes arguments or settings. The next call that learns checks them."""
        for name in params.keys() & set(_NAMED):
            setattr(self, name, params.pop(name))
        self._settings = self._settings | params if params else self._settings
        return self

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the whole model, for `load` or `cljax predict`. It keeps the version before."""
        model, files = self._fitted(), ModelFolder(folder)
        with files.updating():
            files.save(model)

    @property
    def n_features_in_(self) -> int:
        """The columns of a table or of an array, or the numbers in one image."""
        form = self._fitted().form
        return len(self.feature_names_in_) if form.columns else int(np.prod(form.shape))

    @property
    def feature_names_in_(self) -> np.ndarray:
        """A table's columns, but for its labels."""
        if (columns := self._fitted().columns) is None:
            raise AttributeError("feature_names_in_ is for a model that has learnt from a table.")
        return np.array([name for name in columns.names if name != columns.label], object)

    @property
    def n_tasks_(self) -> int:
        """How many tasks it has learnt. Batches are none."""
        return self._fitted().tasks

    @property
    def settings_(self) -> dict[str, Any]:
        """Every setting, with the defaults and the rate that was chosen."""
        return dict(self._fitted().settings.config)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor")

    def _fitted(self) -> Predictor:
        if not hasattr(self, "_predictor"):
            raise NotFittedError(f"This {type(self).__name__} has learnt nothing. Call fit first.")
        return self._predictor

    def _take(self, model: Predictor) -> Self:
        self._predictor = model
        self._used = self.method, self.scenario, self.random_state, self.holdout, self._settings
        return self

    def _learn(self, x: Any, y: Any, afresh: bool, classes: Any = None) -> Self:
        model = self._new() if afresh or not hasattr(self, "_predictor") else self._as_now_set()
        x, y = self._checked(x, model), y if y is None else self._checked_labels(y)
        given = model.read(x, y)
        options: Any = {"as_task": afresh or not isinstance(y, np.ndarray), "classes": classes}
        model, update = learn(model, given, progress=self.verbose, **options)
        self.held_out_ = update.scores if update else {}
        return self._take(model)

    def _scores(self, x: Any, task: Any) -> np.ndarray:
        model = self._fitted()
        inputs = reading.unlabelled(self._checked(x, model), model.columns)
        return model.scores(inputs, task, self.verbose)

    def _to_score(self, x: Any, y: Any, task: Any) -> tuple[Any, np.ndarray]:
        """Gives the labels and the predictions. Data with a test split is scored on that alone."""
        model = self._fitted()
        if y is not None:
            return y, model.predictions(self._scores(x, task))
        given = model.read(x)
        tested = given.splits is not None and "test" in given.splits
        rows = given.splits == "test" if tested else slice(None)
        return given.labels[rows], model.predictions(model.scores(given.inputs, task))[rows]

    def _new(self) -> Predictor:
        if "problem" in self._settings:
            raise InputError("The problem is no setting here. Use a Classifier or a Regressor.")
        given = self._settings | {"problem": self._problem}
        seed = self.random_state or 0
        return Predictor(Settings.of(self.method, self.scenario, given, seed, self.holdout))

    def _as_now_set(self) -> Predictor:
        """Gives the model with any parameter that has changed since it last learnt."""
        model, (*named, settings) = self._predictor, self._used
        now = [self.method, self.scenario, self.random_state, self.holdout]
        if settings is self._settings and named == now:
            return model
        if named[:3] != now[:3]:
            raise InputError(
                "method, scenario and random_state cannot change, unless fit is called."
            )
        changed = model.settings.changed(self._settings)
        return model.with_settings(dataclasses.replace(changed, holdout=self.holdout))

    def _checked(self, x: Any, model: Predictor) -> Any:
        """Refuses arrays in scikit-learn's words. Its own check takes longer than a small step."""
        if not (type(x) is np.ndarray and x.dtype.kind in "biuf" and x.ndim > 1 and x.size):
            named = reading.is_frame(x) or reading.is_path(x) or reading.are_paths(x)
            if named or isinstance(x, Dataset):
                return x
            x = check_array(x, allow_nd=True, estimator=self, input_name="X")
        form = model.form
        if form and x.ndim == len(form.shape) + 1 == 2 and x.shape[1:] != form.shape:
            raise InputError(
                f"X has {x.shape[1]} features, but {type(self).__name__} is expecting "
                f"{form.shape[0]} features as input."
            )
        return x

    def _checked_labels(self, y: Any) -> np.ndarray:
        raise NotImplementedError
