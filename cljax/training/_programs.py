"""The compiled programs that `run` and `sweep` call."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax._arrays import take
from cljax._batching import unbatched_leaves
from cljax._devices import shard_batch
from cljax._example_table import ExampleTable
from cljax.data import Spec, Stream
from cljax.data._stack import StreamStack
from cljax.methods import Method
from cljax.training import _memory
from cljax.training._frozen import frozen_weights, join_frozen, split_frozen
from cljax.training._outcomes import Evaluation, History, Outcome
from cljax.training._parallel.compiler import convolves_on_a_cpu
from cljax.training._parallel.executor import Executor, Groups
from cljax.training._parallel.program import Program
from cljax.training._parallel.weights import hoist_weights, shapes_of
from cljax.training._result import Result
from cljax.training._shared_features import SharedFeatures
from cljax.training._stage import Constants, Progress, Stages
from cljax.training._tables import TablePlan, plan_tables

_BLOCK = 16  # steps in a loop of static length
_FEW_STEPS = 100  # of a whole run: small ones take less time than optimising them


class RunInputs(NamedTuple):
    """What tells a run from the others, with a leading axis of runs."""

    seed: Any
    member: Any  # of the stack of streams
    settings: dict[str, Any]  # those that a sweep traces
    state: Any  # to start from, or None


class Run(NamedTuple):
    """What a run's programs need of its inputs, once it has begun."""

    key: jax.Array
    member: jax.Array
    settings: dict[str, Any]


class Shared(NamedTuple):
    """What all runs read."""

    streams: StreamStack
    frozen: Any
    features: ExampleTable | None = None


class Epoch(NamedTuple):
    """What a run's steps read that holds for an epoch at least."""

    order: Any
    teachers: tuple[Any, ...] = ()  # the stage's tables


