"""The loop on the host: it makes a run's compiled calls, from wherever the run stands."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax._arrays import nans_like
from cljax._errors import InputError
from cljax.training import _messages
from cljax.training._checkpoint.checkpointer import Checkpointer
from cljax.training._checkpoint.fingerprint import checksum
from cljax.training._checkpoint.store import Position
from cljax.training._evaluate import Scores
from cljax.training._outcomes import History, Outcome
from cljax.training._parallel.executor import Groups
from cljax.training._parallel.host_copy import to_devices, to_host
from cljax.training._programs import Epoch, Programs, RunInputs
from cljax.training._result import Result

_SECONDS_A_CALL = 1.0  # each call moves the bar, and can be interrupted
_WINDOW_BYTES = 2**26  # of inputs for one call. Up to three windows exist at once.
_WINDOW_OF_TEXT = 16  # steps. Tokens are small, so 64 MiB of them could take hours.


class Call(NamedTuple):
    """Some steps of one epoch. Their bounds are traced, so how many cannot change the result."""

    start: int
    stop: int
    order: Groups  # of the epoch
    window: Any  # groups of [seed, step, example]: stored inputs, if the stream's are on the host


class Runner:
    """Trains some runs together, stage by stage.

    Keys and orders follow from the seed, stage and step, so a position is all that it needs to
    resume. A `strict` one warns of low convergence, and raises once any of its runs has failed.
    """

    def __init__(
        self,
        programs: Programs,
        inputs: RunInputs,
        position: Position | None = None,
        strict: bool = True,
    ) -> None:
        self.programs, self.seeds, self.strict = programs, inputs.seed.tolist(), strict
        self.stages, self.stream = programs.stages, programs.stream
        self.executor, self.hosts = programs.executor, programs.executor.placement.hosts
        self.position = position or Position(0, 0)
        if self.position.stage < len(self.stages.totals):
            programs.prepare(self.position.stage)
        self._begun, _, history = programs.outline(len(self.seeds))
        self.history: Any = jax.tree.map(_host_nans, history)  # filled as stages end
        self.history.stages.failed_at.fill(-1)
        self.state, self.runs = programs.start(inputs)
        self.shared = programs.shared
        first = programs.evaluate(self.state, self.runs, self.shared, np.int32(-1))
        self.initial = self.executor.fetch(first)
        sizes = self.stages.scored_sizes  # of one member, if all have the same
        self._sizes = sizes[inputs.member % len(sizes)]
        self.progress: Groups | None = None  # within a stage
        self.checkpointer: Checkpointer | None = None
        self._steps_a_call, self._is_shown, self._inputs = 1, False, inputs
        self._recall: Callable[[], Groups] | None = None

    @property
    def steps_taken(self) -> int:
        return sum(self.stages.totals[: self.position.stage]) + self.position.step

    def resume(self, checkpointer: Checkpointer, upgraded: bool) -> None:
        """Since an upgrade a run may measure more. That is NaN for the stages begun before it."""
        self.checkpointer, store = checkpointer, checkpointer.store
        least, runs = self.hosts.minimum, len(self.seeds)
        if least(self.steps_taken) != -least(-self.steps_taken):
            raise InputError(f"The processes find other checkpoints in {store.path}. Share one.")
        if not any(self.position):
            return
        if self.position.step:
            sharding = self.runs[0].key.sharding
            blanks = jax.jit(
                lambda: nans_like(self._begun._replace(state=None)), out_shardings=sharding
            )
            self.progress = [blanks()._replace(state=state) for state in self.state]
        with self.hosts.failing_together():
            like = self._to_save()
            like["state"] = jax.tree.map(_outline, like["state"])
            self.state, self.progress = [], None  # to make room
            self.state = self.executor.split(store.load("state", like["state"]), runs)
            stored = store.load("progress", like["progress"], partial=upgraded)
        self.history = jax.tree.map(np.array, History(stored["stages"], stored["matrix"]))
        if self.position.step:
            states = self._set_aside() if self.programs.is_large else list(map(_copy, self.state))
            pairs = zip(self.executor.split(stored["within"], runs), states, strict=True)
            self.progress = [within._replace(state=state) for within, state in pairs]

    def finish(
        self,
        bar: Any,
        logger: _messages.Logger | None = None,
        on_stage: Callable[[Result], None] | None = None,
    ) -> Result:
        while self.position.stage < len(self.stages.totals):
            self.take_stage(bar, logger, on_stage)
        return self.result()

    def take_stage(
        self,
        bar: Any,
        logger: _messages.Logger | None = None,
        on_stage: Callable[[Result], None] | None = None,
    ) -> None:
        stream, stage = self.stream, self.position.stage
        bar.set_postfix_str(_messages.stage_name(stream, stage), refresh=False)
        outcome, scores = self._end_stage(stage, *self._train_stage(stage, bar, logger))
        if self.strict:
            _messages.warn_of_low_convergence(outcome, self.seeds, stream, stage)
        if logger:
            logger.stage(stage, outcome, scores)
        if on_stage is not None:
            on_stage(self.result())
            self._is_shown = True
        self._reach(Position(stage + 1, 0), None)

    def take_steps(self, bar: Any) -> Groups:
        """Takes a stage's steps and no more, for other runners to go on from by `skip_steps`."""
        return self._train_stage(self.position.stage, bar, None)[0]

    def skip_steps(self, progress: Groups) -> None:
        stage = self.position.stage
        self._reach(Position(stage, self.stages.totals[stage]), progress)

    def accuracy_so_far(self) -> np.ndarray:
        """[run]: the mean over the tasks so far. It is NaN unless the latest stage scored all."""
        plan = self.stages.plan
        if (row := plan.rows[self.position.stage - 1]) < 0:
            return np.full(len(self.seeds), np.nan)
        so_far = np.any(plan.trained[: row + 1], 0)
        return self.history.matrix["accuracy"][:, row, so_far].mean(1)

    def _train_stage(
        self, stage: int, bar: Any, logger: _messages.Logger | None
    ) -> tuple[Groups, bool]:
        """Takes a stage's steps, and says whether a failure stopped it before its end."""
        programs, runs = self.programs, self.runs
        if not (progress := self.progress):
            state = self._set_aside() if programs.is_large else self.state
            progress = programs.begin(state, runs, self.shared, np.int32(stage))
        advance = programs.advance[self.stages.batch_sizes[stage]]
        sums = logger and self._sums(progress)
        teachers = self._teach(stage, progress)
        for start, stop, order, window in self._calls(stage):
            started, bounds = time.monotonic(), np.array([stage, start, stop], np.int32)
            epoch = list(map(Epoch, order, teachers))
            progress = advance(progress, runs, epoch, window, self.shared, *bounds)
            failed = (self.executor.fetch([group.failed_at for group in progress]) >= 0).any()
            rate = (stop - start) / max(time.monotonic() - started, 1e-6)
            bar.update(stop - start)
            if failed and self.strict:
                return progress, True
            if logger:
                logger.steps(stage, stop, sums, sums := self._sums(progress))
            self._reach(Position(stage, stop), progress)
            if programs.scan and window[0] is None:
                steps = max(1, min(int(_SECONDS_A_CALL * rate), 2**30))
                self._steps_a_call = self.hosts.minimum(steps)
        return progress, False

    def _teach(self, stage: int, progress: Groups) -> Groups:
        if not self.programs.tables.teachers or self.position.step == self.stages.totals[stage]:
            return [()] * len(progress)
        states = [group.state for group in progress]
        return self.programs.teach(states, self.runs, self.shared, np.int32(stage))

    def _set_aside(self) -> Groups:
        """Gives a large state up to be overwritten, and notes how a failure can get it back."""
        states, self.state = self.state, []
        store = self.checkpointer and self.checkpointer.store
        if not any(self.position):
            self._recall = lambda: self.programs.start(self._inputs)[0]
        elif store and store.position == self.position:
            load, like = store.keep(), jax.tree.map(_outline, self.executor.join(states))
            self._recall = lambda: self.executor.split(load("state", like), len(self.seeds))
        elif self.strict:
            self._recall = functools.partial(to_devices, to_host(states))
        leaves, structure = jax.tree.flatten(states)
        del states
        for i in range(len(leaves)) if self._is_shown else ():  # a caller may have kept the result
            leaves[i] = jax.block_until_ready(_copy(leaves[i]))
        return jax.tree.unflatten(structure, leaves)

    def _end_stage(self, stage: int, progress: Groups, stopped: bool) -> tuple[Outcome, Scores]:
        programs, number, recorder = self.programs, np.int32(stage), self.stages.recorder
        states = [group.state for group in progress]
        progress = [group._replace(state=None) for group in progress]
        if stopped:
            ended = self.state = self._start_of_stage()
        else:
            ended = programs.end(states, self.runs, self.shared, number)
        evaluation = programs.evaluate(ended, self.runs, self.shared, number)
        outcomes = zip(programs.outcome(progress, evaluation, number), evaluation, strict=True)
        last, scores = self.executor.fetch([(own, found.scores) for own, found in outcomes])
        if failed := self.strict and (last.failed_at >= 0).any():
            last = last._replace(learning_accuracy=np.full_like(last.learning_accuracy, np.nan))
        if stopped and recorder:  # the stage did not reach its end
            unread = nans_like(self.initial.reading)
            last = last._replace(log=jax.vmap(recorder.close)(last.log, unread))
        _set_column(self.history.stages, stage, last)
        if failed:
            total, state, self.state = self.stages.totals[stage], ended[0], self._start_of_stage()
            moved = self._has_moved(states if stopped else ended)
            why = _messages.divergence(last, self.seeds, self.stream, stage, total, state, moved)
            raise _messages.DivergenceError(why, self.result())
        if (row := self.stages.plan.rows[stage]) >= 0:
            _set_column(self.history.matrix, row, scores)
        self.state, self._recall = ended, None
        return last, scores

    def _start_of_stage(self) -> Groups:
        return self.state if self.state or self._recall is None else self._recall()

    def _has_moved(self, states: Groups) -> bool:
        """Whether any parameter differs from the stage's start. A state of the user's own may."""
        if not hasattr(states[0], "params"):
            return True
        before, after = (checksum([group.params for group in own]) for own in (self.state, states))
        return before != after

    def _calls(self, stage: int) -> Iterator[Call]:
        """Yields the calls that remain. Inputs on the host are read on a thread, one call ahead."""
        if (host := self.stream.train._source.host) is None:
            yield from self._cut(stage, lambda: self._steps_a_call)
            return
        size = self.stages.batch_sizes[stage]
        fit = _WINDOW_BYTES // (
            len(self.seeds) * size * (host.size // len(host)) * host.dtype.itemsize
        )
        fit = min(fit, _WINDOW_OF_TEXT) if self.stream.train._source.is_text else fit
        steps = max(1, min(fit, max(self.stages.per_epoch))) if self.programs.scan else 1

        def start_reading(call: Call) -> Call:
            find = self.programs.window_rows
            groups = zip(self.runs, call.order, strict=True)
            rows = [find(steps, size, *group, self.shared, stage, call.start) for group in groups]
            load = self.executor.placement.load
            return call._replace(
                window=[reader.submit(load, host, x) for x in self.hosts.fetch(rows)]
            )

        with ThreadPoolExecutor(1) as reader:
            calls: Any = itertools.chain(
                map(start_reading, self._cut(stage, lambda: steps)), [None]
            )
            for call, _ in itertools.pairwise(calls):
                yield call._replace(window=[group.result() for group in call.window])

    def _cut(self, stage: int, most_steps: Callable[[], int]) -> Iterator[Call]:
        """No call spans the end of any seed's epoch."""
        per_epoch, total = self.stages.batches.per_epoch[:, stage], self.stages.totals[stage]
        start = self.position.step
        while start < total:
            numbers = np.array([stage, start], np.int32)
            order = self.programs.shuffle(self.runs, self.shared, *numbers)
            end = min(*((start // per_epoch + 1) * per_epoch), total)
            while start < end:
                stop = min(start + most_steps(), end)
                yield Call(start, stop, order, [None] * len(order))
                start = stop

    def _reach(self, position: Position, progress: Groups | None) -> None:
        self.position, self.progress = position, progress
        if self.checkpointer:
            self.checkpointer.maybe_save(position, self._to_save)

    def _to_save(self) -> dict[str, Any]:
        progress = self.progress and self.executor.join(self.progress)
        state = progress.state if progress else self.executor.join(self.state)
        within = progress and progress._replace(state=None)
        return {"state": state, "progress": {**self.history._asdict(), "within": within}}

    def _sums(self, progress: Groups) -> Any:
        return self.executor.fetch([(group.totals, group.examples) for group in progress])

    def result(self) -> Result:
        history = jax.tree.map(np.array, self.history)  # a copy, since later stages write to it
        result: Any = self.programs.result(self.initial, history, self._sizes)
        return result.replace(state=self.executor.join(self.state))


@jax.jit
def _copy(tree: Any) -> Any:
    return jax.tree.map(jnp.copy, tree)


def _outline(x: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding)


def _host_nans(like: Any) -> np.ndarray:
    return np.full(like.shape, np.nan if jnp.issubdtype(like.dtype, jnp.inexact) else 0, like.dtype)


def _set_column(tables: Any, column: int, values: Any) -> None:
    for table, by_run in zip(jax.tree.leaves(tables), jax.tree.leaves(values), strict=True):
        table[:, column] = by_run
