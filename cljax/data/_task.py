"""What a method sees of the data: a capacity, a task, a batch."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from cljax import checks
from cljax._arrays import length, take
from cljax._batch import Batch, checked_weights
from cljax._errors import InputError
from cljax.data._host import HostArray
from cljax.data._names import name_of
from cljax.data._problem import Problem, with_outputs
from cljax.typing import PyTree

SCENARIOS = ("task", "domain", "class")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Spec:
    """The capacity for which a method allocates its state. Not all of it need be used.

    Attributes:
      inputs: One example without a batch axis, as a pytree of arrays or `jax.ShapeDtypeStruct`.
      num_classes: The model's outputs, for all tasks together.
      num_tasks: Tasks are numbered from 0 up to this.
      scenario: "task" if `predict` may use the task's index. With "domain" or "class" it may not.
      regression: Whether a label is a vector of `num_classes` real targets.
      problem: What is predicted. By default a classification, or as `regression` says.
      boundaries: False says that `begin_task` and `end_task` will never be called. `init` then
        refuses a method that needs them.
      auto_scaled: Whether the stream scales inputs by their own mean and deviation. A pretrained
        network refuses that, since it needs those of its training.
      names: Each output's class, or None where that is not known. A state remembers them.
    """

    inputs: PyTree
    num_classes: int
    num_tasks: int
    scenario: str = "class"
    regression: bool = False
    problem: Problem = Problem.classification()
    boundaries: bool = True
    auto_scaled: bool = False
    names: tuple[Any, ...] = dataclasses.field(default=(), repr=False)

    def __post_init__(self) -> None:
        checks.count("num_classes", self.num_classes)
        checks.count("num_tasks", self.num_tasks)
        checks.choice("scenario", self.scenario, SCENARIOS)
        checks.flag("boundaries", self.boundaries)
        if self.scenario == "task" and not self.boundaries:
            raise InputError(
                "Task-IL names each example's task, so it needs boundaries. Without them, the "
                "scenario is class or domain."
            )
        problem = stated_problem(self.problem, self.regression)
        object.__setattr__(self, "problem", problem)
        object.__setattr__(self, "regression", problem.likelihood == "gaussian")
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)),
            self.inputs,
        )
        object.__setattr__(self, "inputs", shapes)
        names = tuple(None if label is None else name_of(label) for label in self.names)
        object.__setattr__(self, "names", names)

    def __hash__(self) -> int:
        return hash((*jax.tree.leaves(self.inputs), self.num_classes, self.num_tasks))

    def with_room_for(self, *, num_classes: int = 1, num_tasks: int = 1) -> "Spec":
        """Doubles each capacity until it holds so many, so that `methods.grow` is seldom needed."""

        def doubled(name: str, wanted: int) -> int:
            checks.count(name, wanted)
            return getattr(self, name) << (-(-int(wanted) // getattr(self, name)) - 1).bit_length()

        classes, tasks = doubled("num_classes", num_classes), doubled("num_tasks", num_tasks)
        return dataclasses.replace(self, num_classes=classes, num_tasks=tasks)

    def zeros(self, size: int) -> PyTree:
        """A batch of `size` inputs, all zero."""
        return jax.tree.map(lambda x: jnp.zeros((size, *x.shape), x.dtype), self.inputs)


def stated_problem(problem: Problem, regression: bool) -> Problem:
    """`regression=True` is short for `problem=Problem.regression()`."""
    checks.flag("regression", regression)
    if not isinstance(problem, Problem):
        raise InputError(f"problem must be a data.Problem, got {problem!r}.")
    if not regression or problem.likelihood == "gaussian":
        return problem
    if problem != Problem.classification():
        raise InputError(f"regression=True contradicts the problem {problem.name}.")
    return Problem.regression()


@struct.dataclass
class Source:
    """Inputs as they are stored, and how a batch of them is made ready for a model."""

    inputs: PyTree
    scale: jax.Array | None = None  # by channel or column; [task, column] if those are permuted
    shift: jax.Array | None = None
    pixels: jax.Array | None = None  # [task, pixel]: where to read; past the end gives black
    targets: jax.Array | None = None  # the labels by row, where they are not classes
    problem: Problem = struct.field(pytree_node=False, default=Problem.classification())
    # Whether a row is a window of text, in which each token is the label of the one before.
    is_text: bool = struct.field(pytree_node=False, default=False)
    # What the scale was measured on: "first stage", "all" training examples, or None if it was not.
    measured_on: str | None = struct.field(pytree_node=False, default=None)
    weights: jax.Array | None = None  # of the examples, by row
    target_scale: jax.Array | None = None  # what the targets were divided by, if they were

    @property
    def host(self) -> np.ndarray | None:
        return self.inputs.array if isinstance(self.inputs, HostArray) else None

    def read(self, rows: jax.Array) -> PyTree:
        return take(self.inputs, rows) if self.host is None else self.inputs.read(rows)

    def weights_of(self, rows: jax.Array) -> jax.Array | None:
        return None if self.weights is None else self.weights[rows]

    def examples(self, stored: PyTree, labels: jax.Array, tasks: jax.Array) -> tuple[Any, Any]:
        """The inputs and the labels of rows that have been read."""
        if self.is_text:  # a token that is context and no label is stored as its complement
            inputs = jnp.where(stored < 0, ~stored, stored)
            return inputs[:, :-1], jnp.maximum(stored[:, 1:], -1)
        return self.prepare(stored, tasks), labels

    def prepare(self, x: PyTree, tasks: jax.Array) -> PyTree:
        if self.pixels is not None:
            flat = x.reshape(len(x), self.pixels.shape[1], -1)
            where = self.pixels[tasks][..., None]
            x = jnp.take_along_axis(flat, where, 1, mode="fill", fill_value=0).reshape(x.shape)
        if self.scale is None or self.shift is None:
            return x
        own = (a[tasks] if a.ndim == 2 else a for a in (self.scale, self.shift))
        x, scale, shift = jnp.broadcast_arrays(x, *own)
        return x.astype(scale.dtype) * scale + shift


@struct.dataclass
class Task:
    """One task's examples, padded to a capacity so that all of a stream's tasks share a shape.

    Attributes:
      index: The task's number.
      size: How many of the places hold an example.
      labels: The label at each place. Those of `data.text` come only with a `batch`.
      owners: The task that each example belongs to. It is `index`, unless tasks were joined.
      anchored: Whether it begins and ends with no step between, as `Stream.anchor` asks.
    """

    index: jax.Array
    size: jax.Array
    labels: jax.Array
    owners: jax.Array
    _rows: jax.Array
    _source: Source
    anchored: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def from_arrays(
        cls,
        inputs: PyTree,
        labels: ArrayLike,
        index: ArrayLike = 0,
        *,
        problem: Problem | None = None,
        weights: ArrayLike | None = None,
    ) -> "Task":
        """A task from inputs that are ready for the model, their labels, and any `weights`.

        With no `problem`, labels must be integers, which are classes, or a regression's rows.
        """
        labels, size = jnp.asarray(labels), length(inputs)
        real = jnp.issubdtype(labels.dtype, jnp.floating)
        if problem is None:
            problem = Problem.regression() if real else Problem.classification()
        shape = (size, *with_outputs(problem.label_shape, labels.shape[-1] if labels.ndim else 0))
        whole = jnp.issubdtype(labels.dtype, jnp.integer)
        if labels.shape != shape or not size or (problem.has_classes and not whole):
            raise InputError(
                "A task needs one integer label, a row of real targets or a label of its problem's "
                f"shape for each of at least one input: got {size} inputs and {labels.dtype} "
                f"labels of shape {labels.shape}."
            )
        index = jnp.asarray(index, jnp.int32)
        rows = jnp.arange(size, dtype=jnp.int32)
        weights = None if weights is None else checked_weights(weights, size, "weights")
        source = Source(jax.tree.map(jnp.asarray, inputs), problem=problem, weights=weights)
        labels = labels if real else labels.astype(problem.label_dtype)
        return cls(index, jnp.int32(size), labels, jnp.full(size, index), rows, source)

    @property
    def problem(self) -> Problem:
        """What its labels mean."""
        return self._source.problem

    @property
    def capacity(self) -> int:
        """How many places it has, padding included. The first `size` of them hold examples."""
        return self.owners.shape[-1]

    @property
    def mask(self) -> jax.Array:
        """Which places hold an example."""
        return jnp.arange(self.capacity) < self.size

    @property
    def weights(self) -> jax.Array | None:
        """The weight at each place, as in `Batch`, or None if none were given."""
        return self._source.weights_of(self._rows)

    def batch(self, places: jax.Array, order: jax.Array | None = None) -> Batch:
        """The examples at `places`, optionally of a shuffled `order`.

        Places past the end are masked. They repeat real examples, which keeps a batch
        normalisation's statistics sensible.
        """
        return self._batch(places, order, None)

    def _batch(self, places: jax.Array, order: jax.Array | None, stored: PyTree) -> Batch:
        """`stored` are the examples' inputs, if they have been read already."""
        at = self._locate(places, order)
        owners = self.owners[at]
        stored = self._source.read(self._rows[at]) if stored is None else stored
        inputs, labels = self._source.examples(stored, self.labels[at], owners)
        weight = self._source.weights_of(self._rows[at])
        return Batch(inputs, labels, owners, places < self.size, weight=weight)

    def _locate(self, places: jax.Array, order: jax.Array | None) -> jax.Array:
        at = places % self.size
        return at if order is None else order[at]

    def _source_rows(self, places: jax.Array, order: jax.Array) -> jax.Array:
        """The rows of the source that `batch` would read."""
        return self._rows[self._locate(places, order)]

    def shuffle(self, key: jax.Array) -> jax.Array:
        """A random order of the examples, with the padding last."""
        noise = jax.random.bits(key, (self.capacity,), jnp.uint32)
        noise = jnp.where(self.mask, noise, jnp.uint32(2**32 - 1))
        return jnp.argsort(noise, stable=True).astype(jnp.int32)

    def batches(self, key: jax.Array, batch_size: int) -> Iterator[Batch]:
        """One shuffled epoch, for a loop in Python."""
        checks.count("batch_size", batch_size)
        order = self.shuffle(key)
        for start in range(0, int(self.size), batch_size):
            yield _batch(self, jnp.arange(start, start + batch_size), order)


_batch = jax.jit(Task.batch)
