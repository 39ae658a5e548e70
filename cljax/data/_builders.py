"""Split, permuted and rotated streams."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from PIL import Image

from cljax import checks
from cljax._errors import InputError
from cljax.data._dataset import Dataset, replaced
from cljax.data._holdout import TRAINING, hold_out, rows_by_value
from cljax.data._normalize import Normalization
from cljax.data._storage import sources_of
from cljax.data._stream import Stream, stack_tasks
from cljax.data._task import SCENARIOS


class _Usual(int):
    """A number of tasks that nobody asked for, which gives way if the classes are too few."""


USUAL_TASKS = _Usual(5)


def split(
    dataset: Dataset,
    num_tasks: int | Sequence[int] = USUAL_TASKS,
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
      num_tasks: How many tasks, or a list of how many classes each has. By default five, or with
        too few classes for that, as many as have two each.
      first_task: How many classes the first task has. The other tasks share the rest.
      scenario: "task" (the task is known at test time), "domain" (it is not, and tasks share their
        outputs) or "class" (it is not, and every class has its own output).
      class_order: "sorted", "shuffled" (by `seed`), "pycil" (NumPy's `RandomState(1993)` permutes
        the sorted classes), or the data set's labels in the order wanted. Classes that a list
        leaves out are not used.
      validation: The share of each class's training examples to hold out. With 0, the stream has
        the data set's own validation split, if that has examples for every task.
      per_class: Trains on at most so many examples of each class, for a smaller experiment.
      normalize: True gives mean 0 and variance 1 to each channel of an image, or each column of a
        table, by the first stage's training examples. Built-in data sets have their published
        constants. That is for bytes and for all that `read` gives, and "always" is for any inputs.
        False leaves bytes in [0, 1]. A pair is the mean and deviation to use for pixels on that
        scale, and "imagenet" is ImageNet's, which turns grey into three channels.
      seed: Decides the class order and which examples are held out.
      dtype: What images become in a batch.
    """
    order: Any = dataset.classes
    if isinstance(class_order, str):
        checks.choice("class_order", class_order, ("sorted", "shuffled", "pycil"))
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
    num_tasks = task_count(num_tasks, len(order), scenario, first_task)
    cuts = np.cumsum(_class_counts(len(order), num_tasks, first_task))[:-1]
    classes = [own.tolist() for own in np.split(np.asarray(order, dataset.y_train.dtype), cuts)]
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
    checks.count("num_tasks", num_tasks)
    shape = dataset.x_train.shape
    size = math.prod(shape[1:3] if len(shape) == 4 else shape[1:])
    if permutations is None:
        examples = len(dataset.y_train) + len(dataset.y_test)
        checks.fits(24 * int(num_tasks) * (examples + size), f"{num_tasks:,} tasks", "Choose fewer")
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


