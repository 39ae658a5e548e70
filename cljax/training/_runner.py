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

from cljax._arrays import blank
from cljax._constants import hoist_constants
from cljax._errors import InputError
from cljax.data import Stream
from cljax.training import _memory, _messages
from cljax.training._checkpoint.checkpointer import Checkpointer
from cljax.training._checkpoint.fingerprint import frozen_weights
from cljax.training._checkpoint.store import Position
from cljax.training._parallel.placement import Placement
from cljax.training._result import Result
from cljax.training._stage import Outcome, Progress, Shared, Stages

_SECONDS_A_CALL = 1.0  # each call moves the bar, and can be interrupted
_WINDOW_BYTES = 2**26  # of inputs for one call. Up to three windows exist at once.


class Call(NamedTuple):
    """Some steps of one epoch. Their bounds are traced, so how many cannot change the result."""

    start: int
    stop: int
    order: jax.Array  # of the epoch, by seed
    window: Any = None  # [seed, step, example]: stored inputs, if the stream's are on the host


class Runner:
    """Trains all of a run's seeds, stage by stage.

    Keys and orders follow from the seed, stage and step, so a position is all that it needs to
    resume. Every array here but those of `shared` has a leading axis of seeds.
    """

    def __init__(
        self,
        stages: Stages,
        stream: Stream,
        seeds: list[int],
        state: Any,
        placement: Placement,
        scan: bool,
    ) -> None:
        self.stages, self.seeds, self.placement, self.scan = stages, seeds, placement, scan
        self._evaluate = jax.jit(self._map(stages.evaluate, 1))
        self._begin = jax.jit(self._map(stages.begin, 2))
        self._end = jax.jit(self._map(stages.end, 2))
        self._outcome = jax.jit(self._map(stages.outcome, 2))
        self._shuffle = jax.jit(self._map(self._epoch_order, 1))
        self._advance = jax.jit(self._all_seeds_steps, static_argnums=0, donate_argnums=1)
        self._rows = jax.jit(self._window_rows, static_argnums=(0, 1))
        self._gather = jax.jit(jax.vmap(functools.partial(stages.result, None)))

        self.state, self.keys, self.shared = self._start(placement.replicate(stream), state)
        self.initial = placement.fetch(first := self._evaluate(self.state, self.shared))
        self._begun = jax.eval_shape(self._begin, self.state, self.keys, self.shared, 0)
        one = jax.eval_shape(self._outcome, self._begun, first, 0)
        self.outcomes: Outcome = jax.tree.map(  # [seed, stage], filled as stages end
            lambda x: np.stack([_host_blank(x)] * len(stages.totals), 1), one
        )
        np.asarray(self.outcomes.failed_at).fill(-1)
        self.position = Position(0, 0)
        self.progress: Progress | None = None  # within a stage
        self.checkpointer: Checkpointer | None = None
        self._steps_a_call = 1

    @property
    def steps_taken(self) -> int:
        return sum(self.stages.totals[: self.position.stage]) + self.position.step

    def resume(self, checkpointer: Checkpointer, upgraded: bool) -> None:
        """Since an upgrade a run may measure more. That is NaN for the stages begun before it."""
        self.checkpointer, store = checkpointer, checkpointer.store
        with self.placement.failing_together():
            position = store.position()
        self.position = position or self.position
        least = self.placement.min_over_hosts
        if least(self.steps_taken) != -least(-self.steps_taken):
            raise InputError(f"The processes find other checkpoints in {store.path}. Share one.")
        if position is None:
            return
        if position.step:
            blanks = jax.jit(
                lambda: blank(self._begun._replace(state=None)), out_shardings=self.keys.sharding
            )
            self.progress = blanks()
        with self.placement.failing_together():
            self.state = store.load("state", self.state)
            stored = store.load("progress", self._to_save(), partial=upgraded)
        self.outcomes = jax.tree.map(np.array, stored["stages"])
        if position.step:  # with a copy of the state, since a step overwrites its own
            self.progress = stored["within"]._replace(state=_copy(self.state))

    def finish(
        self, bar: Any, logger: _messages.Logger | None, on_stage: Callable[[Result], None] | None
    ) -> Result:
        stream = self.shared.stream
        for stage in range(self.position.stage, len(self.stages.totals)):
            bar.set_postfix_str(_messages.stage_name(stream, stage), refresh=False)
            outcome = self._end_stage(stage, *self._train_stage(stage, bar, logger))
            _messages.warn_of_low_convergence(outcome, self.seeds, stream, stage)
            if logger:
                logger.stage(stage, outcome)
            if on_stage is not None:
                on_stage(self._result())
            self._reach(Position(stage + 1, 0), None)
        return self._result()

    def _start(self, stream: Stream, given: Any) -> tuple[Any, jax.Array, Shared]:
        """The first states and the seeds' keys. No pretrained weight is compiled in."""
        stages, replicate = self.stages, self.placement.replicate
        has_frozen = False
        batch = max(stages.batch_sizes) * _memory.size_of(stream.spec.inputs)
        _memory.check_size(batch, "A batch", jax.device_count())

        def init(seed: jax.Array, given: Any, stream: Stream) -> tuple[Any, jax.Array]:
            nonlocal has_frozen
            state, frozen = stages.init(key := jax.random.key(seed), stream, given)
            has_frozen = frozen is not None
            _memory.check_state(state, len(self.seeds), self.placement)
            return state, key

        arguments = *replicate((np.array(self.seeds, np.uint32), given)), stream
        start, arrays = hoist_constants(self._map(init, 2), *arguments)
        state, keys = jax.jit(start)(replicate(arrays), *arguments)
        frozen = frozen_weights(stages.method, stream.spec, replicate) if has_frozen else None
        return state, keys, Shared(stream, frozen)

    def _train_stage(
        self, stage: int, bar: Any, logger: _messages.Logger | None
    ) -> tuple[Progress, bool]:
        """Up to the stage's end, and whether a failure stopped it before that."""
        progress = self.progress or self._begin(self.state, self.keys, self.shared, stage)
        size, sums = self.stages.batch_sizes[stage], logger and self._sums(progress)
        for start, stop, order, window in self._calls(stage):
            started, bounds = time.monotonic(), (stage, start, stop)
            progress = self._advance(size, progress, self.keys, order, window, self.shared, *bounds)
            failed = (self.placement.fetch(progress.failed_at) >= 0).any()
            rate = (stop - start) / max(time.monotonic() - started, 1e-6)
            bar.update(stop - start)
            if failed:
                return progress, True
            if logger:
                logger.steps(stage, stop, sums, sums := self._sums(progress))
            self._reach(Position(stage, stop), progress)
            if self.scan and window is None:
                steps = max(1, min(int(_SECONDS_A_CALL * rate), 2**30))
                self._steps_a_call = self.placement.min_over_hosts(steps)
        return progress, False

    def _end_stage(self, stage: int, progress: Progress, stopped: bool) -> Outcome:
        ended = self.state if stopped else self._end(progress, self.keys, self.shared, stage)
        evaluation, recorder = self._evaluate(ended, self.shared), self.stages.recorder
        last = self.placement.fetch(self._outcome(progress, evaluation, stage))
        if failed := (last.failed_at >= 0).any():
            last = last._replace(accuracy=np.full_like(last.accuracy, np.nan))
        if stopped and recorder:  # the stage did not reach its end
            unread = blank(self.initial.reading)
            last = last._replace(log=jax.vmap(recorder.close)(last.log, unread))
        for rows, row in zip(jax.tree.leaves(self.outcomes), jax.tree.leaves(last), strict=True):
            rows[:, stage] = row
        if failed:
            total = self.stages.totals[stage]
            message = _messages.divergence(last, self.seeds, self.shared.stream, stage, total)
            raise _messages.DivergenceError(message, self._result())
        self.state = ended
        return last

    def _calls(self, stage: int) -> Iterator[Call]:
        """Those that remain. Inputs on the host are read on a thread, one call ahead."""
        if (host := self.shared.stream.train._source.host) is None:
            yield from self._cut(stage, lambda: self._steps_a_call)
            return
        size = self.stages.batch_sizes[stage]
        fit = _WINDOW_BYTES // (len(self.seeds) * size * host[0].nbytes)
        steps = max(1, min(fit, max(self.stages.per_epoch))) if self.scan else 1

        def start_reading(call: Call) -> Call:
            rows = self._rows(steps, size, call.order, self.shared.stream, stage, call.start)
            window = reader.submit(self.placement.load, host, self.placement.fetch(rows))
            return call._replace(window=window)

        with ThreadPoolExecutor(1) as reader:
            calls: Any = itertools.chain(
                map(start_reading, self._cut(stage, lambda: steps)), [None]
            )
            for call, _ in itertools.pairwise(calls):
                yield call._replace(window=call.window.result())

    def _cut(self, stage: int, most_steps: Callable[[], int]) -> Iterator[Call]:
        per_epoch, total = self.stages.per_epoch[stage], self.stages.totals[stage]
        start = self.position.step
        while start < total:
            order = self._shuffle(self.keys, self.shared.stream, stage, start // per_epoch)
            end = min((start // per_epoch + 1) * per_epoch, total)
            while start < end:
                yield Call(start, start := min(start + most_steps(), end), order)

    def _reach(self, position: Position, progress: Progress | None) -> None:
        self.position, self.progress = position, progress
        if self.checkpointer:
            state = progress.state if progress else self.state
            self.checkpointer.maybe_save(position, state, self._to_save())

    def _to_save(self) -> dict[str, Any]:
        within = self.progress and self.progress._replace(state=None)
        return {"stages": self.outcomes, "within": within}

    def _sums(self, progress: Progress) -> Any:
        return jax.tree.map(np.array, self.placement.fetch((progress.totals, progress.examples)))

    def _result(self) -> Result:
        result: Any = self._gather(self.initial, jax.tree.map(np.array, self.outcomes))
        return result.replace(state=self.state)

    # What follows is traced.

    def _map(self, fn: Callable[..., Any], own: int, unroll: bool = False) -> Callable[..., Any]:
        # A CPU gains nothing from batched products, and would wait for the slowest seed's solver.
        return self.placement.map_seeds(fn, own, vmap=not self.placement.on_cpu, unroll=unroll)

    def _epoch_order(self, key: jax.Array, stream: Stream, stage: Any, epoch: Any) -> jax.Array:
        return self.stages.shuffle(key, stream.train[stage], stage, epoch)

    def _all_seeds_steps(self, size: int, *arguments: Any) -> Progress:
        return self._map(functools.partial(self._steps, size), 4, not self.scan)(*arguments)

    def _steps(
        self,
        size: int,
        progress: Progress,
        key: jax.Array,
        order: jax.Array,
        window: Any,
        shared: Shared,
        stage: Any,
        start: Any,
        stop: Any,
    ) -> Progress:
        task = shared.stream.train[stage]

        def step(n: Any, progress: Progress) -> Progress:
            stored = None if window is None else window[n - start]
            batch = task._batch(self.stages.places(stage, n, size), order, stored)
            return self.stages.step(progress, key, shared, stage, batch, n)

        return (
            jax.lax.fori_loop(start, stop, step, progress) if self.scan else step(start, progress)
        )

    def _window_rows(
        self, steps: int, size: int, orders: jax.Array, stream: Stream, stage: Any, start: Any
    ) -> jax.Array:
        """[seed, step, example]: the rows of the host's inputs that so many steps will read."""
        places = jax.vmap(lambda n: self.stages.places(stage, n, size))(start + jnp.arange(steps))
        return jax.vmap(stream.train[stage]._source_rows, (None, 0))(places, orders)


@jax.jit
def _copy(tree: Any) -> Any:
    return jax.tree.map(jnp.copy, tree)


def _host_blank(like: Any) -> np.ndarray:
    return np.full(like.shape, np.nan if jnp.issubdtype(like.dtype, jnp.inexact) else 0, like.dtype)
