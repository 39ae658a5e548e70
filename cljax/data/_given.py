"""A stream of tasks that the user has made."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from cljax import checks
from cljax._arrays import MAX_INT32, describe_examples, is_traced, length
from cljax._batch import checked_weights, unit_weights
from cljax._errors import InputError
from cljax.data._dataset import check_inputs, check_width
from cljax.data._host import HostArray
from cljax.data._labels import as_array, one_each
from cljax.data._problem import Problem, with_outputs
from cljax.data._records import Reader, Records, is_source
from cljax.data._stream import Stream, Tasks, stack_tasks
from cljax.data._task import SCENARIOS, Source, stated_problem
from cljax.typing import PyTree

Examples: TypeAlias = Any  # (inputs, labels), or a source of records


def from_tasks(
    train: Sequence[Examples | None],
    test: Sequence[Examples],
    *,
    validation: Sequence[Examples] | None = None,
    scenario: str = "domain",
    regression: bool = False,
    problem: Problem | None = None,
    separate_heads: bool | None = None,
    classes: Sequence[Sequence[int]] | None = None,
    weights: Sequence[Any] | None = None,
) -> Stream:
    """A stream from `(inputs, labels)` for each task. Inputs reach the model as they are.

    The arrays may be traced, and `grad` then reaches them. Their values cannot be checked.

    >>> x = np.linspace(0, 1, 20)[:, None]
    >>> tasks = [(x, 2 * x), (x + 1, -x)]
    >>> from_tasks(tasks, tasks, regression=True).train.sizes
    (20, 20)

    Args:
      train: Inputs are an array or a pytree of them, and labels are the numbers of the model's
        outputs. A task that is None is evaluated but not trained. Any source with `__len__` and
        `__getitem__` may stand for the inputs, or for a task if its records are (input, label).
        It stays on the host, and is read as it is needed.
      test: For every task.
      validation: The same, if wanted.
      scenario: As in `split`.
      regression: Whether labels are real targets, one or a vector for each example. The learner
        then needs a loss such as `losses.squared_error`, and "accuracy" is R² throughout.
      problem: Any other kind of problem, such as `Problem.sequence`. Labels then have its shape,
        and the learner takes it too.
      separate_heads: True gives each task outputs of its own, for data sets that each number their
        classes from 0. False says that a label means one class throughout. It must be stated
        if tasks share a label in Task-IL, or all count from the same one in Class-IL.
      classes: The labels of each task. By default, those that its examples have, so it is needed
        only if those are traced.
      weights: For each task, its training examples' weights as in `Batch`, or None for all 1.
    """
    checks.choice("scenario", scenario, SCENARIOS)
    problem = stated_problem(problem or Problem.classification(), regression)
    if not problem.has_classes and scenario == "class":
        raise InputError(f"A {problem.name} has no classes. Its scenario is domain or task.")
    if separate_heads is not None:
        checks.flag("separate_heads", separate_heads)
    if separate_heads and (scenario == "domain" or not problem.has_classes):
        raise InputError("separate_heads is for classes, with the scenario task or class.")
    splits = {}
    for name, tasks in {"train": train, "test": test, "validation": validation}.items():
        if tasks is None and name == "validation":
            continue
        if tasks is None or len(tasks) != len(train) or all(task is None for task in tasks):
            raise InputError(f"{name} must list (inputs, labels) for each of {len(train)} tasks.")
        given = {i: task for i, task in enumerate(tasks) if task is not None or name != "train"}
        splits[name] = {i: _checked(task, f"{name}[{i}]", problem) for i, task in given.items()}

    forms = {
        str(describe_examples(task)): f"{name}[{i}]"
        for name, tasks in splits.items()
        for i, task in tasks.items()
    }
    if len(forms) > 1:
        found = ", ".join(f"{name} is {form}" for form, name in forms.items())
        raise InputError(f"Tasks differ in an example's type or shape: {found}. Give all one.")
    if classes is None:
        labels = (splits["train"].get(i, tested)[1] for i, tested in splits["test"].items())
        outputs = [_outputs(y, problem) for y in labels]
    else:
        outputs = _stated(classes, len(train), problem)
    _check_labels(splits, outputs, problem, "train" if classes is None else "classes")
    classes = tuple(outputs)
    if separate_heads:
        outputs = _renumber(splits, classes)
    elif separate_heads is None and problem.has_classes:
        _refuse_shared_outputs(classes, scenario)
    made = {name: _stacked(tasks, problem) for name, tasks in splits.items()}
    if weights is not None:
        made["train"] = _with_weights(made["train"], weights, splits["train"], len(train))
    schedule = tuple((i,) for i in splits["train"])
    described = scenario, classes, tuple(outputs), schedule
    return Stream(made["train"], made["test"], made.get("validation"), *described)


def _with_weights(train: Tasks, weights: Any, tasks: dict[int, Examples], count: int) -> Tasks:
    if not hasattr(weights, "__len__") or len(weights) != count:
        raise InputError(f"weights must list an array, or None, for each of {count} tasks.")
    each = [
        unit_weights(x)
        if weights[i] is None
        else checked_weights(weights[i], len(y), f"weights[{i}]")
        for i, (x, y) in tasks.items()
    ]
    source = dataclasses.replace(train._source, weights=jnp.concatenate(each))
    return dataclasses.replace(train, _source=source)


def _numpy_for(tree: PyTree) -> Any:
    """NumPy wherever the values are known, since it compiles nothing."""
    return jnp if is_traced(tree) else np


def _stated(classes: Any, tasks: int, problem: Problem) -> list[tuple[int, ...]]:
    if not problem.has_classes:
        raise InputError(f"A {problem.name} has no classes.")
    each = [np.asarray(own) for own in classes] if np.iterable(classes) else []
    if len(each) != tasks or any(x.ndim != 1 or x.dtype.kind != "i" or x.min() < 0 for x in each):
        raise InputError(f"classes must list the labels of each of {tasks} tasks, got {classes!r}.")
    return [tuple(np.unique(own).tolist()) for own in each]


def _check_labels(
    splits: dict[str, dict[int, Examples]], outputs: Sequence[Any], problem: Problem, origin: str
) -> None:
    known = ((name, i, y) for name, tasks in splits.items() for i, (_, y) in tasks.items())
    for name, i, y in (labels for labels in known if not is_traced(labels)):
        if problem == Problem.regression() and name != "train" and not np.ptp(y, 0).any():
            raise InputError(f"The targets of {name}[{i}] are all the same, so R² has no value.")
        if problem.count is not None and not np.sum(problem.count(y)):
            raise InputError(f"Every target of {name}[{i}] is masked.")
        most = outputs[i][-1] if problem.is_sequence else 1
        if (problem.is_sequence or problem == Problem.multi_label()) and y.max() > most:
            raise InputError(f"{name}[{i}] has the label {y.max()}, and they end at {most}.")
        if problem.has_classes and len(unseen := np.setdiff1d(y, outputs[i])):
            raise InputError(f"{name}[{i}] has the label {unseen[0]}, which {origin}[{i}] lacks.")


def _renumber(
    splits: dict[str, dict[int, Examples]], classes: tuple[tuple[int, ...], ...]
) -> list[tuple[int, ...]]:
    """Gives the labels in `splits` their places among all tasks' classes, and returns those."""
    starts = np.cumsum([0, *map(len, classes)])
    for tasks in splits.values():
        for i, (x, y) in tasks.items():
            numpy, own = _numpy_for(y), np.array(classes[i])
            # A traced label that is not among them cannot be refused, so it makes the loss NaN.
            tasks[i] = (
                x,
                numpy.where(numpy.isin(y, own), starts[i] + numpy.searchsorted(own, y), MAX_INT32),
            )
    return [tuple(range(starts[i], starts[i + 1])) for i in range(len(classes))]