class Programs:
    """Each takes `Groups` of runs, and then what they share.

    Making this starts the compilation of `start`, and `prepare` that of the rest, side by side.

    Args:
      method: The user's, which `stages` may have put on a mesh.
      stages: The plan.
      streams: What to train on.
      inputs: Of all the runs that will be trained at once.
      executor: What calls the programs.
      scan: As in `run`.
      stages_for: In a sweep, gives the plan with the method of some traced settings.
      frozen: Frozen weights to use in place of the model's.
      all_runs: How many it will train in all, if more than those of `inputs`.
      progress: Whether a bar shows the computing of features.

    Attributes:
      given_frozen: The frozen weights as the model has them. `shared` has them on the devices.
      is_large: Whether a device should hold the state only once. `begin` then overwrites it.
    """

    def __init__(
        self,
        method: Method,
        stages: Stages,
        streams: StreamStack,
        inputs: RunInputs,
        executor: Executor,
        scan: bool | None = None,
        stages_for: Callable[[dict[str, Any]], Stages] | None = None,
        frozen: Any = None,
        all_runs: int | None = None,
        progress: bool | str = False,
    ) -> None:
        self.stages, self.executor = stages, executor
        self._of = stages_for or (lambda settings: stages)
        placement, runs, spec = executor.placement, len(inputs.seed), streams.first.spec
        batch = max(stages.batch_sizes) * _memory.size_of(spec.inputs)
        placement.warn_of_uneven(stages.batch_sizes)
        if placement.is_at_hand:
            _memory.check_size(batch, "A batch", jax.device_count())
        streams, group = placement.replicate(streams), executor.split(inputs, runs)[0]
        self.stream = streams.first

        def init(inputs: RunInputs, stream: Stream) -> tuple[Any, Run]:
            run = Run(jax.random.key(inputs.seed), inputs.member, inputs.settings)
            start = None if inputs.state is None else join_frozen(inputs.state, frozen)
            state, weights = self._of(run.settings).init(run.key, stream, start)
            self._shapes = shapes_of(join_frozen(state, weights))
            _memory.check_state(state, runs, placement)
            return state, run

        # No pretrained weight is compiled in, and none stays on a device beside the state.
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), group)
        opened, self._weights = hoist_weights(init, one, self.stream)
        if any(len(x.sharding.device_set) > 1 for x in self._weights if isinstance(x, jax.Array)):
            executor.precompiles = False  # only a call shows how a sharded model's state is cut
        self.init = Program(
            lambda own, arrays, stream: opened(arrays, own, stream),
            1,
            executor,
            brief=self.stream.anchored is None,
        )
        weights = shapes_of(self._weights)
        self.init_shapes = shapes_of(group), weights
        self.state, self.run = self.init.prepare(group, weights, self.stream)
        if frozen is None and split_frozen(self._shapes)[1] is not None:
            frozen = frozen_weights(method, spec)
        self.shared = Shared(streams, frozen and placement.hold_frozen(frozen, self._shapes))
        self.given_frozen = frozen
        self.is_large = _memory.size_of(self.state) > _memory.LARGE * placement.state_shards

        self.tables = self._plan_tables(all_runs or runs, -(-runs // placement.run_shards))
        self._unfilled, self._shows_progress = None, bool(progress) and placement.hosts.is_leader
        if self.tables.features:
            self._unfilled = SharedFeatures(self._features, self.tables.features.chunks, executor)
            shapes = self._unfilled.outline(self.state, self.run, self.shared)
            self.shared = self.shared._replace(features=shapes)
        self.scan = self._should_scan(method, spec) if scan is None else scan

        state = same = None
        if executor.vectorizes and runs > placement.run_shards:
            life = functools.partial(self._whole_life, opened)
            state, same = unbatched_leaves(life, group, weights, self.shared)
        self.evaluate = Program(self._evaluate, 2, executor, same=state)
        self.begin = Program(self._begin, 2, executor, same=state, donates=self.is_large)
        self.end = Program(self._end, 2, executor, same=same and same.state, donates=True)
        self.teach = Program(self._teach, 2, executor, same=same and same.state)
        self.outcome = Program(stages.outcome, 2, executor, brief=True)
        self.shuffle = Program(self._shuffle, 1, executor, brief=True)
        stepping: dict[str, Any] = {"same": same, "steps": True, "unroll": not self.scan}
        stepping |= {"donates": True, "brief": sum(stages.totals) <= _FEW_STEPS}
        self.advance = {  # by the size of a batch
            size: Program(functools.partial(self._steps, size), 4, executor, **stepping)
            for size in stages.batch_sizes
        }
        self.window_rows = jax.jit(self._window_rows, static_argnums=(0, 1))
        self.result = jax.jit(jax.vmap(functools.partial(stages.summary.result, None)))

    def start(self, inputs: RunInputs) -> tuple[Groups, Groups]:
        """Makes the first states, and each one's `Run`. The first call fills `shared.features`."""
        inputs, weights = self.placed(inputs)
        groups = self.executor.split(inputs, len(inputs.seed))
        states, runs = zip(*self.init(groups, weights, self.stream), strict=True)
        if self._unfilled:
            arguments = states[0], runs[0], self.shared._replace(features=None)
            features = self._unfilled.fill(self._shows_progress, *arguments)
            self.shared, self._unfilled = self.shared._replace(features=features), None
        return list(states), list(runs)

    def placed(self, inputs: RunInputs) -> tuple[RunInputs, list[jax.Array]]:
        """Places what `init` takes. A frozen weight that it needs is there already."""
        placement = self.executor.placement
        states = placement.hold_states(inputs.state, self._shapes)
        given, held = map(jax.tree.leaves, (self.given_frozen, self.shared.frozen))
        known = dict(zip(map(id, given), held, strict=True))
        weights = [
            known[id(x)] if id(x) in known else placement.hold_constant(x, self._shapes)
            for x in self._weights
        ]
        return placement.replicate(inputs._replace(state=None))._replace(state=states), weights

    def outline(self, runs: int) -> tuple[Progress, Evaluation, History]:
        """Gives the shapes of a group's progress, and of an evaluation and a history of `runs`."""

        state, run, shared, zero = self.state, self.run, self.shared, np.int32(0)
        progress = self.begin.prepare(state, run, shared, zero)
        evaluation = self.evaluate.prepare(state, run, shared, zero)
        outcome: Outcome = self.outcome.prepare(progress._replace(state=None), evaluation, zero)
        stages = _with_axes(outcome, runs, len(self.stages.totals))
        matrix = _with_axes(evaluation.scores, runs, len(self.stages.plan.full_stages))
        return progress, _with_axes(evaluation, runs), History(stages, matrix)

    def result_outline(self, runs: int) -> Result:
        """Gives the shapes of the result of so many runs."""
        _, first, history = self.outline(runs)
        sizes = self.stages.scored_sizes[[0] * runs]
        return self.result.eval_shape(first, history, sizes).replace(
            state=_with_axes(self.state, runs)
        )

    def prepare(self, stage: int) -> None:
        """Starts compiling what training from this stage on needs, the slowest first."""
        if not self.executor.precompiles:
            return
        run, shared, zero = self.run, self.shared, np.int32(0)
        progress = self.begin.prepare(self.state, run, shared, zero)
        epoch = Epoch(self.shuffle.prepare(run, shared, zero, zero))
        if self.tables.teachers:
            epoch = epoch._replace(teachers=self.teach.prepare(progress.state, run, shared, zero))
        if self.stream.train._source.host is None:
            for size in dict.fromkeys(self.stages.batch_sizes[stage:]):
                self.advance[size].prepare(progress, run, epoch, None, shared, zero, zero, zero)
        self.end.prepare(progress.state, run, shared, zero)

    def _plan_tables(self, all_runs: int, runs_a_device: int) -> TablePlan:
        found = []

        def plan(state: Any, run: Run, shared: Shared) -> None:
            stages = self._of(run.settings)
            constants = Constants(shared.streams.member(run.member), shared.frozen)
            found.append(plan_tables(stages, state, run.key, constants, all_runs, runs_a_device))

        jax.eval_shape(Program(plan, 2, self.executor).mapped(1), self.state, self.run, self.shared)
        return found[0]

    def _should_scan(self, method: Method, spec: Spec) -> bool:
        features = self.tables.features
        if not self.executor.placement.on_cpu or (features and features.serves_steps):
            return True
        traced = jax.make_jaxpr(
            lambda state: method.predict(state, spec.zeros(1), jnp.zeros(1, int))
        )
        return not convolves_on_a_cpu(traced(self._shapes))

    # What follows is traced.

    def _constants(self, run: Run, shared: Shared) -> Constants:
        stream = shared.streams.member(run.member)
        return self.tables.constants(stream, shared.frozen, shared.features)

    def _features(self, number: Any, states: Any, runs: Run, shared: Shared) -> Any:
        """They are the first run's. Another run finds them if its backbone is the same."""
        state, run = take((states, runs), 0)
        return self.tables.feature_chunk(
            self._of(run.settings), state, self._constants(run, shared), number
        )

    def _teach(self, state: Any, run: Run, shared: Shared, stage: Any) -> tuple[Any, ...]:
        return self.tables.teach(self._of(run.settings), state, self._constants(run, shared), stage)

    def _evaluate(self, state: Any, run: Run, shared: Shared, stage: Any) -> Evaluation:
        return self._of(run.settings).evaluate(state, self._constants(run, shared), stage)

    def _begin(self, state: Any, run: Run, shared: Shared, stage: Any) -> Progress:
        return self._of(run.settings).begin(state, run.key, self._constants(run, shared), stage)

    def _end(self, state: Any, run: Run, shared: Shared, stage: Any) -> Any:
        return self._of(run.settings).end(state, run.key, self._constants(run, shared), stage)

    def _shuffle(self, run: Run, shared: Shared, stage: Any, n: Any) -> Any:
        """Gives the order of the epoch in which step `n` falls."""
        stream, batches = self._constants(run, shared).stream, self.stages.batches
        return batches.order(run.key, stream, stage, n // batches.length(stream, stage)[0])

    def _stepper(
        self, size: int, run: Run, epoch: Epoch, window: Any, shared: Shared, stage: Any, start: Any
    ) -> Callable[[Any, Progress], Progress]:
        constants = self._constants(run, shared).with_teachers(epoch.teachers)
        step = self._of(run.settings).stepper(run.key, constants, stage, size)
        return lambda n, now: step(
            now, epoch.order, n, None if window is None else shard_batch(window[n - start, :size])
        )

    def _steps(
        self,
        size: int,
        progress: Progress,
        run: Run,
        epoch: Epoch,
        window: Any,
        shared: Shared,
        stage: Any,
        start: Any,
        stop: Any,
    ) -> Progress:
        stages, step = self.stages, self._stepper(size, run, epoch, window, shared, stage, start)

        def block(number: Any, progress: Progress) -> Progress:
            turns = start + number * _BLOCK + jnp.arange(_BLOCK, dtype=jnp.int32)
            return jax.lax.scan(lambda now, n: (step(n, now), None), progress, turns)[0]

        if not self.scan:
            return step(start, progress)
        # A GPU asks the host at every turn of a loop whose length it does not know.
        blocks = 0
        if (
            self.executor.vectorizes
            and min(max(stages.per_epoch), max(stages.totals)) >= 2 * _BLOCK
        ):
            blocks = (stop - start) // _BLOCK
            progress = jax.lax.fori_loop(0, blocks, block, progress)
        return jax.lax.fori_loop(start + blocks * _BLOCK, stop, step, progress)

    def _window_rows(
        self, steps: int, size: int, runs: Run, orders: Any, shared: Shared, stage: Any, start: Any
    ) -> jax.Array:
        """[seed, step, example]: the rows of the host's inputs that so many steps will read."""

        def rows(run: Run, order: Any) -> jax.Array:
            stream, batches = self._constants(run, shared).stream, self.stages.batches
            numbers = start + jnp.arange(steps)
            places = jax.vmap(lambda n: batches.places(stream, stage, n, size))(numbers)
            return batches.source_rows(stream, stage, places, order)

        return jax.vmap(rows)(runs, orders)

    def _whole_life(
        self, init: Callable[..., Any], inputs: RunInputs, arrays: Any, shared: Shared
    ) -> tuple[Any, Progress]:
        """Traces a state and a stage's progress through all that they can depend on."""
        state, run = init(arrays, inputs, shared.streams.first)

        def one_stage(state: Any, stage: jax.Array) -> tuple[Any, Progress]:
            progress = self._begin(state, run, shared, stage)
            order, size = self._shuffle(run, shared, stage, 0), self.stages.batch_sizes[0]
            step = self._stepper(size, run, Epoch(order), None, shared, stage, 0)
            progress = jax.lax.fori_loop(0, stage, step, progress)
            return self._end(progress.state, run, shared, stage), progress

        return jax.lax.scan(one_stage, state, jnp.arange(2, dtype=jnp.int32))


def _with_axes(shapes: Any, *axes: int) -> Any:
    """Puts `axes` in place of each leaf's leading one."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(axes + x.shape[1:], x.dtype), shapes)
