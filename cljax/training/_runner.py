"""The loop on the host: it makes a run's compiled calls, from wherever the run stands."""

import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax._arrays import blank
from cljax._errors import InputError
from cljax.training import _messages
from cljax.training._checkpoint.checkpointer import Checkpointer
from cljax.training._checkpoint.store import Position
from cljax.training._parallel.lanes import Parts
from cljax.training._programs import Given, Programs
from cljax.training._result import Result
from cljax.training._stage import Outcome

_SECONDS_A_CALL = 1.0  # each call moves the bar, and can be interrupted
_WINDOW_BYTES = 2**26  # of inputs for one call. Up to three windows exist at once.
_WINDOW_OF_TEXT = 16  # steps. Tokens are small, so 64 MiB of them could take hours.


class Call(NamedTuple):
    """Some steps of one epoch. Their bounds are traced, so how many cannot change the result."""

    start: int
    stop: int
    order: Parts  # of the epoch
    window: Any  # parts of [seed, step, example]: stored inputs, if the stream's are on the host


class Runner:
    """Trains some runs together, stage by stage.

    Keys and orders follow from the seed, stage and step, so a position is all that it needs to
    resume. A `strict` one warns of low convergence, and raises once any of its runs has failed.
    """

    def __init__(
        self,
        programs: Programs,
        given: Given,
        position: Position | None = None,
        strict: bool = True,
    ) -> None:
        self.programs, self.seeds, self.strict = programs, given.seed.tolist(), strict
        self.stages, self.shared, self.lanes = programs.stages, programs.shared, programs.lanes
        self.placement, self.position = self.lanes.placement, position or Position(0, 0)
        if self.position.stage < len(self.stages.totals):
            programs.prepare(self.position.stage)
        self._begun, one = programs.outline()
        shape = len(self.seeds), len(self.stages.totals)  # filled as stages end
        self.outcomes: Outcome = jax.tree.map(lambda x: _host_blank(shape, x), one)
        np.asarray(self.outcomes.failed_at).fill(-1)
        self.state, self.runs = programs.start(given)
        first = programs.evaluate(self.state, self.runs, self.shared, np.int32(-1))
        self.initial, scope = self.lanes.fetch(first), self.stages.scope
        self.rows: Any = scope and _host_blank((shape[0], len(scope.evaluated)), self.initial.row)
        self.progress: Parts | None = None  # within a stage
        self.checkpointer: Checkpointer | None = None
        self._steps_a_call = 1

    @property
    def steps_taken(self) -> int:
        return sum(self.stages.totals[: self.position.stage]) + self.position.step

    def resume(self, checkpointer: Checkpointer, upgraded: bool) -> None:
        """Since an upgrade a run may measure more. That is NaN for the stages begun before it."""
        self.checkpointer, store = checkpointer, checkpointer.store
        least, runs = self.placement.min_over_hosts, len(self.seeds)
        if least(self.steps_taken) != -least(-self.steps_taken):
            raise InputError(f"The processes find other checkpoints in {store.path}. Share one.")
        if not any(self.position):
            return
        if self.position.step:
            sharding = self.runs[0].key.sharding
            blanks = jax.jit(
                lambda: blank(self._begun._replace(state=None)), out_shardings=sharding
            )
            self.progress = [blanks()._replace(state=state) for state in self.state]
        with self.placement.failing_together():
            like = self._to_save()
            self.state = self.lanes.split(store.load("state", like["state"]), runs)
            stored = store.load("progress", like["progress"], partial=upgraded)
        self.outcomes, self.rows = jax.tree.map(np.array, (stored["stages"], stored["rows"]))
        if self.position.step:  # with a copy of the state, since a step overwrites its own
            pairs = zip(self.lanes.split(stored["within"], runs), self.state, strict=True)
            self.progress = [within._replace(state=_copy(state)) for within, state in pairs]

    def finish(
        self,
        bar: Any,
        logger: _messages.Logger | None = None,
        on_stage: Callable[[Result], None] | None = None,
    ) -> Result:
        stream = self.shared.stream
        for stage in range(self.position.stage, len(self.stages.totals)):
            bar.set_postfix_str(_messages.stage_name(stream, stage), refresh=False)
            outcome = self._end_stage(stage, *self._train_stage(stage, bar, logger))
            if self.strict:
                _messages.warn_of_low_convergence(outcome, self.seeds, stream, stage)
            if logger:
                logger.stage(stage, outcome)
            if on_stage is not None:
                on_stage(self._result())
            self._reach(Position(stage + 1, 0), None)
        return self._result()

    def _train_stage(
        self, stage: int, bar: Any, logger: _messages.Logger | None
    ) -> tuple[Parts, bool]:
        """Up to the stage's end, and whether a failure stopped it before that."""
        programs, runs = self.programs, self.runs
        progress = self.progress or programs.begin(self.state, runs, self.shared, np.int32(stage))
        advance = programs.advance[self.stages.batch_sizes[stage]]
        sums = logger and self._sums(progress)
        for start, stop, order, window in self._calls(stage):
            started, bounds = time.monotonic(), np.array([stage, start, stop], np.int32)
            progress = advance(progress, runs, order, window, self.shared, *bounds)
            failed = (self.lanes.fetch([part.failed_at for part in progress]) >= 0).any()
            rate = (stop - start) / max(time.monotonic() - started, 1e-6)
            bar.update(stop - start)
            if failed and self.strict:
                return progress, True
            if logger:
                logger.steps(stage, stop, sums, sums := self._sums(progress))
            self._reach(Position(stage, stop), progress)
            if programs.scan and window[0] is None:
                steps = max(1, min(int(_SECONDS_A_CALL * rate), 2**30))
                self._steps_a_call = self.placement.min_over_hosts(steps)
        return progress, False

    def _end_stage(self, stage: int, progress: Parts, stopped: bool) -> Outcome:
        programs, number, recorder = self.programs, np.int32(stage), self.stages.recorder
        ended = self.state if stopped else programs.end(progress, self.runs, self.shared, number)
        evaluation = programs.evaluate(ended, self.runs, self.shared, number)
        last = self.lanes.fetch(programs.outcome(progress, evaluation, number))
        if failed := self.strict and (last.failed_at >= 0).any():
            last = last._replace(accuracy=np.full_like(last.accuracy, np.nan))
        if stopped and recorder:  # the stage did not reach its end
            unread = blank(self.initial.reading)
            last = last._replace(log=jax.vmap(recorder.close)(last.log, unread))
        for rows, row in zip(jax.tree.leaves(self.outcomes), jax.tree.leaves(last), strict=True):
            rows[:, stage] = row
        if (scope := self.stages.scope) and scope.rows[stage] >= 0 and not failed:
            self.rows[:, scope.rows[stage]] = self.lanes.fetch([part.row for part in evaluation])
        if failed:
            total, stream = self.stages.totals[stage], self.shared.stream
            moved = self._has_moved([part.state for part in progress] if stopped else ended)
            message = _messages.divergence(last, self.seeds, stream, stage, total, ended[0], moved)
            raise _messages.DivergenceError(message, self._result())
        self.state = ended
        return last

    def _has_moved(self, states: Parts) -> bool:
        """Whether any parameter differs from the stage's start. A state of the user's own may."""
        if not hasattr(states[0], "params"):
            return True
        pair = (self.lanes.fetch([part.params for part in own]) for own in (self.state, states))
        return not all(map(np.array_equal, *map(jax.tree.leaves, pair)))

    def _calls(self, stage: int) -> Iterator[Call]:
        """Those that remain. Inputs on the host are read on a thread, one call ahead."""
        stream = self.shared.stream
        if (host := stream.train._source.host) is None:
            yield from self._cut(stage, lambda: self._steps_a_call)
            return
        size = self.stages.batch_sizes[stage]
        fit = _WINDOW_BYTES // (len(self.seeds) * size * host[0].nbytes)
        fit = min(fit, _WINDOW_OF_TEXT) if stream.problem.is_sequence else fit
        steps = max(1, min(fit, max(self.stages.per_epoch))) if self.programs.scan else 1

        def start_reading(call: Call) -> Call:
            find = self.programs.window_rows
            parts = zip(self.runs, call.order, strict=True)
            rows = [find(steps, size, *part, self.shared, stage, call.start) for part in parts]
            rows = self.placement.fetch(rows)
            return call._replace(window=[reader.submit(self.placement.load, host, r) for r in rows])

        with ThreadPoolExecutor(1) as reader:
            calls: Any = itertools.chain(
                map(start_reading, self._cut(stage, lambda: steps)), [None]
            )
            for call, _ in itertools.pairwise(calls):
                yield call._replace(window=[part.result() for part in call.window])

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
                yield Call(start, start := stop, order, [None] * len(order))

    def _reach(self, position: Position, progress: Parts | None) -> None:
        self.position, self.progress = position, progress
        if self.checkpointer:
            self.checkpointer.maybe_save(position, self._to_save)

    def _to_save(self) -> dict[str, Any]:
        progress = self.progress and self.lanes.join(self.progress)
        state = progress.state if progress else self.lanes.join(self.state)
        within = progress and progress._replace(state=None)
        measured = {"stages": self.outcomes, "rows": self.rows, "within": within}
        return {"state": state, "progress": measured}

    def _sums(self, progress: Parts) -> Any:
        return self.lanes.fetch([(part.totals, part.examples) for part in progress])

    def _result(self) -> Result:
        copies = jax.tree.map(np.array, (self.outcomes, self.rows))
        result: Any = self.programs.gather(self.initial, *copies)
        if len(sizes := self.stages.scored_sizes) > 1 and self.shared.by_seed:
            members = np.asarray(self.shared.by_seed.seeds).tolist()
            result = result.replace(sizes=jnp.asarray(sizes[[*map(members.index, self.seeds)]]))
        return result.replace(state=self.lanes.join(self.state))


@jax.jit
def _copy(tree: Any) -> Any:
    return jax.tree.map(jnp.copy, tree)


def _host_blank(axes: tuple[int, ...], like: Any) -> np.ndarray:
    """In place of the leading axis of `like`."""
    fill = np.nan if jnp.issubdtype(like.dtype, jnp.inexact) else 0
    return np.full((*axes, *like.shape[1:]), fill, like.dtype)
