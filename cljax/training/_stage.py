"""The pieces of one stage of training, shared by `train` and `run` so that they agree."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cljax import _checks
from cljax._arrays import blank, drop_weak_types, same_form, select, waiting_for
from cljax._errors import InputError
from cljax.data import Stream, Task
from cljax.data._problem import targets_in
from cljax.data._stream import refuse_stack
from cljax.methods import Method, State
from cljax.methods._core.classes import NO_TASK
from cljax.methods._core.frozen import join_frozen, split_frozen
from cljax.training._evaluate import held_out, mean_over_tasks, online_scores, task_means
from cljax.training._monitor import Monitor
from cljax.training._order import BEGIN, END, MOST, Epochs, Line, stage_key
from cljax.training._recorder import Recorder
from cljax.training._result import Failure, Result
from cljax.training._scope import limited_scope
from cljax.training._seed_streams import SeedStreams

Diagnose = Callable[[Any, Task], dict[str, jax.Array]]


class Shared(NamedTuple):
    """What all seeds and stages read, and no loop carries."""

    stream: Stream
    frozen: Any  # a model's frozen weights, or None
    by_seed: SeedStreams | None = None  # if each seed has its own stream. `stream` is the first's.

    def of(self, seed: jax.Array) -> "Shared":
        """With this seed's stream."""
        return Shared(self.by_seed.of(self.stream, seed), self.frozen) if self.by_seed else self


class Progress(NamedTuple):
    """A stage, part of the way through."""

    state: Any  # without the frozen weights
    totals: dict[str, jax.Array]  # of each reported scalar, weighted by the batch's real targets
    examples: jax.Array
    failed_at: jax.Array  # the first step whose loss was not finite, or −1
    log: Any  # the monitor's readings, if there is one
    online: Any = None  # the sum of the online scores, and their number
    diagnosis: Any = None  # from the stage's start


class Evaluation(NamedTuple):
    """Of every task at one moment, or with a `Scope` of the stage's own, as one mean."""

    accuracy: jax.Array
    reading: Any
    row: Any = None  # with a `Scope`: of every task if that is due, and else NaN
    loss: Any = None  # if the problem has a `count`. A `row` is then [2, task], with the loss last.


class Outcome(NamedTuple):
    """What a finished stage adds to the result."""

    accuracy: jax.Array
    info: dict[str, jax.Array]
    failed_at: jax.Array
    log: Any
    scored: Any = None  # how many examples the online accuracy is of
    loss: Any = None


