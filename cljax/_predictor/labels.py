"""Turns a user's labels into a model's outputs or targets. A name keeps its output for good."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from cljax._errors import InputError
from cljax._predictor.predictor import Predictor
from cljax.data._dataset import check_inputs
from cljax.data._labels import as_array, one_each
from cljax.data._names import name_of
from cljax.data._read import warn_of_like_names


def with_classes(model: Predictor, labels: Iterable[Any]) -> Predictor:
    """Gives the next outputs to those of the labels that have none."""
    new = {name: x for x in labels if (name := name_of(x)) not in model.outputs}
    if not new:
        return model
    outputs = model.outputs | {name: i for i, name in enumerate(new, len(model.labels))}
    warn_of_like_names(list(outputs), among=new)
    return model.replace(labels=(*model.labels, *new.values()), outputs=outputs)


def as_outputs(model: Predictor, given: Any, train: np.ndarray) -> tuple[Predictor, np.ndarray]:
    """Adds the classes of the rows to `train` on. Any other class that is new has the output −1."""
    checked, y = one_each(given, len(train), "y"), np.asarray(given)
    y = np.array(y.tolist()) if y.dtype == object else y
    labels = y.ravel() if y.size == len(train) and y.dtype.kind in "bf" else checked
    model = with_classes(model, sorted(set(labels[train].tolist())))
    outputs = {x: model.outputs.get(name_of(x), -1) for x in set(labels.tolist())}
    return model, np.array([outputs[label] for label in labels.tolist()])


def as_targets(model: Predictor, given: Any, count: int) -> np.ndarray:
    """Checks a regression's, which keep their shape: one number or one row for each example."""
    y = as_array(given, "y")
    check_inputs(y := np.array(y.tolist()) if y.dtype == object else y, "y", least_axes=1)
    if len(y) != count or y.ndim > 2:
        raise InputError(
            f"y must have a number or a row for each of {count} inputs, not {y.shape}."
        )
    if model.targets is not None and y[0].size != model.targets[0].size:
        raise InputError(f"The model predicts {model.targets[0].size} targets, not {y[0].size}.")
    return y.astype(float)