def _refuse_shared_outputs(classes: tuple[tuple[int, ...], ...], scenario: str) -> None:
    shared = sum(map(len, classes)) > len(set().union(*classes))
    restart = all(own[0] == classes[0][0] for own in classes)
    if shared and (scenario == "task" or (scenario == "class" and restart)):
        raise InputError(
            "Tasks have labels in common, which may or may not be the same classes. Pass "
            "separate_heads=True to give each task its own outputs, or False to share them."
        )


def _checked(task: Any, name: str, problem: Problem) -> Examples:
    if is_source(task) or (isinstance(task, list) and len(task) > 2):
        reader = Reader(task, name, is_labelled=True)
        task = Records((reader,)), reader.labels()
    if not isinstance(task, tuple | list) or len(task) != 2:
        raise InputError(f"{name} must be a pair, (inputs, labels), or a source of such records.")
    if is_source(task[0]):
        task = Records((Reader(task[0], f"{name}'s inputs", is_labelled=False),)), task[1]
    inputs = jax.tree.map(
        lambda x: x if isinstance(x, Records) else _canonical(_array(x, f"{name}'s inputs")),
        task[0],
        is_leaf=lambda x: isinstance(x, list),
    )
    for x in jax.tree.leaves(inputs):
        if len(x) != length(inputs):
            raise InputError(f"{name}'s inputs have the lengths {length(inputs)} and {len(x)}.")
    if problem.has_classes and is_traced(task[1]):
        y: Any = jnp.asarray(task[1])
        if y.shape != (length(inputs),) or not jnp.issubdtype(y.dtype, jnp.integer):
            raise InputError(
                f"{name} needs {length(inputs)} integer labels, got {y.dtype} {y.shape}."
            )
        return inputs, y.astype(jnp.int32)
    if problem.has_classes:
        if math.prod((shape := getattr(task[1], "shape", ()))[1:]) > 1:
            raise InputError(
                f"{name}'s labels have the shape {shape}. For several targets an example, give "
                "regression=True, or problem=Problem.sequence(...) or Problem.multi_label()."
            )
        y = one_each(task[1], length(inputs), f"{name}'s labels")
        if y.dtype.kind != "i" or y.min() < 0 or y.max() > MAX_INT32:
            raise InputError(f"{name}'s labels must count from 0, unless regression=True.")
        return inputs, y.astype(np.int32)
    y = _array(task[1], f"{name}'s targets")
    y = y[:, None] if y.ndim == 1 and problem.label_shape == (-1,) else y
    if y.shape != (length(inputs), *with_outputs(problem.label_shape, y.shape[-1])):
        raise InputError(f"{name} has {length(inputs)} inputs, but targets of shape {y.shape}.")
    labels = y.astype(problem.label_dtype)
    if labels.dtype.kind in "biu" and not is_traced(y) and (labels != y).any():
        raise InputError(f"{name}'s targets do not fit the problem's label_dtype, {labels.dtype}.")
    return inputs, _canonical(labels)


