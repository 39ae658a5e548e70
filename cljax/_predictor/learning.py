"""Teaches a model one update: a whole task, or a few examples of a stream."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from cljax import training
from cljax._errors import InputError
from cljax._predictor import capacity
from cljax._predictor.history import HeldOut, input_hashes, update_hash
from cljax._predictor.inputs import first_inputs, later_inputs
from cljax._predictor.labels import as_known, as_outputs, as_targets, with_classes
from cljax._predictor.predictor import Predictor
from cljax._predictor.programs import padded_size
from cljax._predictor.rate import with_rate
from cljax._predictor.reading import Given
from cljax._predictor.scores import Scores, held_out_scores
from cljax.data._lazy import rows_of

_OPENING = 128  # examples of a stream of batches that decide its scale. It is a power of two.


class RepeatedData(InputError):
    """The examples of an update are those of an earlier one."""


class Update(NamedTuple):
    """What a task brought."""

    examples: int  # that were trained on
    new_classes: int
    old_classes: int
    scores: Scores


class _Examples(NamedTuple):
    x: Any
    y: np.ndarray  # outputs, or [example, target]
    splits: np.ndarray | None
    target_shape: tuple[int, ...]


def learn(
    model: Predictor,
    given: Given,
    *,
    as_task: bool,
    classes: Any = None,
    again: bool = True,
    progress: bool = False,
) -> tuple[Predictor, Update | None]:
    """Gives the model that has learnt them, and for a task what that brought.

    Args:
      as_task: Whether even a few examples are a task.
      classes: Labels to give outputs now, though they may come later.
      again: Whether the same examples as an earlier task's are learnt, with a warning, or refused.
    """
    before = model
    model, examples = _read(model, given, classes)
    fits = len(examples.y) <= model.settings.most_in_a_batch and examples.splits is None
    if fits and not as_task and not model.settings.holdout:
        return _learn_batches(model, examples), None
    return _learn_task(before, model, examples, again, progress)


def _read(model: Predictor, given: Given, classes: Any) -> tuple[Predictor, _Examples]:
    if model.form is None:
        form, x = first_inputs(given, model.settings)
        model = model.replace(form=form)
    else:
        x = later_inputs(given.inputs, model.form, model.settings)
    train = np.ones(len(x), bool) if given.splits is None else given.splits == "train"
    splits = None if train.all() else given.splits
    if model.settings.is_regression:
        y = as_targets(model, given.labels, len(x))
        shape = y.shape[1:] if model.targets is None else model.targets[0].shape
        return model, _Examples(x, y.reshape(len(y), -1), splits, shape)
    if classes is not None:
        model = with_classes(model, as_known(model, np.unique(classes).tolist()).values())
    model, y = as_outputs(model, given.labels, train)
    if splits is not None and not (known := y >= 0).all():
        x, y, splits = rows_of(x, known), y[known], splits[known]
    return model, _Examples(x, y, splits, ())


def _learn_batches(model: Predictor, examples: _Examples) -> Predictor:
    """A stream's first examples are too few to scale by. So it starts afresh as they double."""
    x, y = model.features(examples.x), examples.y
    size = min(padded_size(len(y)), model.settings.config["batch_size"])
    if model.state is not None and model.opening is None:
        return _after_batches(capacity.with_room(model, 1), x, y, size)
    if model.state is None:
        model = model.replace(settings=with_rate(model, x, y, None, False))
    earlier = len(model.opening[1]) if model.opening else 0
    every = _with_opening(model, x, y)
    goes_on = len(every[1]) < _OPENING and capacity.follows_examples(model.settings, x)
    model = model.replace(opening=every if goes_on else None)
    if len(every[1]).bit_length() == earlier.bit_length():
        return _after_batches(capacity.with_room(model, 1), x, y, size)
    model = capacity.started(capacity.scaled_by(model, *every, examples.target_shape), x)
    return _after_batches(model.replace(steps=0), *every, size)


