"""Trains points of traced settings through one set of programs, for sweeps and searches."""

import contextlib
import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax._errors import InputError
from cljax.data import Stream
from cljax.methods import Method
from cljax.training._doubts import warn_of_stream
from cljax.training._first_stages import FirstStages, felt_settings
from cljax.training._frozen import join_frozen, split_frozen
from cljax.training._memory import size_of
from cljax.training._options import Options
from cljax.training._parallel.executor import choose_executor
from cljax.training._parallel.mesh import Devices, MeshLike
from cljax.training._parallel.partition import Rules
from cljax.training._parallel.placement import Placement
from cljax.training._programs import Programs, RunInputs
from cljax.training._result import Result
from cljax.training._runner import Runner
from cljax.training._seeds import seed_list, state_by_seed, streams_by_seed
from cljax.training._stage import Stages

Point = dict[str, Any]
Scored = tuple[np.ndarray, Result]  # one run's value of the objective, and its result


class Trial(NamedTuple):
    """How one point of a sweep or a search did.

    Attributes:
      settings: Its values, by name.
      score: The objective's mean over seeds. It is NaN if a seed diverged or has no value.
      scores: [seed]: each seed's own value of the objective.
      diverged: Whether any seed did. `result.failure` says where.
      result: The runs' `Result`, with an axis of seeds, and without the state.
      pruned_after: After how many stages a search gave it up, if it did. It then has no score.
    """

    settings: dict[str, Any]
    score: float
    scores: np.ndarray
    diverged: bool
    result: Result
    pruned_after: int | None = None

    @classmethod
    def of(cls, point: Point, runs: Sequence[Scored], pruned_after: int | None = None) -> "Trial":
        """Makes one from each seed's value of the objective, and its result."""
        scores, result = jax.tree.map(lambda *xs: np.stack(xs), *runs)
        scores = scores if pruned_after is None else np.full(scores.shape, np.nan)
        diverged = bool((result.failure.stage >= 0).any())
        return cls(point, float(scores.mean()), scores, diverged, result, pruned_after)


def rank(score: float | None) -> float:
    return np.inf if score is None or np.isnan(score) else -score


def average_accuracy(result: Result) -> jax.Array:
    return result.metrics["average_accuracy"]


