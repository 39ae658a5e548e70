"""The pieces of one stage of training, shared by `train` and `run` so that they agree."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cljax import _checks
from cljax._arrays import blank, same_form
from cljax._errors import InputError
from cljax.data import Batch, Stream, Task
from cljax.data._stream import refuse_stack
from cljax.methods import Method
from cljax.methods._core.frozen import join_frozen, split_frozen
from cljax.training._evaluate import evaluate, held_out
from cljax.training._monitor import Monitor
from cljax.training._recorder import Recorder
from cljax.training._result import Failure, Result
from cljax.training._seed_streams import SeedStreams

BEGIN, SHUFFLE, STEP, END = range(4)  # what a stage's keys are for

_MOST = 2**31 - 1  # steps and places are counted in int32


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
    totals: dict[str, jax.Array]  # of each reported scalar, weighted by the batch's examples
    examples: jax.Array
    failed_at: jax.Array  # the first step whose loss was not finite, or −1
    log: Any  # the monitor's readings, if there is one


class Evaluation(NamedTuple):
    """Of every task, at one moment."""

    accuracy: jax.Array
    reading: Any


class Outcome(NamedTuple):
    """What a finished stage adds to the result."""

    accuracy: jax.Array
    info: dict[str, jax.Array]
    failed_at: jax.Array
    log: Any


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
    ) -> None:
        if epochs is not None and steps is not None:
            raise InputError("Give epochs or steps, not both.")
        _checks.count("epochs", 1 if epochs is None else epochs)
        _checks.count("steps", 1 if steps is None else steps)
        refuse_stack(held_out(stream, evaluate_on))
        if not isinstance(monitor, Monitor | None):
            raise InputError(f"monitor must be a training.Monitor, got {monitor!r}.")
        self.method, self.evaluate_on = method, evaluate_on
        self.scored_sizes = held_out(stream, evaluate_on)._all_sizes  # [member, task]
        self.batch_sizes = _batch_sizes(batch_size, len(stream.train))
        sizes = stream.train._all_sizes.astype(object)  # Python's integers do not overflow
        self.per_epoch_by_member = -(-sizes // np.array(self.batch_sizes, object))
        self.totals_by_member = (epochs or 1) * self.per_epoch_by_member
        if steps is not None:
            self.totals_by_member = np.full_like(sizes, steps)
        self.per_epoch = [int(n) for n in self.per_epoch_by_member.max(0)]
        self.totals = [int(n) for n in self.totals_by_member.max(0)]
        if max(self.batch_sizes) > _MOST or sum(self.totals) > _MOST:
            raise InputError(f"A run takes at most {_MOST:,} steps, and as many examples a batch.")
        self.trained = tuple(map(tuple, stream.trained.tolist()))
        self.recorder = (
            Recorder(monitor, method, stream, evaluate_on, self.totals) if monitor else None
        )
        self._step = jax.jit(method.step)  # so that `begin` and `step` share one trace

    def length(self, stream: Stream, stage: Any) -> tuple[jax.Array, jax.Array]:
        """This stream's steps in an epoch and in the whole stage."""
        own = stream.train._own
        return own(self.per_epoch_by_member)[stage], own(self.totals_by_member)[stage]

    def places(self, stream: Stream, stage: Any, n: Any, batch_size: int) -> jax.Array:
        """Those of the epoch's order that step `n` of the stage trains on."""
        return n % self.length(stream, stage)[0] * batch_size + jnp.arange(batch_size)

    def init(self, key: jax.Array, stream: Stream, given: Any = None) -> tuple[Any, Any]:
        """The state, and apart from it any frozen weights."""
        state, frozen = split_frozen(self.method.init(jax.random.fold_in(key, 0), stream.spec))
        if given is None:
            return state, frozen
        given, weights = split_frozen(given)
        return same_form(given, state, "A given state"), weights or frozen

    def evaluate(self, state: Any, shared: Shared) -> Evaluation:
        state, stream = join_frozen(state, shared.frozen), shared.stream
        reading = self.recorder and self.recorder.read(state, stream)
        if self.recorder and reading and self.recorder.monitor.examples is None:
            return Evaluation(reading.by_task["accuracy"], reading)
        return Evaluation(evaluate(self.method, state, stream, self.evaluate_on), reading)

    def begin(self, state: Any, key: jax.Array, shared: Shared, stage: Any) -> Progress:
        task, state = shared.stream.train[stage], join_frozen(state, shared.frozen)
        state = self.method.begin_task(state, task, stage_key(key, stage, BEGIN))
        info = self._step.eval_shape(state, task.batch(jnp.arange(self.batch_sizes[0])), key)[1]
        totals = {
            k: jnp.zeros(v.shape, jnp.promote_types(v.dtype, "float32")) for k, v in info.items()
        }
        log = self.recorder and self.recorder.empty(state, shared.stream)
        no_examples = jnp.zeros((), jnp.float32)
        return Progress(split_frozen(state)[0], totals, no_examples, jnp.int32(-1), log)

    def shuffle(self, key: jax.Array, task: Task, stage: Any, epoch: Any) -> jax.Array:
        return task.shuffle(jax.random.fold_in(stage_key(key, stage, SHUFFLE), epoch))

    def step(
        self,
        progress: Progress,
        key: jax.Array,
        shared: Shared,
        stage: Any,
        batch: Batch,
        n: Any,
    ) -> Progress:
        """Step `n` of the stage."""
        before = join_frozen(progress.state, shared.frozen)
        key = jax.random.fold_in(stage_key(key, stage, STEP), n)
        state, info = self._step(before, batch, key)
        count = batch.mask.sum().astype(jnp.float32)
        totals = {name: total + count * info[name] for name, total in progress.totals.items()}
        fails = (progress.failed_at < 0) & ~jnp.isfinite(info["loss"])
        failed_at = jnp.where(fails, n, progress.failed_at).astype(jnp.int32)
        after = Progress(split_frozen(state)[0], totals, progress.examples + count, failed_at, None)
        if (self.totals_by_member != self.totals).any():
            due = n < self.length(shared.stream, stage)[1]
            after = optax.tree.where(due, after, progress._replace(log=None))
        # It reads the step's input, so the compiler sees the same users of the step's output.
        log = self.recorder and self.recorder.note(progress.log, before, shared.stream, stage, n)
        return after._replace(log=log)

    def end(self, progress: Progress, key: jax.Array, shared: Shared, stage: Any) -> Any:
        state, task = join_frozen(progress.state, shared.frozen), shared.stream.train[stage]
        return split_frozen(self.method.end_task(state, task, stage_key(key, stage, END)))[0]

    def outcome(self, progress: Progress, last: Evaluation, stage: Any) -> Outcome:
        # The last update is followed by no loss, so only the evaluation can show that it failed.
        total = jnp.array(self.totals, jnp.int32)[stage]
        late = jnp.where(jnp.isnan(last.accuracy).any(), total, -1)
        failed_at = jnp.where(progress.failed_at < 0, late, progress.failed_at).astype(jnp.int32)
        info = {name: total / progress.examples for name, total in progress.totals.items()}
        log = self.recorder and self.recorder.close(progress.log, last.reading)
        return Outcome(last.accuracy, info, failed_at, log)

    def result(self, state: Any, first: Evaluation, outcomes: Outcome) -> Result:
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
        return Result(state, *figures, self.trained, self.evaluate_on, sizes)

    def outline(self, key: jax.Array, stream: Stream) -> Result:
        """A result of the right shapes but for `info`, with no training. For `eval_shape`."""
        state, frozen = self.init(key, stream)
        first = self.evaluate(state, Shared(stream, frozen))
        log = self.recorder and self.recorder.empty(join_frozen(state, frozen), stream)
        outcomes = blank(Outcome(first.accuracy, {}, jnp.int32(0), log), (len(self.totals),))
        return self.result(state, first, outcomes)


def _batch_sizes(given: Any, stages: int) -> list[int]:
    sizes = list(given) if isinstance(given, list | tuple | np.ndarray) else [given] * stages
    if len(sizes) != stages:
        raise InputError(
            f"batch_size must be one number, or one for each of the {stages} stages, got {given!r}."
        )
    for size in sizes:
        _checks.count("batch_size", size)
    return [int(size) for size in sizes]


def stage_key(key: jax.Array, stage: Any, purpose: int) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(key, stage + 1), purpose)