def task_count(given: Any, classes: int, scenario: str, first: int | None = None) -> Any:
    """What was `given`, unless that is `USUAL_TASKS` and the classes are too few for it.

    A task of one class has nothing to tell apart, unless earlier tasks' classes compete with it.
    So only in Class-IL may a task have one.
    """
    if given is not USUAL_TASKS:
        return given
    if first is not None:
        checks.count("first_task", first)
    rest, extra = max(0, classes - (first or 0)), first is not None
    if rest >= (given - extra) * (1 if scenario == "class" else 2):
        return int(given)
    return max((rest + (scenario == "class")) // 2, rest > 0) + extra


def _class_counts(classes: int, tasks: Any, first: int | None) -> list[int]:
    """Says how many classes each task gets."""
    if isinstance(tasks, list | tuple | np.ndarray) and np.ndim(tasks):
        for count in tasks:
            checks.count("A task's number of classes", count)
        if first is not None:
            raise InputError("Give first_task or a list of each task's classes, not both.")
        if sum(tasks) != classes:
            raise InputError(
                f"Tasks of {list(tasks)} classes make {sum(tasks)}, and there are {classes}. To "
                "leave classes out, list the others as the class_order."
            )
        return list(tasks)
    checks.count("num_tasks", tasks)
    if tasks > classes:
        raise InputError(f"{classes} classes cannot be split into {tasks} tasks. Choose fewer.")
    if first is None:
        return [len(own) for own in np.array_split(range(classes), tasks)]
    checks.count("first_task", first)
    if first > classes - tasks + 1 or (tasks == 1 and first < classes):
        raise InputError(
            f"A first_task of {first} leaves {classes - first} of {classes} classes for "
            f"{tasks - 1} more tasks."
        )
    return [first, *(_class_counts(classes - first, tasks - 1, None) if tasks > 1 else [])]


def seeded(seed: int, *purpose: int) -> np.random.Generator:
    checks.seed("seed", seed)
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
    checks.choice("scenario", scenario, SCENARIOS)
    checks.number("validation", validation, most=0.9)
    outputs, first = [], 0
    for own in classes:
        outputs.append(tuple(range(first, first + len(own))))
        first += 0 if scenario == "domain" else len(own)

    def columns(split: str, labels: np.ndarray, used: Any = True) -> list[np.ndarray]:
        found = _by_task(labels, used, classes, outputs)
        if lacking := [task for task, own in enumerate(found) if not own.size]:
            raise InputError(
                f"Task {lacking[0]}, of classes {classes[lacking[0]]}, has no {split} example. "
                "Give those classes more examples that differ, or choose fewer tasks."
            )
        return found

    y, held = dataset.y_train, np.zeros(len(dataset.y_train), bool)
    if validation:
        rng = seeded(seed, 1) if dataset.shuffle else None
        held = hold_out(dataset._groups, [validation], rng, y) != TRAINING
    used = ~held if per_class is None else _limited(y, ~held, per_class, seed)
    train = columns("training", y, used)
    tested = {"test": (columns("test", dataset.y_test), "x_test")}
    if validation:
        tested["validation"] = columns("validation", y, held), "x_train"
    if not validation and dataset.y_validation is not None:
        own = _by_task(dataset.y_validation, True, classes, outputs)
        tested |= {"validation": (own, "x_validation")} if all(x.size for x in own) else {}
    if validation or "validation" not in tested:
        dataset = replaced(dataset, x_validation=None, y_validation=None)
    sources = sources_of(dataset, train[0][2], pixels, normalize, dtype)
    splits = {name: stack_tasks(own, sources[field]) for name, (own, field) in tested.items()}
    return Stream(
        train=stack_tasks(train, sources["x_train"]),
        test=splits["test"],
        validation=splits.get("validation"),
        scenario=scenario,
        classes=tuple(map(tuple, classes)),
        outputs=tuple(outputs),
        schedule=tuple((task,) for task in range(len(classes))),
        _is_named=True,
    )


def _by_task(
    labels: np.ndarray, used: Any, classes: list[list[Any]], outputs: list[tuple[int, ...]]
) -> list[np.ndarray]:
    """Each task's `used` examples in their stored order, as `stack_tasks` takes them."""
    known, places = np.unique(labels, return_inverse=True)
    kept = np.flatnonzero(np.broadcast_to(used, labels.shape))
    of_class = dict(zip(known.tolist(), rows_by_value(places[kept], len(known)), strict=True))
    found = []
    for task, own in enumerate(classes):
        each = [of_class.get(label, kept[:0]) for label in own]
        rows, targets = kept[np.concatenate(each)], np.repeat(outputs[task], list(map(len, each)))
        found.append(np.stack([targets, np.full_like(rows, task), rows])[:, np.argsort(rows)])
    return found


def _limited(labels: np.ndarray, used: np.ndarray, per_class: int, seed: int) -> np.ndarray:
    """Marks at most so many of each class's `used` examples, at random."""
    checks.count("per_class", per_class)
    order = seeded(seed, 3).permutation(np.flatnonzero(used))
    known, places = np.unique(labels[order], return_inverse=True)
    kept = np.zeros_like(used)
    for own in rows_by_value(places, len(known)):
        kept[order[own[:per_class]]] = True
    return kept