def _array(rows: Any, name: str) -> Any:
    if is_traced(rows):
        return jnp.atleast_1d(jnp.asarray(rows))
    check_inputs(x := as_array(rows, name), name, least_axes=1)
    check_width(x, name)
    return x


def _outputs(labels: np.ndarray, problem: Problem) -> tuple[int, ...]:
    """Lists the model's outputs that a task with these labels trains."""
    if problem.has_classes and is_traced(labels):
        raise InputError(
            "The labels are traced, so say which each task has: classes=[[0, 1], ...]."
        )
    if problem.has_classes:
        return tuple(np.unique(labels).tolist())
    return tuple(range(with_outputs(problem.logits_shape, labels.shape[-1])[-1]))


def _canonical(x: Any) -> Any:
    return x.astype(jax.dtypes.canonicalize_dtype(x.dtype)) if x.dtype.kind in "iuf" else x


def _joined(inputs: Sequence[PyTree]) -> PyTree:
    """If any task's inputs are a source, all stay on the host."""
    if not any(isinstance(x, Records) for x in inputs):
        return jax.tree.map(lambda *xs: jnp.asarray(_numpy_for(xs).concatenate(xs)), *inputs)
    readers = (
        x.readers[0] if isinstance(x, Records) else Reader(x, "inputs", False) for x in inputs
    )
    return HostArray(Records(tuple(readers)))  # type: ignore[arg-type]


def _stacked(tasks: dict[int, Examples], problem: Problem) -> Tasks:
    columns, first = [], 0
    for i, (_, y) in tasks.items():
        rows = first + np.arange(len(y))
        columns.append(np.stack([0 * rows, np.full_like(rows, i), rows]))
        first += len(y)
    every, labels = zip(*tasks.values(), strict=True)
    labels = _numpy_for(labels).concatenate(labels)
    inputs, targets = _joined(every), None if problem.has_classes else jnp.asarray(labels)
    made = stack_tasks(columns, Source(inputs, targets=targets, problem=problem))
    if not problem.has_classes:
        return made
    with jax.ensure_compile_time_eval():  # labels that are known stay so, as in `stack_tasks`
        return dataclasses.replace(made, _labels=jnp.asarray(labels, jnp.int32)[made._rows])
