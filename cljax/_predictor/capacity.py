"""Gives a model its first state, and room for more classes and tasks when they come."""

import contextlib
import dataclasses
from typing import Any

import jax
import numpy as np

from cljax import data, methods
from cljax._errors import InputError
from cljax._predictor.predictor import Predictor
from cljax._predictor.programs import Programs, programs_for, scaled
from cljax._predictor.settings import Settings
from cljax.data._normalize import Scaling, is_measured, target_moments
from cljax.methods._core.made_from import learner_of
from cljax.recipes._benchmarks.examples import normalization_of
from cljax.training._continuation import count_outputs

_FIRST_OUTPUTS = 16  # at least, for a learner that trains its spare ones
_FIXED_TASKS = 10  # for a method that cannot add any, unless the user says how many will come


def scaled_by(model: Predictor, x: Any, y: np.ndarray, target_shape: tuple[int, ...]) -> Predictor:
    """Measures the scale of the inputs, and of any targets."""
    scaling = jax.device_get(Scaling.of(x, _normalization(model.settings), np.float32))
    if not model.settings.is_regression:
        return model.replace(scaling=scaling)
    targets = tuple(own.reshape(target_shape) for own in target_moments(y))
    return model.replace(scaling=scaling, targets=targets)


def follows_examples(settings: Settings, x: Any) -> bool:
    """Whether a scale comes from the first examples."""
    return settings.is_regression or is_measured(x, _normalization(settings))


def started(model: Predictor, x: Any) -> Predictor:
    """Makes the first state, for a model that has its scale."""
    settings, config = model.settings, model.settings.config
    one = jax.eval_shape(
        lambda x: scaled(x, model.scaling[1:])[0],
        np.asarray(model.scaling.centred(x)[:1]),
    )
    outputs = model.targets[0].size if settings.is_regression else len(model.labels)
    about: Any = {"regression": settings.is_regression, "boundaries": config["boundaries"]}
    about["auto_scaled"] = is_measured(x, _normalization(settings))
    exact = data.Spec(one, outputs, settings.given.get("tasks") or 1, config["scenario"], **about)
    roomy = exact
    if settings.has_fixed_outputs:
        fixed = count_outputs(settings.method_for(exact), exact) or outputs
        exact = roomy = dataclasses.replace(exact, num_classes=max(fixed, outputs))
    elif not settings.is_regression:
        roomy = dataclasses.replace(exact, num_classes=2).with_room_for(num_classes=_wanted(model))
    programs = _programs(settings, roomy, exact)
    if "tasks" not in settings.given and not _adds_tasks(settings, programs):
        programs = programs_for(
            settings, dataclasses.replace(programs.spec, num_tasks=_FIXED_TASKS)
        )
    return model.replace(programs=programs, state=programs.start(settings.seed))


def with_room(model: Predictor, tasks: int) -> Predictor:
    """Grows the state, if it has too little room for the model's labels and so many tasks."""
    spec, settings, classes = model.programs.spec, model.settings, len(model.labels)
    if (wanted := _wanted(model)) <= spec.num_classes and tasks <= spec.num_tasks:
        return model
    if settings.has_fixed_outputs and classes > spec.num_classes:
        raise InputError(
            f"The model has {spec.num_classes} outputs, and there are now {classes} classes. Give "
            "model a function from the number of outputs to a module, and it can grow."
        )
    tasks = max(tasks, spec.num_tasks)
    roomy = spec.with_room_for(num_classes=max(wanted, 1), num_tasks=tasks)
    exact = dataclasses.replace(spec, num_classes=max(classes, spec.num_classes), num_tasks=tasks)
    programs = _programs(settings, roomy, exact)
    state = programs.start(settings.seed, model.state, model.tasks)
    return model.replace(programs=programs, state=state)


def _wanted(model: Predictor) -> int:
    """Counts the outputs to have room for.

    With `active_classes=all`, spare outputs learn to stay low before their classes come, and
    `methods.grow` copies one. DER++ loses several points without them.
    """
    settings, classes = model.settings, len(model.labels)
    trains_spares = settings.config["active_classes"] == "all" and not settings.has_fixed_outputs
    return max(classes + 1, _FIRST_OUTPUTS) if classes and trains_spares else classes


def _programs(settings: Settings, roomy: data.Spec, exact: data.Spec) -> Programs:
    """A method may refuse spare room, as `icarl` does if its buffer has no place for each class."""
    with contextlib.suppress(InputError):
        return programs_for(settings, roomy)
    return programs_for(settings, exact)


def _adds_tasks(settings: Settings, programs: Programs) -> bool:
    """Whether it can grow when tasks like the first come."""
    spec = programs.spec
    if not any(mechanism.grow for mechanism in learner_of(programs.method).mechanisms):
        return True
    more = spec.problem.has_classes and not settings.has_fixed_outputs
    spec = spec.with_room_for(num_classes=spec.num_classes + more, num_tasks=spec.num_tasks + 1)
    method = settings.method_for(spec)
    try:
        jax.eval_shape(lambda x: methods.grow(method, x, spec, jax.random.key(0)), programs.shapes)
    except InputError:
        return False
    return True


def _normalization(settings: Settings) -> Any:
    normalize = normalization_of(settings.config)
    return "always" if normalize is True else normalize