class Trainer:
    """Trains any points that are like `points`, for as long as `stack` lasts.

    The other arguments are those of `sweep`.

    Args:
      most_points: How many points may train together, each with all its seeds. By default a round
        has as many of the runs of `points` as fit, and may part a point's seeds.

    Attributes:
      size: How many runs a round has.
    """

    def __init__(
        self,
        stack: contextlib.ExitStack,
        make: Callable[..., Method],
        stream: Stream | Sequence[Stream],
        points: list[Point],
        seeds: int | Sequence[int],
        *,
        most_points: int | None = None,
        objective: Callable[[Result], jax.Array] = average_accuracy,
        evaluate_on: str = "validation",
        memory: int | None = None,
        devices: Devices | None = None,
        mesh: MeshLike | None = None,
        partition: Rules = (),
        progress: bool | str = True,
        **options: Any,
    ) -> None:
        self.seeds, self._objective = seed_list(seeds), objective
        self._types = {name: _type_of(name, [p[name] for p in points]) for name in points[0]}
        for point in points:
            make(**point)  # a traced value cannot be checked
        streams, self._members = streams_by_seed(stream, self.seeds)
        warn_of_stream(first := streams.first, evaluate_on)
        state, frozen = split_frozen(options.pop("state", None))
        loop = Options(evaluate_on=evaluate_on, **options)
        self.placement = placement = Placement(devices, mesh=mesh, partition=partition)

        def stages_for(settings: Point) -> Stages:
            return Stages(placement.method(make(**settings)), first, loop)

        method, self.stages = make(**points[0]), stages_for(points[0])
        self._executor = stack.enter_context(choose_executor(placement, memory))
        one = jax.eval_shape(lambda s: self.stages.init(jax.random.key(0), s)[0], first)
        self._state_bytes, runs = size_of(one) // placement.each_run, len(points) * len(self.seeds)
        self.size = self._round_size(runs, most_points)
        state = state if placement.mesh else jax.device_get(state)
        self._state = state_by_seed(state, method, first, self.size)
        inputs = self._inputs(points, np.arange(self.size) % runs)
        more: Any = {"stages_for": stages_for, "frozen": frozen, "all_runs": runs}
        self._programs = programs = Programs(
            method, self.stages, streams, inputs, self._executor, progress=progress, **more
        )
        programs.prepare(0)
        self._frozen = frozen and programs.shared.frozen
        self._score = jax.jit(jax.vmap(self._scored, (0, None)))
        self._score.eval_shape(programs.result_outline(self.size), self._frozen)
        self._first_stages: FirstStages | None = None

    @property
    def rounds_at_once(self) -> int:
        return self._executor.jobs_at_once(self.size, self._state_bytes)

    @property
    def points_a_round(self) -> int:
        return self.size // len(self.seeds)

    def rounds(self, points: list[Point], runs: np.ndarray | None = None) -> list[RunInputs]:
        """Deals out the points' runs, or those with these numbers. The last may be repeated."""
        runs = np.arange(len(points) * len(self.seeds)) if runs is None else runs
        if not self._executor.parts_runs:
            runs = np.pad(runs, (0, -len(runs) % self.size), "edge")
        starts = range(0, len(runs), self.size)
        return [self._inputs(points, runs[start : start + self.size]) for start in starts]

    def share_first_stage(self, points: list[Point], bar: Any, *, only_all: bool = False) -> None:
        """Trains it once for those of the points that it cannot tell apart.

        With `only_all` it does so only if that holds of any points.
        """
        if len(self.stages.totals) == 1 or not self._types or len(points) == 1:
            return
        felt = felt_settings(self._programs)
        shared = FirstStages(self._programs, felt)
        runs = shared.distinct(self._inputs(points, np.arange(len(points) * len(self.seeds))))
        if len(runs) and not (only_all and felt):
            self._first_stages = shared
            for inputs in self.rounds(points, runs):
                shared.train(inputs, bar)

    def runner(self, inputs: RunInputs) -> Runner:
        runner = Runner(self._programs, inputs, strict=False)
        if progress := self._first_stages and self._first_stages.progress_of(inputs):
            runner.skip_steps(progress)
        return runner

    def scored(self, result: Result) -> list[Scored]:
        """Gives each run's, without its state."""
        scores = self.placement.hosts.fetch(self._score(result, self._frozen))
        result = jax.device_get(dataclasses.replace(result, state=None))
        return [(x, jax.tree.map(operator.itemgetter(i), result)) for i, x in enumerate(scores)]

    def _round_size(self, runs: int, most_points: int | None) -> int:
        seeds, shards = len(self.seeds), self.placement.run_shards
        if most_points is None:
            return len(self._executor.rounds(runs, self._state_bytes)[0])
        if self._executor.parts_runs:
            return seeds
        fit = len(self._executor.rounds(most_points * seeds, self._state_bytes)[0])
        return -(-max(1, fit // seeds) * seeds // shards) * shards

    def _inputs(self, points: list[Point], runs: np.ndarray) -> RunInputs:
        which, seed = np.divmod(runs, len(self.seeds))
        settings = {
            name: np.array([points[i][name] for i in which], dtype)
            for name, dtype in self._types.items()
        }
        seeds = np.array(self.seeds, np.uint32)
        return RunInputs(seeds[seed], np.asarray(self._members)[seed], settings, self._state)

    def _scored(self, result: Result, frozen: Any) -> jax.Array:
        score = self._objective(
            dataclasses.replace(result, state=join_frozen(result.state, frozen))
        )
        if jnp.shape(score):
            raise InputError(f"objective must give one number, got {jnp.shape(score)}.")
        return jnp.where(result.failure.stage < 0, score, jnp.nan)


def _type_of(name: str, values: list[Any]) -> np.dtype:
    for value in values:
        if np.shape(value) or np.asarray(value).dtype.kind not in "iuf":
            raise InputError(f"sweep traces numbers only, got {name}={value!r}.")
    column = np.array(values)
    column = column * 1.0 if abs(column).max() >= 2**31 else column  # JAX would wrap it in int32
    return jax.dtypes.canonicalize_dtype(column.dtype)
