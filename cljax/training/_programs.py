"""The compiled programs that `run` and `sweep` call."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax._batching import same_in_all_lanes
from cljax._constants import hoist_constants
from cljax.data import Stream
from cljax.methods._core.frozen import join_frozen
from cljax.training import _memory
from cljax.training._checkpoint.fingerprint import frozen_weights
from cljax.training._parallel.lanes import Lanes, Parts
from cljax.training._parallel.program import Program
from cljax.training._result import Result
from cljax.training._seed_streams import SeedStreams
from cljax.training._stage import Evaluation, Outcome, Progress, Shared, Stages

_BLOCK = 16  # steps in a loop of static length
_FEW_STEPS = 100  # of a whole run: small ones take less time than optimising them


class Given(NamedTuple):
    """What tells a run from the others, with a leading axis of runs."""

    seed: Any
    settings: dict[str, Any]  # those that a sweep traces
    state: Any  # to start from, or None


class Run(NamedTuple):
    seed: jax.Array
    key: jax.Array
    settings: dict[str, Any]


class Programs:
    """Each takes `Parts` of runs, and then what they share.

    Making this starts the compilation of `start`, and `prepare` that of the rest, side by side.

    Args:
      stages: The plan.
      stream: What to train on.
      given: That of all the runs that will be trained at once.
      lanes: The machine.
      scan: Whether steps run in a compiled loop.
      stages_for: In a sweep, gives the plan with the method of some traced settings.
      frozen: Frozen weights to use in place of the model's.
      by_seed: The seeds' own streams, if they have them.
    """

    def __init__(
        self,
        stages: Stages,
        stream: Stream,
        given: Given,
        lanes: Lanes,
        scan: bool = True,
        stages_for: Callable[[dict[str, Any]], Stages] | None = None,
        frozen: Any = None,
        by_seed: SeedStreams | None = None,
    ) -> None:
        self.stages, self.lanes, self.scan = stages, lanes, scan
        self._of = stages_for or (lambda settings: stages)
        placement, runs, spec = lanes.placement, len(given.seed), stream.spec
        batch = max(stages.batch_sizes) * _memory.size_of(spec.inputs)
        _memory.check_size(batch, "A batch", jax.device_count())
        stream, part = placement.replicate(stream), lanes.split(given, runs)[0]

        has_frozen = False

        def init(given: Given, stream: Stream) -> tuple[Any, Run]:
            nonlocal has_frozen
            run = Run(given.seed, jax.random.key(given.seed), given.settings)
            start = None if given.state is None else join_frozen(given.state, frozen)
            state, weights = self._of(run.settings).init(run.key, stream, start)
            has_frozen = weights is not None
            _memory.check_state(state, runs, placement)
            return state, run

        # No pretrained weight is compiled in.
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), part)
        opened, arrays = hoist_constants(init, one, stream)
        self._arrays = jax.tree.map(jnp.asarray, placement.hold(arrays))
        self._init = Program(
            lambda g, a, s: opened(a, g, s), 1, lanes, brief=stream.anchored is None
        )
        self.state, self.run = self._init.prepare(part, self._arrays, stream)
        if frozen is not None:
            frozen = jax.tree.map(jnp.asarray, placement.hold(frozen))
        elif has_frozen:
            frozen = frozen_weights(stages.method, spec, placement.hold)
        self.shared = Shared(stream, frozen, placement.replicate(by_seed))

        state = progress = None
        if lanes.vmapped and runs > placement.groups:
            life = functools.partial(self._whole_life, opened)
            state, progress = same_in_all_lanes(life, part, self._arrays, self.shared)
        self.evaluate = Program(self._evaluate, 2, lanes, same=state)
        self.begin = Program(self._begin, 2, lanes, same=state)
        self.end = Program(self._end, 2, lanes, same=progress)
        self.outcome = Program(stages.outcome, 2, lanes, brief=True)
        self.shuffle = Program(self._shuffle, 1, lanes, brief=True)
        stepping: dict[str, Any] = {"same": progress, "steps": True, "unroll": not scan}
        stepping["brief"] = sum(stages.totals) <= _FEW_STEPS
        self.advance = {  # by the size of a batch
            size: Program(functools.partial(self._steps, size), 4, lanes, **stepping)
            for size in stages.batch_sizes
        }
        self.window_rows = jax.jit(self._window_rows, static_argnums=(0, 1))
        self.gather = jax.jit(jax.vmap(functools.partial(stages.result, None)))

    def start(self, given: Given) -> tuple[Parts, Parts]:
        """The first states, and each one's `Run`."""
        parts = self.lanes.split(self.lanes.placement.replicate(given), len(given.seed))
        states, runs = zip(*self._init(parts, self._arrays, self.shared.stream), strict=True)
        return list(states), list(runs)

    def outline(self) -> tuple[Progress, Outcome]:
        """The shapes of one part's."""
        state, run, shared, zero = self.state, self.run, self.shared, np.int32(0)
        progress = self.begin.prepare(state, run, shared, zero)
        evaluation = self.evaluate.prepare(state, run, shared, zero)
        return progress, self.outcome.prepare(progress, evaluation, zero)

    def result_outline(self, runs: int) -> Result:
        """The shapes of the result of so many runs."""

        def shaped(tree: Any, *axes: int) -> Any:
            return jax.tree.map(lambda x: jax.ShapeDtypeStruct(axes + x.shape[1:], x.dtype), tree)

        first = shaped(self.evaluate.prepare(self.state, self.run, self.shared, np.int32(0)), runs)
        rows = jax.eval_shape(jax.vmap(self.stages.no_rows), first)
        outcomes = shaped(self.outline()[1], runs, len(self.stages.totals))
        return self.gather.eval_shape(first, outcomes, rows).replace(state=shaped(self.state, runs))

    def prepare(self, stage: int) -> None:
        """Starts compiling what training from this stage on needs, the slowest first."""
        if not self.lanes.ahead:
            return
        run, shared, zero = self.run, self.shared, np.int32(0)
        progress = self.begin.prepare(self.state, run, shared, zero)
        order = self.shuffle.prepare(run, shared, zero, zero)
        if shared.stream.train._source.host is None:
            for size in dict.fromkeys(self.stages.batch_sizes[stage:]):
                self.advance[size].prepare(progress, run, order, None, shared, zero, zero, zero)
        self.end.prepare(progress, run, shared, zero)

    # What follows is traced.

    def _evaluate(self, state: Any, run: Run, shared: Shared, stage: Any) -> Evaluation:
        return self._of(run.settings).evaluate(state, shared.of(run.seed), stage)

    def _begin(self, state: Any, run: Run, shared: Shared, stage: Any) -> Progress:
        return self._of(run.settings).begin(state, run.key, shared.of(run.seed), stage)

    def _end(self, progress: Progress, run: Run, shared: Shared, stage: Any) -> Any:
        return self._of(run.settings).end(progress, run.key, shared.of(run.seed), stage)

    def _shuffle(self, run: Run, shared: Shared, stage: Any, n: Any) -> Any:
        """The order of the epoch in which step `n` falls."""
        stream, batches = shared.of(run.seed).stream, self.stages.batches
        return batches.order(run.key, stream, stage, n // batches.length(stream, stage)[0])

    def _stepper(
        self, size: int, run: Run, order: Any, window: Any, shared: Shared, stage: Any, start: Any
    ) -> Callable[[Any, Progress], Progress]:
        step = self._of(run.settings).stepper(run.key, shared.of(run.seed), stage, size)
        return lambda n, now: step(now, order, n, None if window is None else window[n - start])

    def _steps(
        self,
        size: int,
        progress: Progress,
        run: Run,
        order: Any,
        window: Any,
        shared: Shared,
        stage: Any,
        start: Any,
        stop: Any,
    ) -> Progress:
        stages, step = self.stages, self._stepper(size, run, order, window, shared, stage, start)

        def block(number: Any, progress: Progress) -> Progress:
            turns = start + number * _BLOCK + jnp.arange(_BLOCK, dtype=jnp.int32)
            return jax.lax.scan(lambda now, n: (step(n, now), None), progress, turns)[0]

        if not self.scan:
            return step(start, progress)
        # A GPU asks the host at every turn of a loop whose length it does not know.
        blocks = 0
        if self.lanes.vmapped and min(max(stages.per_epoch), max(stages.totals)) >= 2 * _BLOCK:
            blocks = (stop - start) // _BLOCK
            progress = jax.lax.fori_loop(0, blocks, block, progress)
        return jax.lax.fori_loop(start + blocks * _BLOCK, stop, step, progress)

    def _window_rows(
        self, steps: int, size: int, runs: Run, orders: Any, shared: Shared, stage: Any, start: Any
    ) -> jax.Array:
        """[seed, step, example]: the rows of the host's inputs that so many steps will read."""

        def rows(seed: jax.Array, order: Any) -> jax.Array:
            stream, batches = shared.of(seed).stream, self.stages.batches
            numbers = start + jnp.arange(steps)
            places = jax.vmap(lambda n: batches.places(stream, stage, n, size))(numbers)
            return batches.source_rows(stream, stage, places, order)

        return jax.vmap(rows)(runs.seed, orders)

    def _whole_life(
        self, init: Callable[..., Any], given: Given, arrays: Any, shared: Shared
    ) -> tuple[Any, Progress]:
        """A state between stages and a stage's progress, through all that they can depend on."""
        state, run = init(arrays, given, shared.stream)

        def one_stage(state: Any, stage: jax.Array) -> tuple[Any, Progress]:
            progress = self._begin(state, run, shared, stage)
            order, size = self._shuffle(run, shared, stage, 0), self.stages.batch_sizes[0]
            step = self._stepper(size, run, order, None, shared, stage, 0)
            progress = jax.lax.fori_loop(0, stage, step, progress)
            return self._end(progress, run, shared, stage), progress

        return jax.lax.scan(one_stage, state, jnp.arange(2, dtype=jnp.int32))