class Stages:
    """The plan of a run, and the pure functions that begin, step through and end each stage.

    Every key is folded from the run's by stage, purpose and number, and none is split. `stage` may
    be traced, so a batch size, which is static, is passed beside it.

    The members of a stack may differ in their numbers of steps. `per_epoch` and `totals` then hold
    the largest, and a member that has taken its own steps stands still.
    """

    def __init__(
        self,
        method: Method,
        stream: Stream,
        epochs: int | None = None,
        steps: int | None = None,
        batch_size: int | Sequence[int] = 128,
        evaluate_on: str = "test",
        monitor: Monitor | None = None,
        boundaries: bool = True,
        shuffle: bool = True,
        eval_online: bool | None = None,
        eval_tasks: str = "all",
        eval_stages: int = 1,
        diagnose: Diagnose | None = None,
    ) -> None:
        if epochs is not None and steps is not None:
            raise InputError("Give epochs or steps, not both.")
        _checks.count("epochs", 1 if epochs is None else epochs)
        _checks.count("steps", 1 if steps is None else steps)
        self.online = not boundaries if eval_online is None else eval_online
        flags = {"boundaries": boundaries, "shuffle": shuffle, "eval_online": self.online}
        for name, value in flags.items():
            _checks.flag(name, value)
        refuse_stack(held_out(stream, evaluate_on))
        if not isinstance(monitor, Monitor | None):
            raise InputError(f"monitor must be a training.Monitor, got {monitor!r}.")
        if stream.anchored is not None and not boundaries:
            raise InputError("An anchored task begins and ends, so it needs boundaries.")
        self.method, self.evaluate_on = method, evaluate_on
        self.boundaries, self.diagnose = boundaries, diagnose
        self._is_sequence = stream.problem.is_sequence
        self.scored_sizes = held_out(stream, evaluate_on)._all_sizes  # [member, task]
        self.batch_sizes = _batch_sizes(batch_size, len(stream.train))
        self.batches = (Epochs if boundaries else Line)(
            stream, epochs or 1, steps, self.batch_sizes, shuffle and not stream.ordered
        )
        self.per_epoch = [int(n) for n in self.batches.per_epoch.max(0)]
        self.totals = [int(n) for n in self.batches.totals.max(0)]
        if max(self.batch_sizes) > MOST or sum(self.totals) > MOST:
            raise InputError(f"A run takes at most {MOST:,} steps, and as many examples a batch.")
        self.scope = scope = limited_scope(stream, eval_tasks, eval_stages, monitor)
        trained = scope.trained(stream.num_tasks) if scope else stream.trained
        self.trained = tuple(map(tuple, trained.tolist()))
        self.recorder = (
            Recorder(monitor, method, stream, evaluate_on, self.totals, boundaries, scope)
            if monitor
            else None
        )
        self._step = jax.jit(method.step)  # so that `begin` and `step` share one trace

    def init(self, key: jax.Array, stream: Stream, given: Any = None) -> tuple[Any, Any]:
        """The state, and apart from it any frozen weights."""
        spec = dataclasses.replace(stream.spec, boundaries=self.boundaries)
        state, frozen = split_frozen(self.method.init(jax.random.fold_in(key, 0), spec))
        if given is not None:
            given, weights = split_frozen(given)
            if not self.boundaries and isinstance(given, State):
                given = given._replace(task=jnp.int32(NO_TASK))
            state, frozen = same_form(given, state, "A given state"), weights or frozen
        for number, task in enumerate(stream.anchored or ()):
            task, own = dataclasses.replace(task, anchored=True), stage_key(key, -1, number)
            begun = self.method.begin_task(
                join_frozen(state, frozen), task, stage_key(own, 0, BEGIN)
            )
            state = split_frozen(self.method.end_task(begun, task, stage_key(own, 0, END)))[0]
        return state, frozen

    def evaluate(self, state: Any, shared: Shared, stage: Any) -> Evaluation:
        """At the stage's end. Stage −1 is before any training."""
        state, stream = join_frozen(state, shared.frozen), shared.stream
        tasks, has_loss = held_out(stream, self.evaluate_on), stream.problem.count is not None
        means = functools.partial(task_means, self.method, state, stream, tasks, {})
        reading = self.recorder and self.recorder.read(state, stream, stage)
        if self.recorder and reading and self.recorder.monitor.examples is None:
            found = reading.by_task
        elif self.scope:
            found = mean_over_tasks(means(own := self.scope.tasks_of(stage)), own)
        else:
            found = means()
        accuracy = found["accuracy"]
        if not self.scope:
            return Evaluation(accuracy, reading, loss=found["loss"] if has_loss else None)

        def of_all() -> jax.Array:
            every = means()
            return jnp.stack([every["accuracy"], every["loss"]]) if has_loss else every["accuracy"]

        due = self.scope.row_of(stage) >= 0
        row = jax.lax.cond(due, of_all, lambda: blank(accuracy[0], (2,) * has_loss + (len(tasks),)))
        return Evaluation(jnp.where(due & jnp.isnan(row).any(), jnp.nan, accuracy), reading, row)

    def begin(self, state: Any, key: jax.Array, shared: Shared, stage: Any) -> Progress:
        task, state = shared.stream.train[stage], join_frozen(state, shared.frozen)
        diagnosis = self._diagnosis(state, task)
        if self.boundaries:
            state = self.method.begin_task(state, task, stage_key(key, stage, BEGIN))
        info = self._step.eval_shape(state, task.batch(jnp.arange(self.batch_sizes[0])), key)[1]
        totals = {
            k: jnp.zeros(v.shape, jnp.promote_types(v.dtype, "float32")) for k, v in info.items()
        }
        log = self.recorder and self.recorder.empty(state, shared.stream)
        zero = jnp.zeros((), jnp.float32)
        online = jnp.zeros(2, jnp.float32) if self.online else None
        return Progress(split_frozen(state)[0], totals, zero, jnp.int32(-1), log, online, diagnosis)

    def stepper(
        self, key: jax.Array, shared: Shared, stage: Any, batch_size: int
    ) -> Callable[..., Progress]:
        """`step(progress, order, n, stored)` takes step `n`. `stored` are inputs already read."""
        stream = shared.stream
        read = self.batches.reader(stream, stage, batch_size)

        def step(progress: Progress, order: Any, n: Any, stored: Any = None) -> Progress:
            before = join_frozen(progress.state, shared.frozen)
            batch, first = read(order, n, stored)
            online = progress.online
            if self.online:
                scores = online_scores(self.method, before, stream, stage, batch)
                counts = targets_in(batch._replace(mask=first), stream.problem)
                sums = [jnp.sum(scores * counts, where=first), counts.sum()]
                online += jnp.array(sums, jnp.float32)
                batch = batch._replace(mask=waiting_for(abs(online[0]), batch.mask))
            state, info = self._step(before, batch, self.batches.step_key(key, stream, stage, n))
            count = targets_in(batch, stream.problem).sum().astype(jnp.float32)
            fails = (progress.failed_at < 0) & ~jnp.isfinite(info["loss"])
            after = progress._replace(
                state=split_frozen(state)[0],
                totals={k: total + count * info[k] for k, total in progress.totals.items()},
                examples=progress.examples + count,
                failed_at=jnp.where(fails, n, progress.failed_at).astype(jnp.int32),
                log=None,
                online=online,
            )
            if (self.batches.totals != self.totals).any():
                due = n < self.batches.length(stream, stage)[1]
                after = optax.tree.where(due, after, progress._replace(log=None))
            # It reads the step's input, so the compiler sees the same users of the step's output.
            log = self.recorder and self.recorder.note(progress.log, before, stream, stage, n)
            return after._replace(log=log)

        return step

    def end(self, progress: Progress, key: jax.Array, shared: Shared, stage: Any) -> Any:
        if not self.boundaries:
            return progress.state
        state, task = join_frozen(progress.state, shared.frozen), shared.stream.train[stage]
        return split_frozen(self.method.end_task(state, task, stage_key(key, stage, END)))[0]

    def outcome(self, progress: Progress, last: Evaluation, stage: Any) -> Outcome:
        # The last update is followed by no loss, so only the evaluation can show that it failed.
        total = jnp.array(self.totals, jnp.int32)[stage]
        late = jnp.where(jnp.isnan(last.accuracy).any(), total, -1)
        failed_at = jnp.where(progress.failed_at < 0, late, progress.failed_at).astype(jnp.int32)
        info = {name: _mean(total, progress.examples) for name, total in progress.totals.items()}
        info |= progress.diagnosis or {}
        scored = None
        if self.online:
            info["online_accuracy"], scored = _mean(*progress.online), progress.online[1]
        log = self.recorder and self.recorder.close(progress.log, last.reading)
        return Outcome(last.accuracy, info, failed_at, log, scored, last.loss)

    def no_rows(self, first: Evaluation) -> Any:
        """Room for the evaluations of all tasks, if those are not the outcomes' own."""
        return self.scope and blank(first.row, (len(self.scope.evaluated),))

    def result(self, state: Any, first: Evaluation, outcomes: Outcome, rows: Any) -> Result:
        """One seed's result, from its stages' stacked outcomes."""
        failed = jnp.cumsum(outcomes.failed_at >= 0) > 0
        stage = jnp.argmax(failed).astype(jnp.int32)
        failure = Failure(jnp.where(failed[-1], stage, -1), outcomes.failed_at[stage])
        accuracy = jnp.where(failed[:, None], jnp.nan, outcomes.accuracy)
        curves = None
        if self.recorder:
            curves = self.recorder.curves(first.reading, outcomes.log, failure, self.trained)
        figures = accuracy, first.accuracy, outcomes.info, failure, curves
        sizes = jnp.asarray(self.scored_sizes[0])  # a caller that has members puts theirs in
        result = Result(state, *figures, self.trained, self.evaluate_on, sizes, outcomes.scored)
        result = dataclasses.replace(result, is_sequence=self._is_sequence)
        if not self.scope:
            loss = (
                None if first.loss is None else jnp.where(failed[:, None], jnp.nan, outcomes.loss)
            )
            return dataclasses.replace(result, loss=loss, initial_loss=first.loss)
        rows, initial = select(~failed[np.array(self.scope.evaluated)], rows, jnp.nan), first.row
        if initial.ndim > 1:
            result = dataclasses.replace(result, loss=rows[:, 1], initial_loss=initial[1])
            rows, initial = rows[:, 0], initial[0]
        return dataclasses.replace(
            result,
            accuracy=rows,
            initial_accuracy=initial,
            learning_accuracy=accuracy[:, 0],
            evaluated=self.scope.evaluated,
            schedule=self.scope.schedule,
        )

    def outline(self, key: jax.Array, stream: Stream) -> Result:
        """A result of the right shapes but for a step's `info`, with no training."""
        state, frozen = self.init(key, stream)
        first, whole = self.evaluate(state, Shared(stream, frozen), -1), join_frozen(state, frozen)
        log = self.recorder and self.recorder.empty(whole, stream)
        online = jnp.ones(2, jnp.float32) if self.online else None
        diagnosis = self._diagnosis(whole, stream.train[0])
        progress = Progress(state, {}, jnp.float32(1), jnp.int32(0), log, online, diagnosis)
        outcomes = blank(self.outcome(progress, first, 0), (len(self.totals),))
        return self.result(state, first, outcomes, self.no_rows(first))

    def _diagnosis(self, state: Any, task: Task) -> dict[str, jax.Array] | None:
        if self.diagnose is None:
            return None
        if not isinstance(found := self.diagnose(state, task), dict):
            raise InputError(f"diagnose must give a dict of arrays, got {found!r}.")
        return drop_weak_types(found)


def _mean(total: jax.Array, count: jax.Array) -> jax.Array:
    """NaN for a stage with no step, which leaves a gradient finite."""
    return jnp.where(count > 0, total / jnp.maximum(count, 1), jnp.nan)


def _batch_sizes(given: Any, stages: int) -> list[int]:
    sizes = list(given) if isinstance(given, list | tuple | np.ndarray) else [given] * stages
    if len(sizes) != stages:
        raise InputError(
            f"batch_size must be one number, or one for each of the {stages} stages, got {given!r}."
        )
    for size in sizes:
        _checks.count("batch_size", size)
    return [int(size) for size in sizes]
