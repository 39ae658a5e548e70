"""Makes an estimator of a saved model, or of a finished run."""

import os
from typing import Any

from cljax._predictor import from_run as runs
from cljax._predictor.folder import ModelFolder
from cljax._predictor.predictor import Predictor
from cljax.estimators._classifier import Classifier
from cljax.estimators._regressor import Regressor


def load(
    folder: str | os.PathLike[str], *, previous: bool = False, model: Any = None
) -> Classifier | Regressor:
    """Reads what `save` or `cljax learn` wrote. Nothing is unpickled, and no code is imported.

    Args:
      folder: The model's.
      previous: Whether to read the version before the latest save.
      model: The setting of that name, if it was a model of your own.
    """
    return _estimator(ModelFolder(folder).load("previous" if previous else "model", model))


def from_run(
    folder: str | os.PathLike[str],
    *,
    seed: int | None = None,
    holdout: int = 0,
    data_dir: str | os.PathLike[str] | None = None,
    model: Any = None,
) -> Classifier | Regressor:
    """Makes a model of what `cljax run` has trained, which predicts and learns on from there.

    The run's data must still be where it was, and as it was.

    Args:
      folder: One method's, with its `results.json` and its checkpoint.
      seed: Which of the run's. By default the first.
      holdout: As in `Classifier`. The first come from the run's test examples.
      data_dir: As in `data.load`.
      model: As in `load`.
    """
    return _estimator(runs.from_run(folder, seed, data_dir, model, holdout))


def _estimator(model: Predictor) -> Classifier | Regressor:
    settings = model.settings
    given = {name: value for name, value in settings.given.items() if name != "problem"}
    if settings.has_own_model:
        given["model"] = settings.config["model"] if settings.network is None else settings.network
    kind = Regressor if settings.is_regression else Classifier
    named = {"holdout": settings.holdout, "random_state": settings.seed}
    method, scenario = settings.config["method"], settings.config["scenario"]
    return kind(method, scenario=scenario, **named, **given)._take(model)  # type: ignore[arg-type]
