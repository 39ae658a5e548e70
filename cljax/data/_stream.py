"""A sequence of tasks, with their test and validation examples."""

import dataclasses
import itertools
import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from cljax._arrays import take
from cljax._errors import InputError
from cljax.checks import count
from cljax.data._names import hashed_names, names_by_output
from cljax.data._normalize import scale_and_shift
from cljax.data._problem import Problem
from cljax.data._task import Source, Spec, Task

SPLITS = ("train", "test", "validation")


@struct.dataclass
class Tasks:
    """A stream's sequence of tasks, such as `stream.train`. An index, even traced, gives a `Task`.

    Attributes:
      sizes: How many examples each has. They are static, so Python can read them under `jit`.
    """

    _index: jax.Array
    _labels: jax.Array
    _owners: jax.Array
    _rows: jax.Array
    _source: Source
    sizes: tuple[int, ...] = struct.field(pytree_node=False)
    # In a stack whose members' sizes differ: those of each, and which one this is.
    _sizes_by_member: tuple[tuple[int, ...], ...] = struct.field(pytree_node=False, default=())
    _member: jax.Array | None = None

    @property
    def is_stacked(self) -> bool:
        """Whether it has the leading axis of `stack`, which `vmap` takes off."""
        return self._index.ndim > 1

    @property
    def _all_sizes(self) -> np.ndarray:
        """[member, task]. Outside a stack there is one member."""
        return np.array(self._sizes_by_member or [self.sizes], np.int32)

    def _own(self, by_member: np.ndarray) -> jax.Array:
        """This member's entry in a table that was worked out from `_all_sizes`."""
        table = by_member.astype(np.int32)
        return jnp.asarray(table[0]) if self._member is None else jnp.asarray(table)[self._member]

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, i: Any) -> Task:
        if isinstance(i, numbers.Integral) and not -len(self) <= int(i) < len(self):
            raise IndexError(f"There is no task {i} among {len(self)}.")
        refuse_stack(self)
        size = self._own(self._all_sizes)[i]
        rows, targets = self._rows[i], self._source.targets
        labels = self._labels[i] if targets is None else targets[rows]
        return Task(self._index[i], size, labels, self._owners[i], rows, self._source)

    def __iter__(self) -> Iterator[Task]:
        return (self[i] for i in range(len(self)))

    def subset(self, size: int) -> "Tasks":
        """`size` examples of each task, or all if it has fewer. They are the same every time."""
        count("size", size)
        refuse_stack(self)
        size = min(size, max(self.sizes))
        drawn = [
            [np.resize(np.random.default_rng(0).permutation(n)[:size], size) for n in sizes]
            for sizes in self._all_sizes
        ]
        places, columns = self._own(np.array(drawn)), (self._labels, self._owners, self._rows)
        labels, owners, rows = (jnp.take_along_axis(x, places, 1) for x in columns)
        sizes, *each = (
            tuple(min(n, size) for n in x) for x in (self.sizes, *self._sizes_by_member)
        )
        uneven = tuple(each), self._member
        return Tasks(self._index, labels, owners, rows, self._source, sizes, *uneven)


def refuse_stack(tasks: Tasks) -> None:
    if tasks.is_stacked:
        raise InputError(
            f"This is a stack of {len(tasks._index)} streams. Map over it with jax.vmap, or give "
            "training.run the list of streams, one for each seed."
        )


def stack_tasks(tasks: Sequence[np.ndarray], source: Source) -> Tasks:
    """Pads and stacks tasks, each given as three rows: labels, owners, rows of the source."""
    sizes = tuple(task.shape[1] for task in tasks)
    padded = [np.pad(task, ((0, 0), (0, max(sizes) - task.shape[1])), "edge") for task in tasks]
    with jax.ensure_compile_time_eval():  # so that a stream made under `jit` can be rescheduled
        columns = np.stack(padded, 1).astype(np.int32)
        index, labels, owners, rows = jax.device_put((columns[1, :, -1], *columns))
    return Tasks(index, labels, owners, rows, source, sizes)


