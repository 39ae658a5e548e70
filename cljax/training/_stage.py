"""The pieces of one stage of training, shared by `train` and `run` so that they agree."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax import _checks
from cljax._arrays import blank, same_form
from cljax._errors import InputError
from cljax.data import Stream, Task
from cljax.methods import Method
from cljax.training._evaluate import evaluate, held_out
from cljax.training._monitor import Monitor
from cljax.training._recorder import Recorder
from cljax.training._result import Failure, Result


class Progress(NamedTuple):
    state: Any
    totals: dict[str, jax.Array]  # of each reported scalar, weighted by the batch's examples
    examples: jax.Array
    failed_at: jax.Array  # the first step whose loss was not finite, or −1
    log: Any  # the monitor's readings, if there is one


class Evaluation(NamedTuple):
    accuracy: jax.Array
    reading: Any


class Outcome(NamedTuple):
    accuracy: jax.Array
    info: dict[str, jax.Array]
    failed_at: jax.Array
    log: Any


class Stages:
    """Every key is folded from the run's by stage, purpose and number, and none is split.

    `stage` may be traced, so a batch size, which is static, is passed beside it.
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
        held_out(stream, evaluate_on)
        if not isinstance(monitor, Monitor | None):
            raise InputError(f"monitor must be a training.Monitor, got {monitor!r}.")
        self.method, self.evaluate_on = method, evaluate_on
        self.batch_sizes = _batch_sizes(batch_size, len(stream.train))
        pairs = zip(stream.train.sizes, self.batch_sizes, strict=True)
        self.per_epoch = [-(-size // batch) for size, batch in pairs]
        self.totals = [steps or (epochs or 1) * epoch for epoch in self.per_epoch]
        self.trained = tuple(map(tuple, stream.trained.tolist()))
        self.recorder = (
            Recorder(monitor, method, stream, evaluate_on, self.totals) if monitor else None
        )
        self._step = jax.jit(method.step)  # so that `begin` and `step` share one trace

    def length(self, stage: Any) -> tuple[jax.Array, jax.Array]:
        """The steps in an epoch and in the whole stage."""
        return jnp.array(self.per_epoch, jnp.int32)[stage], jnp.array(self.totals, jnp.int32)[stage]

    def init(self, key: jax.Array, stream: Stream, given: Any = None) -> Any:
        if given is None:
            return self.method.init(jax.random.fold_in(key, 0), stream.spec)
        like = jax.eval_shape(self.method.init, key, stream.spec)
        return same_form(given, like, "A given state")

    def evaluate(self, state: Any, stream: Stream) -> Evaluation:
        reading = self.recorder and self.recorder.read(state, stream)
        if self.recorder and reading and self.recorder.monitor.examples is None:
            return Evaluation(reading.by_task["accuracy"], reading)
        return Evaluation(evaluate(self.method, state, stream, self.evaluate_on), reading)

    def begin(self, state: Any, key: jax.Array, stream: Stream, stage: Any) -> Progress:
        task = stream.train[stage]
        state = self.method.begin_task(state, task, _key(key, stage, 0))
        info = self._step.eval_shape(state, task.batch(jnp.arange(self.batch_sizes[0])), key)[1]
        totals = {
            k: jnp.zeros(v.shape, jnp.promote_types(v.dtype, "float32")) for k, v in info.items()
        }
        log = self.recorder and self.recorder.empty(state, stream)
        return Progress(state, totals, jnp.zeros((), jnp.float32), jnp.int32(-1), log)

    def shuffle(self, key: jax.Array, task: Task, stage: Any, epoch: Any) -> jax.Array:
        return task.shuffle(jax.random.fold_in(_key(key, stage, 1), epoch))

    def step(
        self,
        progress: Progress,
        key: jax.Array,
        stream: Stream,
        stage: Any,
        task: Task,
        batch_size: int,
        order: jax.Array,
        n: Any,
        stored: Any = None,
    ) -> Progress:
        """Step `n` of the stage, whose epoch has this `order`. Its inputs may be `stored` here."""
        first = n % self.length(stage)[0] * batch_size
        batch = task._batch(first + jnp.arange(batch_size), order, stored)
        key = jax.random.fold_in(_key(key, stage, 2), n)
        state, info = self._step(progress.state, batch, key)
        count = batch.mask.sum().astype(jnp.float32)
        totals = {name: total + count * info[name] for name, total in progress.totals.items()}
        fails = (progress.failed_at < 0) & ~jnp.isfinite(info["loss"])
        failed_at = jnp.where(fails, n, progress.failed_at).astype(jnp.int32)
        # It reads the step's input, so the compiler sees the same users of the step's output.
        log = self.recorder and self.recorder.note(progress.log, progress.state, stream, stage, n)
        return Progress(state, totals, progress.examples + count, failed_at, log)

    def end(self, progress: Progress, key: jax.Array, stream: Stream, stage: Any) -> Any:
        return self.method.end_task(progress.state, stream.train[stage], _key(key, stage, 3))

    def outcome(self, progress: Progress, last: Evaluation, stage: Any) -> Outcome:
        # The last update is followed by no loss, so only the evaluation can show that it failed.
        late = jnp.where(jnp.isnan(last.accuracy).any(), self.length(stage)[1], -1)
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
        curves = (
            self.recorder.curves(first.reading, outcomes.log, *failure) if self.recorder else None
        )
        return Result(state, accuracy, first.accuracy, outcomes.info, failure, curves, self.trained)

    def outline(self, key: jax.Array, stream: Stream) -> Result:
        """A result of the right shapes but for `info`, with no training. For `eval_shape`."""
        state = self.init(key, stream)
        first, log = (
            self.evaluate(state, stream),
            self.recorder and self.recorder.empty(state, stream),
        )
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


def _key(key: jax.Array, stage: Any, purpose: int) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(key, stage + 1), purpose)
