"""Split, permuted and rotated streams."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from PIL import Image

from cljax import _checks
from cljax._errors import InputError
from cljax.data._dataset import Dataset, check_fits
from cljax.data._holdout import TRAINING, hold_out
from cljax.data._host import HostArray
from cljax.data._normalize import Normalization, scale_and_shift
from cljax.data._stream import Stream, Tasks, stack_tasks
from cljax.data._task import SCENARIOS, Source


def split(
    dataset: Dataset,
    num_tasks: int | Sequence[int] = 5,
    *,
    first_task: int | None = None,
    scenario: str = "class",
    class_order: str | Sequence[Any] = "sorted",
    validation: float = 0.0,
    per_class: int | None = None,
    normalize: Normalization = True,
    seed: int = 0,
    dtype: DTypeLike = jnp.float32,
) -> Stream:
    """Makes a stream by dealing classes out to tasks.

    If they do not divide, the first tasks get one more. The stream's label for a class is its place
    in the class order, or in Domain-IL its place within its task.

    Args:
      dataset: The examples.
      num_tasks: How many tasks, or a list of how many classes each has.
      first_task: How many classes the first task has. The other tasks share the rest.
      scenario: "task" (the task is known at test time), "domain" (it is not, and tasks share their
        outputs) or "class" (it is not, and every class has its own output).
      class_order: "sorted", "shuffled" (by `seed`), "pycil" (NumPy's `RandomState(1993)` permutes
        the sorted classes), or the data set's labels in the order wanted. Classes that a list
        leaves out are not used.
      validation: The share of each class's training examples to hold out. With 0, the stream has
        the data set's own validation split, if that has examples for every task.
      per_class: Trains on at most so many examples of each class, for a smaller experiment.
      normalize: True gives bytes mean 0 and variance 1 in each channel, or each column of a table,
        by the statistics of the training examples. False leaves them in [0, 1]. A pair is the mean
        and deviation to use on that scale, and "imagenet" is ImageNet's, which turns grey into
        three channels. "always" is True for inputs that are not bytes too.
      seed: Decides the class order and which examples are held out.
      dtype: What images become in a batch.
    """
    order: Any = dataset.classes
    if isinstance(class_order, str):
        _checks.choice("class_order", class_order, ("sorted", "shuffled", "pycil"))
        order = np.random.RandomState(1993).permutation(order) if class_order == "pycil" else order
        order = shuffled_classes(dataset, seed) if class_order == "shuffled" else order
    else:
        order = np.asarray(class_order)
        known = order.ndim == 1 and set(order.tolist()) <= set(dataset.classes)
        if not known or len(set(order.tolist())) < len(order):
            raise InputError(
                f"class_order must list different labels among {dataset.classes}, "
                f"got {class_order!r}."
            )
    cuts = np.cumsum(_class_counts(len(order), num_tasks, first_task))[:-1]
    classes = [part.tolist() for part in np.split(np.asarray(order, dataset.y_train.dtype), cuts)]
    return _stream(dataset, classes, None, scenario, validation, per_class, normalize, seed, dtype)


def permuted(
    dataset: Dataset,
    num_tasks: int = 10,
    *,
    scenario: str = "domain",
    permutations: Sequence[Sequence[int]] | None = None,
    validation: float = 0.0,
    per_class: int | None = None,
    normalize: Normalization = True,
    seed: int = 0,
    dtype: DTypeLike = jnp.float32,
) -> Stream:
    """Every task has all the examples, with its own fixed order of pixels.

    The first task is left as it is and the others are drawn from `seed`, unless `permutations`
    gives one order for each task. In Task-IL and Class-IL each task has outputs of its own. The
    other arguments are those of `split`.
    """
    _checks.count("num_tasks", num_tasks)
    shape = dataset.x_train.shape
    size = math.prod(shape[1:3] if len(shape) == 4 else shape[1:])
    if permutations is None:
        examples = len(dataset.y_train) + len(dataset.y_test)
        check_fits(24 * int(num_tasks) * (examples + size), f"{num_tasks:,} tasks", "Choose fewer")
        drawn = [seeded(seed, 2, task).permutation(size) for task in range(1, num_tasks)]
        pixels = np.stack([np.arange(size), *drawn])
    elif len(permutations) and all(sorted(p) == list(range(size)) for p in permutations):
        pixels = np.array(permutations)
    else:
        raise InputError(f"Each of permutations must hold the numbers 0 to {size - 1} once.")
    classes = [dataset.classes] * len(pixels)
    return _stream(
        dataset, classes, pixels, scenario, validation, per_class, normalize, seed, dtype
    )


def rotated(
    dataset: Dataset,
    angles: Sequence[float] = (0, 80, 160),
    *,
    scenario: str = "domain",
    validation: float = 0.0,
    per_class: int | None = None,
    normalize: Normalization = True,
    seed: int = 0,
    dtype: DTypeLike = jnp.float32,
) -> Stream:
    """Every task has all the images, turned anticlockwise by its angle in degrees.

    The nearest pixel is taken and corners are black, as by torchvision's default. In Task-IL and
    Class-IL each task has outputs of its own. The other arguments are those of `split`.
    """
    degrees = np.asarray(angles)
    numeric = degrees.dtype.kind in "iuf" and np.isfinite(degrees).all()
    if degrees.ndim != 1 or not numeric or not len(degrees):
        raise InputError(f"angles must be a list of degrees, got {angles!r}.")
    if dataset.x_train.ndim != 4:
        raise InputError(f"Only images can be rotated, got shape {dataset.x_train.shape}.")
    height, width = dataset.x_train.shape[1:3]
    places = Image.fromarray(np.arange(height * width, dtype=np.int32).reshape(height, width))
    turned = (places.rotate(angle, fillcolor=height * width) for angle in degrees)
    pixels = np.stack([np.asarray(image).ravel() for image in turned])
    classes = [dataset.classes] * len(pixels)
    return _stream(
        dataset, classes, pixels, scenario, validation, per_class, normalize, seed, dtype
    )


def shuffled_classes(dataset: Dataset, seed: int) -> np.ndarray:
    return seeded(seed, 0).permutation(dataset.classes)


def _class_counts(classes: int, tasks: Any, first: int | None) -> list[int]:
    """For each task."""
    if isinstance(tasks, list | tuple | np.ndarray) and np.ndim(tasks):
        for count in tasks:
            _checks.count("A task's number of classes", count)
        if first is not None:
            raise InputError("Give first_task or a list of each task's classes, not both.")
        if sum(tasks) != classes:
            raise InputError(
                f"Tasks of {list(tasks)} classes make {sum(tasks)}, and there are {classes}. To "
                "leave classes out, list the others as the class_order."
            )
        return list(tasks)
    _checks.count("num_tasks", tasks)
    if tasks > classes:
        raise InputError(f"{classes} classes cannot be split into {tasks} tasks.")
    if first is None:
        return [len(part) for part in np.array_split(range(classes), tasks)]
    _checks.count("first_task", first)
    if first > classes - tasks + 1 or (tasks == 1 and first < classes):
        raise InputError(
            f"A first_task of {first} leaves {classes - first} of {classes} classes for "
            f"{tasks - 1} more tasks."
        )
    return [first, *(_class_counts(classes - first, tasks - 1, None) if tasks > 1 else [])]


def seeded(seed: int, *purpose: int) -> np.random.Generator:
    _checks.seed("seed", seed)
    return np.random.default_rng([seed, *purpose])


def _stream(
    dataset: Dataset,
    classes: list[list[Any]],
    pixels: np.ndarray | None,
    scenario: str,
    validation: float,
    per_class: int | None,
    normalize: Normalization,
    seed: int,
    dtype: DTypeLike,
) -> Stream:
    _checks.choice("scenario", scenario, SCENARIOS)
    _checks.number("validation", validation, most=0.9)
    outputs, first = [], 0
    for own in classes:
        outputs.append(tuple(range(first, first + len(own))))
        first += 0 if scenario == "domain" else len(own)

    def tasks(part: str, source: Source, labels: np.ndarray, used: np.ndarray) -> Tasks:
        columns = []
        for task, own in enumerate(classes):
            rows, place = np.nonzero((labels[:, None] == np.array(own)) & used[:, None])
            if not len(rows):
                raise InputError(f"Task {task}, of classes {own}, has no {part} example.")
            columns.append(np.stack([outputs[task][0] + place, np.full_like(rows, task), rows]))
        return stack_tasks(columns, source)

    scale, shift = scale_and_shift(dataset.x_train, normalize, dtype)
    if pixels is not None and dataset.x_train.ndim == 2 and np.ndim(scale):
        scale, shift = scale[pixels], shift[pixels]  # each goes where its column does
    shared = scale, shift, None if pixels is None else jnp.asarray(pixels, jnp.int32)
    store: Any = HostArray if dataset.on_host else jnp.asarray
    train, test = (Source(store(x), *shared) for x in (dataset.x_train, dataset.x_test))
    held = np.zeros(len(dataset.y_train), bool)
    if validation:
        rng = seeded(seed, 1) if dataset.shuffle else None
        held = hold_out(dataset._groups, [validation], rng, dataset.y_train) != TRAINING
    used = ~held
    if per_class is not None:
        _checks.count("per_class", per_class)
        order = seeded(seed, 3).permutation(np.flatnonzero(used))
        for label in dataset.classes:
            used[order[dataset.y_train[order] == label][per_class:]] = False
    held_tasks, own = None, dataset.y_validation
    if validation:
        held_tasks = tasks("validation", train, dataset.y_train, held)
    elif own is not None and all(np.isin(own, labels).any() for labels in classes):
        source = Source(store(dataset.x_validation), *shared)
        held_tasks = tasks("validation", source, own, np.ones(len(own), bool))
    return Stream(
        train=tasks("training", train, dataset.y_train, used),
        test=tasks("test", test, dataset.y_test, np.ones(len(dataset.y_test), bool)),
        validation=held_tasks,
        scenario=scenario,
        classes=tuple(map(tuple, classes)),
        outputs=tuple(outputs),
        schedule=tuple((task,) for task in range(len(classes))),
    )
