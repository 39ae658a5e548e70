"""Turns a user's labels into a model's outputs or targets. A name keeps its output for good."""

import re
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from cljax._errors import InputError
from cljax._predictor.predictor import Predictor
from cljax.data._dataset import check_inputs
from cljax.data._labels import as_array, one_each
from cljax.data._names import name_of, warn_of_reading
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
    meant = as_known(model, set(labels.tolist()))
    model = with_classes(model, [meant[x] for x in sorted(set(labels[train].tolist()))])
    outputs = {x: model.outputs.get(name_of(own), -1) for x, own in meant.items()}
    return model, np.array([outputs[label] for label in labels.tolist()])


def as_known(model: Predictor, labels: Collection[Any]) -> dict[Any, Any]:
    """Maps each label to itself, or to the one class that is the same number, spelt or not.

    "+1" and "01" stay text beside other words, and lose their spelling where they become numbers.
    """
    meant, names = {x: x for x in labels}, set(map(name_of, labels))
    if names <= model.outputs.keys():
        return meant
    absent = [x for x in model.labels if name_of(x) not in names]
    numbers = [(x, value) for x in absent if (value := _number(x)) is not None]
    for label in labels:
        if name_of(label) in model.outputs or (value := _number(label)) is None:
            continue
        is_text = isinstance(label, str)
        same = [x for x, own in numbers if own == value and isinstance(x, str) != is_text]
        if len(same) > 1:
            raise InputError(f"The label {label!r} may be {same[0]!r} or {same[1]!r}. Spell it so.")
        if same:
            warn_of_reading(label, same[0])
            meant[label] = same[0]
    return meant


def _number(label: Any) -> Decimal | None:
    return Decimal(name) if re.fullmatch(r"[-+]?\d+(\.\d+)?", name := name_of(label)) else None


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