def _with_opening(model: Predictor, x: Any, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Copies the examples, which a user may overwrite, after those of the opening."""
    first = model.opening or (x[:0], y[:0])
    return np.concatenate([first[0], x]), np.concatenate([first[1], y])


def _after_batches(model: Predictor, x: Any, y: np.ndarray, size: int) -> Predictor:
    examples = model.stored(x), model.taught(y), model.scaling[1:]
    where = model.settings.seed, model.steps, size
    state, steps = model.programs.learn_batches(model.state, *examples, *where)
    if steps is None:
        raise _divergence(state)
    return model.replace(state=state, steps=steps)


def _learn_task(
    before: Predictor, model: Predictor, examples: _Examples, again: bool, progress: bool
) -> tuple[Predictor, Update]:
    settings, number, (x, y, splits, target_shape) = model.settings, model.tasks, examples
    hashes = input_hashes(x)
    _check_new(model, update := update_hash(hashes, y), hashes, again)
    rng = np.random.default_rng([settings.seed, number]) if settings.config["shuffle"] else None
    splits = np.full(len(y), "train") if splits is None else splits
    train, held = model.history.divide(hashes, y, splits, settings.holdout, rng)
    if not len(train):
        raise InputError("All these examples are among those that the model holds out.")
    used = model.features(rows_of(x, np.r_[train, held]), progress)
    kept = HeldOut(used[len(train) :], y[held], np.full(len(held), number, "i"), hashes[held])
    history = model.history.after(update, hashes[train], kept if len(held) else None)
    x, y = rows_of(used, slice(len(train))), y[train]

    if model.state is None or model.opening:
        model = _first_state(model, x, y, target_shape, hashes[train], progress)
    model = capacity.with_room(model, number + 1 if settings.config["boundaries"] else 1)
    stored = model.stored(x), model.taught(y), model.scaling[1:]
    state, finite = model.programs.learn_task(model.state, *stored, settings.seed, number, progress)
    model = model.replace(state=state, tasks=number + 1, history=history)
    # The last step is followed by no loss, so only a prediction can show that it failed.
    if not finite or not np.isfinite(model.scores_of(x[:1], np.full(1, number, "i"))).all():
        raise _divergence(state)
    is_new = np.unique(y) >= len(before.labels) if y.ndim == 1 else np.zeros(0, bool)
    counts = len(y), int(is_new.sum()), int((~is_new).sum())
    return model, Update(*counts, held_out_scores(before, model))


def _first_state(
    model: Predictor, x: Any, y: np.ndarray, shape: Any, hashes: np.ndarray, progress: bool
) -> Predictor:
    """A stream's opening is learnt again, under the scale of it and of this task."""
    if (opening := model.opening) is None:
        model = capacity.scaled_by(model, x, y, shape)
        return capacity.started(model.replace(settings=with_rate(model, x, y, hashes, progress)), x)
    model = capacity.started(capacity.scaled_by(model, *_with_opening(model, x, y), shape), x)
    size = min(padded_size(len(opening[1])), model.settings.config["batch_size"])
    return _after_batches(model.replace(steps=0, opening=None), *opening, size)


def _check_new(model: Predictor, update: np.uint64, hashes: np.ndarray, again: bool) -> None:
    history = model.history
    if update in history.updates:
        message = "The model has learnt these very examples already."
        if not again:
            raise RepeatedData(message)
        warnings.warn(f"{message} They now count twice.", stacklevel=1)
    elif 2 * (known := history.has_learnt(hashes).sum()) >= len(hashes):
        message = f"The model has learnt {known:,} of these {len(hashes):,} inputs before."
        warnings.warn(f"{message} They now count twice.", stacklevel=1)


def _divergence(state: Any) -> training.DivergenceError:
    solving = [own for own in state.mechanisms.values() if hasattr(own, "why_not_finite")]
    advice = solving[0].why_not_finite() if solving else "Try a lower learning_rate."
    return training.DivergenceError(
        f"A loss or an output became NaN or infinite, so the model stays as it was. {advice}"
    )