def unstack_tasks(tasks: Tasks) -> list[np.ndarray]:
    """What `stack_tasks` was given: each task's three rows, without the padding."""
    table = np.stack([tasks._labels, tasks._owners, tasks._rows], 1)
    return [own[:, :size] for own, size in zip(table, tasks.sizes, strict=True)]


@struct.dataclass
class Stream:
    """Tasks to learn in turn. It is a pytree: pass it to a jitted function as an argument.

    Attributes:
      train: One `Task` for each stage of training.
      test: One `Task` for each task.
      validation: The same for held-out training examples, if any were asked for.
      scenario: "task", "domain" or "class".
      classes: The data set's labels in each task.
      outputs: The labels that the stream hands out for them, which index the model's outputs.
      schedule: The tasks that each stage trains on.
      ordered: Whether the order within a stage is part of the stream, and so is never shuffled.
      anchored: The training examples of the tasks that `anchor` has set aside, if any.
    """

    train: Tasks
    test: Tasks
    validation: Tasks | None
    scenario: str = struct.field(pytree_node=False)
    classes: tuple[tuple[Any, ...], ...] = struct.field(pytree_node=False)
    outputs: tuple[tuple[int, ...], ...] = struct.field(pytree_node=False)
    schedule: tuple[tuple[int, ...], ...] = struct.field(pytree_node=False)
    _room: tuple[int, int] = struct.field(pytree_node=False, default=(0, 0))
    ordered: bool = struct.field(pytree_node=False, default=False)
    anchored: Tasks | None = None
    # Whether `classes` are the data's own labels. Otherwise they are only the outputs' numbers.
    _is_named: bool = struct.field(pytree_node=False, default=False)
    # The number by which a method knows each task, if that is not the task's place.
    _numbers: tuple[int, ...] = struct.field(pytree_node=False, default=())
    # In a stack whose members' classes differ: this one's names, as `hashed_names` gives them.
    _member_names: jax.Array | None = None

    @property
    def num_tasks(self) -> int:
        """How many tasks are evaluated. The stages of training may be more or fewer."""
        return len(self.classes)

    @property
    def num_classes(self) -> int:
        """How many outputs a model needs."""
        return max(1 + max(map(max, self.outputs)), self._room[1])

    @property
    def spec(self) -> Spec:
        """What a method's `init` needs: an input's shape, and how many tasks and classes come."""
        first = np.zeros(1, np.int32)

        def batch(tasks: Tasks) -> Any:
            tasks = take(tasks, 0) if tasks.is_stacked else tasks
            return tasks[0].batch(jnp.asarray(first)).inputs

        inputs = jax.eval_shape(batch, self.train)
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), inputs)
        tasks = max(self.num_tasks, self._room[0])
        auto = self.train._source.measured_on is not None
        about: Any = {"problem": self.problem, "auto_scaled": auto, "names": self._names}
        return Spec(one, self.num_classes, tasks, self.scenario, **about)

    @property
    def _names(self) -> tuple[str | None, ...]:
        return names_by_output(self.classes, self.outputs) if self._is_named else ()

    def _hashed_names(self, count: int) -> Any:
        """[output, 2] for `count` outputs. Unlike `spec`, it has a stack's member's own names."""
        if (own := self._member_names) is None:
            return hashed_names(self._names, count)
        return jnp.pad(own[:count], ((0, max(count - len(own), 0)), (0, 0)))

    @property
    def problem(self) -> Problem:
        """What is predicted, with its loss and score."""
        return self.test._source.problem

    @property
    def trained(self) -> np.ndarray:
        """Whether each stage trains on each task, as a table [stage, task] for the metrics."""
        table = np.zeros((len(self.schedule), self.num_tasks), bool)
        for stage, tasks in enumerate(self.schedule):
            table[stage, list(tasks)] = True
        return table

    def with_room(self, *, num_tasks: int, num_classes: int) -> "Stream":
        """The same tasks with a larger `spec`, so that a state can learn others later."""
        own = dataclasses.replace(self, _room=(0, 0))
        count("num_tasks", num_tasks, least=own.num_tasks)
        count("num_classes", num_classes, least=own.num_classes)
        return dataclasses.replace(self, _room=(num_tasks, num_classes))

    def reschedule(self, schedule: Sequence[int | Sequence[int]]) -> "Stream":
        """The same tasks in other stages, each one task or a group that is trained together.

        `[0, 1, 0]` brings task 0 back, and `[[0, 1], 2]` starts with two tasks at once. Inputs that
        were scaled by the first stage are scaled by the new one. A schedule without the old first
        stage's tasks keeps the scale, so that a state which has learnt them can go on.
        """
        stream, first = self._regrouped(schedule), set(self.schedule[0])
        goes_on = self.anchored is not None or first.isdisjoint(itertools.chain(*stream.schedule))
        keeps_scale = goes_on or first == set(stream.schedule[0])
        return stream if keeps_scale else scaled_by_first_stage(stream)

    def _regrouped(self, schedule: Sequence[int | Sequence[int]]) -> "Stream":
        known = {task for stage in self.schedule for task in stage}
        listed = isinstance(schedule, Sequence | np.ndarray) and len(schedule) > 0
        groups = [np.atleast_1d(stage) for stage in schedule] if listed else []
        valid = (g.ndim == 1 and g.dtype.kind in "iu" and known >= set(g.tolist()) for g in groups)
        if not listed or not all(valid):
            raise InputError(
                f"A schedule is a list of tasks among {sorted(known)}, got {schedule!r}."
            )
        old = self.train
        if old.is_stacked or old._member is not None or isinstance(old._labels, jax.core.Tracer):
            raise InputError("A stream that is traced or stacked cannot be rescheduled any more.")
        by_stage = unstack_tasks(old)
        first = {task: i for i, own in reversed([*enumerate(self.schedule)]) for task in own}

        def examples(task: int) -> np.ndarray:
            columns = by_stage[first[task]]
            return columns[:, columns[1] == task]

        stages = tuple(tuple(group.tolist()) for group in groups)
        joined = [np.concatenate([examples(task) for task in stage], 1) for stage in stages]
        train = stack_tasks(joined, old._source)
        ordered = self.ordered and max(map(len, stages)) == 1
        return dataclasses.replace(self, train=train, schedule=stages, ordered=ordered)

    def anchor(self, tasks: Sequence[int]) -> "Stream":
        """The same stream, in which these tasks are taken as learnt already, and never trained on.

        Before the first stage, each begins and ends with no step between. So a method takes its
        Fisher, teacher or stored examples from them, and guards what a pretrained model knows.
        """
        if self.anchored is not None:
            raise InputError("This stream has anchored tasks already. Name all of them at once.")
        anchored = self._regrouped(tasks).train
        rest = ([task for task in stage if task not in tasks] for stage in self.schedule)
        if not (stages := [stage for stage in rest if stage]):
            raise InputError("Every task is anchored, so none is left to train on.")
        return dataclasses.replace(self._regrouped(stages), anchored=anchored)

    def joint(self) -> "Stream":
        """All tasks in one stage: the upper bound."""
        return self.reschedule([sorted({task for stage in self.schedule for task in stage})])

    def cumulative(self) -> "Stream":
        """Each stage with the tasks of all before it: incremental joint training."""
        so_far = itertools.accumulate(self.schedule)
        # A stage takes the index of its last task, so the newest one stays last.
        return self.reschedule([list(dict.fromkeys(tasks[::-1]))[::-1] for tasks in so_far])


def scaled_by_first_stage(stream: Stream) -> Stream:
    """Measures the scale anew, if it is one that follows the first stage's training examples."""
    source = stream.train._source
    # Permuted and rotated tasks all have the same examples.
    if source.measured_on != "first stage" or source.pixels is not None or source.scale is None:
        return stream
    x = np.asarray(source.inputs) if source.host is None else source.host
    rows = np.unique(np.asarray(stream.train._rows)[0])
    scale, shift = scale_and_shift(x, "always", source.scale.dtype, rows)

    def scaled(tasks: Tasks) -> Tasks:
        own = dataclasses.replace(tasks._source, scale=scale, shift=shift)
        return dataclasses.replace(tasks, _source=own)

    splits: Any = {
        name: scaled(own) for name in SPLITS if (own := getattr(stream, name)) is not None
    }
    return dataclasses.replace(stream, **splits)
