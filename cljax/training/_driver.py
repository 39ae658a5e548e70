"""The loop on the host, from wherever a run stands to its end."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from cljax._arrays import blank
from cljax.data import Stream
from cljax.training import _messages
from cljax.training._checkpoints import Position
from cljax.training._feed import Feed
from cljax.training._keeper import Keeper
from cljax.training._placement import Placement
from cljax.training._programs import Programs
from cljax.training._result import Result
from cljax.training._stage import Outcome, Progress, Stages


class Driver:
    """Keys and orders follow from the seed, stage and step, so a position is all that it needs."""

    def __init__(
        self,
        stages: Stages,
        stream: Stream,
        seeds: list[int],
        state: Any,
        placement: Placement,
        scan: bool,
    ) -> None:
        self.stages, self.seeds, self.placement = stages, seeds, placement
        self.calls = calls = Programs(stages, placement, scan)
        self.stream, own = placement.replicate((stream, (np.array(seeds, np.uint32), state)))
        self.state, self.keys = calls.init(own, self.stream)
        self.feed = Feed(stages, self.stream, self.keys, placement, calls.each, scan)
        self.initial = placement.fetch(first := calls.evaluate(self.state, self.stream))
        begun = jax.eval_shape(calls.begin, (self.state, self.keys), self.stream, 0)
        one = blank(jax.eval_shape(calls.outcome, (begun, first), 0))
        self.outcomes: Outcome = jax.tree.map(  # [seed, stage], filled as stages end
            lambda x: np.stack([np.asarray(x)] * len(stages.totals), 1), one
        )
        np.asarray(self.outcomes.failed_at).fill(-1)
        self.position = Position(0, 0)
        self.now: Progress | None = None  # within a stage
        self.keeper: Keeper | None = None

    @property
    def steps_taken(self) -> int:
        return sum(self.stages.totals[: self.position.stage]) + self.position.step

    def resume(self, keeper: Keeper) -> None:
        self.keeper = keeper
        if (position := keeper.store.position()) is None:
            return
        self.position, self.now = position, self._begin() if position.step else None
        progress = keeper.store.load("progress", self._progress())
        self.outcomes = jax.tree.map(np.array, progress["stages"])
        self.state = keeper.store.load("state", self.state)
        if self.now is not None:  # with a copy of the state, since a step overwrites its own
            state = keeper.store.load("state", self.now.state)
            self.now = progress["within"]._replace(state=state)

    def finish(
        self, bar: Any, logger: _messages.Logger | None, on_stage: Callable[[Result], None] | None
    ) -> Result:
        for stage in range(self.position.stage, len(self.stages.totals)):
            bar.set_postfix_str(_messages.stage_name(self.stream, stage), refresh=False)
            last = self._end(stage, *self._steps(stage, bar, logger))
            _messages.warn_of_low_convergence(last, self.seeds, self.stream, stage)
            if logger:
                logger.stage(stage, last)
            if on_stage is not None:
                on_stage(self._result())
            self._reached(Position(stage + 1, 0), None)
        return self._result()

    def _begin(self, stage: int = 0) -> Progress:
        return self.calls.begin((self.state, self.keys), self.stream, stage)

    def _steps(
        self, stage: int, bar: Any, logger: _messages.Logger | None
    ) -> tuple[Progress, bool]:
        """Up to the stage's end, and whether a failure stopped them before it."""
        now, size = self.now or self._begin(stage), self.stages.batch_sizes[stage]
        fetch = self.placement.fetch
        sums = jax.tree.map(np.array, fetch((now.totals, now.examples))) if logger else None
        for start, stop, order, window in self.feed.calls(stage, self.position.step):
            own, shared = (self.keys, order, window), (self.stream, stage, start, stop)
            now = self.calls.advance(now, own, shared, size)
            stopped = (fetch(now.failed_at) >= 0).any()
            bar.update(stop - start)
            if stopped:
                return now, True
            if logger:
                before, sums = sums, jax.tree.map(np.array, fetch((now.totals, now.examples)))
                logger.steps(stage, stop, before, sums)
            self._reached(Position(stage, stop), now)
        return now, False

    def _end(self, stage: int, now: Progress, stopped: bool) -> Outcome:
        calls, recorder = self.calls, self.stages.recorder
        ended = self.state if stopped else calls.end((now, self.keys), self.stream, stage)
        last = self.placement.fetch(calls.outcome((now, calls.evaluate(ended, self.stream)), stage))
        if failed := (last.failed_at >= 0).any():
            last = last._replace(accuracy=np.full_like(last.accuracy, np.nan))
        if stopped and recorder:  # the stage did not reach its end
            last = last._replace(
                log=jax.vmap(recorder.close)(last.log, blank(self.initial.reading))
            )
        for rows, row in zip(jax.tree.leaves(self.outcomes), jax.tree.leaves(last), strict=True):
            rows[:, stage] = row
        if failed:
            total = self.stages.totals[stage]
            message = _messages.divergence(last, self.seeds, self.stream, stage, total)
            raise _messages.DivergenceError(message, self._result())
        self.state = ended
        return last

    def _reached(self, position: Position, now: Progress | None) -> None:
        self.position, self.now = position, now
        if self.keeper:
            self.keeper.offer(position, now.state if now else self.state, self._progress())

    def _progress(self) -> dict[str, Any]:
        return {"stages": self.outcomes, "within": self.now and self.now._replace(state=None)}

    def _result(self) -> Result:
        result: Any = self.calls.gather(self.initial, jax.tree.map(np.array, self.outcomes))
        return result.replace(state=self.state)
