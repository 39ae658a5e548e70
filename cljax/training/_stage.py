"""The pieces of one stage of training, shared by `train` and `run` so that they agree."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax._arrays import MAX_INT32, drop_weak_types, nans_like, same_form, with_dependency
from cljax._errors import InputError
from cljax.data import Batch, Stream, Task
from cljax.data._problem import MAE, MSE
from cljax.data._stream import refuse_stack
from cljax.methods import Method, State
from cljax.methods._core.boundaries import without_boundaries
from cljax.methods._core.made_from import Known, knowing, learner_of, wrapped
from cljax.methods._core.names import has_names, with_names_of
from cljax.training._batches import BEGIN, END, ContinuousBatches, EpochBatches, stage_key
from cljax.training._evaluate import Predict, Scores, held_out, online_scores, task_means
from cljax.training._evaluation_plan import EvaluationPlan
from cljax.training._frozen import join_frozen, split_frozen
from cljax.training._options import Options
from cljax.training._outcomes import Evaluation, History, Outcome, Summary
from cljax.training._recorder import Recorder
from cljax.training._result import Result
from cljax.training._reuse.online import SCORE, can_share_pass, scoring


class Constants(NamedTuple):
    """What every stage of one run reads, and no loop carries."""

    stream: Stream
    frozen: Any  # a model's frozen weights, or None
    known: Known = Known()  # tables of what need not be computed again
    known_in_steps: Known = Known()

    def with_teachers(self, tables: tuple[Any, ...]) -> "Constants":
        return self._replace(known_in_steps=self.known_in_steps._replace(teachers=tables))


class Progress(NamedTuple):
    """A stage that is under way. Checkpoints know these fields by name."""

    state: Any  # without the frozen weights
    totals: dict[str, jax.Array]  # of each reported scalar, weighted by the batch's real targets
    examples: jax.Array
    failed_at: jax.Array  # the first step whose loss was not finite, or −1
    log: Any  # the monitor's readings, if there is one
    online: Any = None  # the sum of the online scores, and their number
    diagnosis: Any = None  # from the stage's start
    online_errors: Any = None  # the sums of a regression's, by name


class _Scored(NamedTuple):
    """What an online score needs beside the batch."""

    stream: Stream
    stage: jax.Array
    first: jax.Array  # whether each example is shown for the first time


class Stages:
    """The plan of a run, and the pure functions that begin, step through and end each stage.

    Every key is folded from the run's by stage, purpose and number, and none is split. `stage` may
    be traced, so a batch size, which is static, is passed beside it.

    The members of a stack may differ in their numbers of steps. `per_epoch` and `totals` then hold
    the largest, and a member that has taken its own steps stands still.
    """

    def __init__(self, method: Method, stream: Stream, options: Options) -> None:
        refuse_stack(scored := held_out(stream, options.evaluate_on))
        batches = EpochBatches
        if not options.boundaries:
            if stream.anchored is not None:
                raise InputError("An anchored task begins and ends, so it needs boundaries.")
            method, batches = wrapped(method, without_boundaries), ContinuousBatches
        self.method, self.options = method, options
        self.scored_sizes = scored._all_sizes  # [member, task]
        self.batch_sizes = options.batch_sizes(len(stream.train))
        shuffle = options.shuffle and not stream.ordered
        self.batches = batches(
            stream, options.epochs or 1, options.steps, self.batch_sizes, shuffle
        )
        self.per_epoch = [int(n) for n in self.batches.per_epoch.max(0)]
        self.totals = [int(n) for n in self.batches.totals.max(0)]
        if max(self.batch_sizes) > MAX_INT32 or sum(self.totals) > MAX_INT32:
            raise InputError(
                f"A run takes at most {MAX_INT32:,} steps, and as many examples a batch."
            )
        self.plan, on = EvaluationPlan(stream, options, self.totals), options.evaluate_on
        self.recorder = None
        if options.monitor:
            self.recorder = Recorder(options.monitor, method, self.plan, on, self.totals)
        self.summary = Summary(self.plan, self.recorder, stream.problem, on)
        self._step = jax.jit(self._scored_step)  # so that `begin` and `step` share one trace

    def init(self, key: jax.Array, stream: Stream, given: Any = None) -> tuple[Any, Any]:
        """Gives the first state, and apart from it any frozen weights."""
        state, frozen = split_frozen(self.method.init(jax.random.fold_in(key, 0), stream.spec))
        if given is not None:
            given, weights = split_frozen(given)
            if isinstance(given, State) and isinstance(state, State) and not jnp.ndim(given.task):
                given = with_names_of(given, given._replace(names=state.names))
            state, frozen = same_form(given, state, "A given state"), weights or frozen
        state = join_frozen(state, frozen)
        for number, task in enumerate(stream.anchored or ()):
            task, own = dataclasses.replace(task, anchored=True), stage_key(key, -1, number)
            state = self.method.begin_task(state, task, stage_key(own, 0, BEGIN))
            state = self.method.end_task(state, task, stage_key(own, 0, END))
        return split_frozen(state)[0], frozen

    def evaluate(self, state: Any, constants: Constants, stage: Any) -> Evaluation:
        """Evaluates at a stage's end. Stage −1 is before any training."""
        state, stream = join_frozen(state, constants.frozen), constants.stream
        tasks, reading, columns = held_out(stream, self.options.evaluate_on), None, None
        method = knowing(self.method, constants.known)
        if self.recorder:
            reading = self.recorder.read(state, constants.known, stream, stage)
            columns = reading.by_task if self.recorder.monitor.examples is None else None
        measure = functools.partial(task_means, method, state, stream, tasks, {})
        return Evaluation(*self.plan.evaluate(measure, stage, columns), reading)

    def begin(self, state: Any, key: jax.Array, constants: Constants, stage: Any) -> Progress:
        task, state = constants.stream.train[stage], join_frozen(state, constants.frozen)
        if constants.stream._member_names is not None and has_names(state):  # `init` knew none
            own = constants.stream._hashed_names(len(state.names))
            state = with_names_of(state, state._replace(names=own))
        diagnosis, method = self._diagnosis(state, task), knowing(self.method, constants.known)
        state = method.begin_task(state, task, stage_key(key, stage, BEGIN))
        info = self.traced_step(state, key, constants).out_info[1]
        totals = {
            k: jnp.zeros(v.shape, jnp.promote_types(v.dtype, "float32")) for k, v in info.items()
        }
        return self._begun(state, constants, totals, diagnosis)

    def traced_step(self, state: Any, key: jax.Array, constants: Constants) -> Any:
        """Traces a step on a state with its frozen weights. The loop then reuses that trace."""
        batch = constants.stream.train[0].batch(jnp.arange(self.batch_sizes[0]))
        scored = self._to_score(constants.stream, 0, batch.mask)
        return self._step.trace(state, batch, key, constants.known_in_steps, scored)

    def stepper(
        self, key: jax.Array, constants: Constants, stage: Any, batch_size: int
    ) -> Callable[..., Progress]:
        """`step(progress, order, n, stored)` takes step `n`. `stored` are inputs already read."""
        stream, problem = constants.stream, constants.stream.problem
        read = self.batches.reader(stream, stage, batch_size)

        def step(progress: Progress, order: Any, n: Any, stored: Any = None) -> Progress:
            before = join_frozen(progress.state, constants.frozen)
            batch, first = read(order, n, stored)
            own_key = self.batches.step_key(key, stream, stage, n)
            scored = self._to_score(stream, stage, first)
            state, info, scores = self._step(
                before, batch, own_key, constants.known_in_steps, scored
            )
            online, errors = progress.online, progress.online_errors
            if online is not None:
                targets = problem.count_targets(batch._replace(mask=first)).sum()
                online += jnp.array([scores["accuracy"], targets], jnp.float32)
                errors = errors and {k: x + scores[k].astype(x.dtype) for k, x in errors.items()}
            count = problem.count_targets(batch).sum().astype(jnp.float32)
            fails = (progress.failed_at < 0) & ~jnp.isfinite(info["loss"])
            after = progress._replace(
                state=split_frozen(state)[0],
                totals={k: total + count * info[k] for k, total in progress.totals.items()},
                examples=progress.examples + count,
                failed_at=jnp.where(fails, n, progress.failed_at).astype(jnp.int32),
                log=None,
                online=online,
                online_errors=errors,
            )
            if (self.batches.totals != self.totals).any():
                due = n < self.batches.length(stream, stage)[1]
                after = optax.tree.where(due, after, progress._replace(log=None))
            # It reads the step's input, so the compiler sees the same users of the step's output.
            log = self.recorder and self.recorder.note(
                progress.log, before, constants.known, stream, stage, n
            )
            return after._replace(log=log)

        return step

    def end(self, state: Any, key: jax.Array, constants: Constants, stage: Any) -> Any:
        state, task = join_frozen(state, constants.frozen), constants.stream.train[stage]
        method = knowing(self.method, constants.known)
        return split_frozen(method.end_task(state, task, stage_key(key, stage, END)))[0]

    def outcome(self, progress: Progress, last: Evaluation, stage: Any) -> Outcome:
        # The last update is followed by no loss, so only the evaluation can show that it failed.
        total = jnp.array(self.totals, jnp.int32)[stage]
        late = jnp.where(jnp.isnan(last.learning_accuracy), total, -1)
        failed_at = jnp.where(progress.failed_at < 0, late, progress.failed_at).astype(jnp.int32)
        info = {name: _mean(total, progress.examples) for name, total in progress.totals.items()}
        info |= progress.diagnosis or {}
        scored, log = None, None
        if progress.online is not None:
            info["online_accuracy"], scored = _mean(*progress.online), progress.online[1]
        if errors := progress.online_errors:
            mae, mse = (_mean(errors[name], progress.online[1]) for name in (MAE, MSE))
            info |= {"online_mae": mae, "online_rmse": jnp.sqrt(mse)}
        if self.recorder and last.reading:
            log = self.recorder.close(progress.log, last.reading)
        return Outcome(last.learning_accuracy, info, failed_at, log, scored)

    def outline(self, key: jax.Array, stream: Stream) -> Result:
        """Gives a result of the right shapes but for a step's `info`, with no training."""
        state, frozen = self.init(key, stream)
        constants, whole = Constants(stream, frozen), join_frozen(state, frozen)
        first = self.evaluate(state, constants, -1)
        progress = self._begun(whole, constants, {}, self._diagnosis(whole, stream.train[0]))
        outcomes = nans_like(self.outcome(progress, first, 0), (len(self.totals),))
        history = History(outcomes, self.summary.empty_matrix(first))
        return self.summary.result(state, first, history, jnp.asarray(self.scored_sizes[0]))

    def _to_score(self, stream: Stream, stage: Any, first: jax.Array) -> _Scored | None:
        if not self.options.scores_online:
            return None
        return _Scored(stream, jnp.asarray(stage, jnp.int32), first)

    def _scored_step(
        self, state: Any, batch: Batch, key: jax.Array, known: Known, scored: _Scored | None
    ) -> tuple[Any, dict[str, jax.Array], Scores]:
        """Takes the method's step. It also sums the online scores from before it, if asked to."""
        method = knowing(self.method, known)
        if scored is None:
            return *method.step(state, batch, key), {}
        stream, stage, first = scored

        def score(predict: Predict) -> Scores:
            counts = stream.problem.count_targets(batch._replace(mask=first))
            scores = online_scores(predict, stream, stage, batch)
            return {name: jnp.sum(x * counts, where=first) for name, x in scores.items()}

        if can_share_pass(learner_of(method), state, stream):
            state, info = scoring(method, state, score).step(state, batch, key)
            names = [name for name in info if name.startswith(SCORE)]
            return state, info, {name.removeprefix(SCORE): info.pop(name) for name in names}
        totals = score(functools.partial(method.predict, state))
        batch = batch._replace(mask=with_dependency(abs(totals["accuracy"]), batch.mask))
        return *method.step(state, batch, key), totals

    def _begun(self, state: Any, constants: Constants, totals: Any, diagnosis: Any) -> Progress:
        log = self.recorder and self.recorder.empty(state, constants.known, constants.stream)
        online = jnp.zeros(2, jnp.float32) if self.options.scores_online else None
        zero = jnp.zeros((), jnp.float32)
        names = constants.stream.problem._errors if self.options.scores_online else ()
        begun = split_frozen(state)[0], totals, zero, jnp.int32(-1), log, online, diagnosis
        return Progress(*begun, dict.fromkeys(names, zero) or None)

    def _diagnosis(self, state: Any, task: Task) -> dict[str, jax.Array] | None:
        if self.options.diagnose is None:
            return None
        if not isinstance(found := self.options.diagnose(state, task), dict):
            raise InputError(f"diagnose must give a dict of arrays, got {found!r}.")
        return drop_weak_types(found)


def _mean(total: jax.Array, count: jax.Array) -> jax.Array:
    """NaN for a stage with no step, which leaves a gradient finite."""
    return jnp.where(count > 0, total / jnp.maximum(count, 1), jnp.nan)
