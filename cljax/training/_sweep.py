"""A grid of settings times seeds, through one set of compiled programs."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax._errors import InputError
from cljax.data import Stream
from cljax.methods import Method
from cljax.training._doubts import warn_of_stream
from cljax.training._frozen import join_frozen, split_frozen
from cljax.training._memory import size_of
from cljax.training._options import Options
from cljax.training._parallel.executor import choose_executor
from cljax.training._parallel.mesh import Devices, MeshLike
from cljax.training._parallel.partition import Rules
from cljax.training._parallel.placement import Placement
from cljax.training._programs import Programs, RunInputs
from cljax.training._result import Result
from cljax.training._run import progress_bar
from cljax.training._runner import Runner
from cljax.training._seeds import seed_list, state_by_seed, streams_by_seed
from cljax.training._stage import Stages

Grid = Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]]


class Trial(NamedTuple):
    """How one point of a sweep's grid did.

    Attributes:
      settings: Its values, by name.
      score: The objective's mean over seeds. It is NaN if a seed diverged or has no value.
      scores: [seed]: each seed's own value of the objective.
      diverged: Whether any seed did. `result.failure` says where.
      result: The runs' `Result`, with an axis of seeds, and without the state.
    """

    settings: dict[str, Any]
    score: float
    scores: np.ndarray
    diverged: bool
    result: Result


def sweep(
    make: Callable[..., Method],
    stream: Stream | Sequence[Stream],
    grid: Grid,
    seeds: int | Sequence[int] = 1,
    *,
    objective: Callable[[Result], jax.Array] = lambda result: result.metrics["average_accuracy"],
    evaluate_on: str = "validation",
    memory: int | None = None,
    devices: Devices | None = None,
    mesh: MeshLike | None = None,
    partition: Rules = (),
    progress: bool | str = True,
    on_trial: Callable[[Trial], None] | None = None,
    **options: Any,
) -> list[Trial]:
    """Trains every point of a grid of settings with every seed, to find the best.

    It gives a `Trial` for each point. The best comes first, and those with no score last.

    The values are traced, so all points share their programs, and they must be numbers that decide
    no shape. `recipes.sweep` takes any setting.

    Args:
      make: `make(**settings)` gives the method.
      stream: What to train on, as in `run`. It needs a validation split.
      grid: The values of each setting, to be combined in every way, or a list of points.
      seeds: How many, counting from 0, or which. Every point gets the same ones.
      objective: One run's score, to be maximised. By default its average accuracy.
      memory: The bytes that the runs which are under `vmap` together may take. By default, most of
        what an accelerator has free. A CPU gives each run a thread instead, unless this is given.
      devices: How many to deal the runs out to, or which. `memory` is then for each.
      mesh: As in `run`. Its axis of "seeds" deals out all the runs, of every point.
      partition: As in `run`.
      progress: Whether to show a bar, or the bar's label.
      on_trial: Gets each trial as it is finished.
      **options: Those of `train`.
    """
    points, seeds = grid_points(grid), seed_list(seeds)
    for point in points:
        for name, value in point.items():
            if np.shape(value) or np.asarray(value).dtype.kind not in "iuf":
                raise InputError(f"sweep traces numbers only, got {name}={value!r}.")
        make(**point)  # a traced value cannot be checked

    streams, members = streams_by_seed(stream, seeds)
    warn_of_stream(first := streams.first, evaluate_on)
    state, frozen = split_frozen(options.pop("state", None))
    loop = Options(evaluate_on=evaluate_on, **options)
    placement = Placement(devices, mesh=mesh, partition=partition)

    def stages_for(settings: dict[str, Any]) -> Stages:
        return Stages(placement.method(make(**settings)), first, loop)

    def scored(result: Result, frozen: Any) -> jax.Array:
        score = objective(dataclasses.replace(result, state=join_frozen(result.state, frozen)))
        if jnp.shape(score):
            raise InputError(f"objective must give one number, got {jnp.shape(score)}.")
        return jnp.where(result.failure.stage < 0, score, jnp.nan)

    columns = {name: np.repeat([p[name] for p in points], len(seeds)) for name in points[0]}
    # JAX would wrap a whole number that int32 cannot hold.
    columns = {k: x * 1.0 if abs(x).max() >= 2**31 else x for k, x in columns.items()}
    columns = {k: x.astype(jax.dtypes.canonicalize_dtype(x.dtype)) for k, x in columns.items()}
    by_run = (np.tile(x, len(points)) for x in (np.array(seeds, np.uint32), members))
    every = RunInputs._make((*by_run, columns, None))
    method, stages, trials = make(**points[0]), stages_for(points[0]), []
    with choose_executor(placement, memory) as executor:
        one = jax.eval_shape(lambda s: stages.init(jax.random.key(0), s)[0], first)
        rows = executor.rounds(len(every.seed), size_of(one) // placement.each_run)
        state = state if placement.mesh else jax.device_get(state)
        state = state_by_seed(state, method, first, len(rows[0]))
        rounds = [jax.tree.map(operator.itemgetter(i), every)._replace(state=state) for i in rows]
        programs = Programs(
            method,
            stages,
            streams,
            rounds[0],
            executor,
            True,
            stages_for,
            frozen,
            len(every.seed),
            progress,
        )
        programs.prepare(0)
        frozen, score = frozen and programs.shared.frozen, jax.jit(jax.vmap(scored, (0, None)))
        score.eval_shape(programs.result_outline(len(rows[0])), frozen)
        with progress_bar(progress, placement.hosts, len(rounds) * sum(stages.totals)) as bar:

            def finished() -> Iterator[tuple[np.ndarray, Result]]:
                for inputs in rounds:
                    result = Runner(programs, inputs, strict=False).finish(bar)
                    scores = placement.hosts.fetch(score(result, frozen))
                    result = jax.device_get(dataclasses.replace(result, state=None))
                    for i, own in enumerate(scores):
                        yield own, jax.tree.map(operator.itemgetter(i), result)

            runs = finished()
            for point in points:
                own = itertools.islice(runs, len(seeds))
                scores, result = jax.tree.map(lambda *xs: np.stack(xs), *own)
                diverged = bool((result.failure.stage >= 0).any())
                trials.append(Trial(point, float(scores.mean()), scores, diverged, result))
                if on_trial is not None:
                    on_trial(trials[-1])
    return sorted(trials, key=lambda trial: rank(trial.score))


def rank(score: float | None) -> float:
    return math.inf if score is None or math.isnan(score) else -score


def grid_points(grid: Grid) -> list[dict[str, Any]]:
    if isinstance(grid, Mapping):
        for name, values in grid.items():
            if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
                raise InputError(f"The grid needs a list for {name}, got {values!r}.")
        grid = [dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values())]
    points = [
        {k: v.tolist() if hasattr(v, "tolist") else v for k, v in dict(point).items()}
        for point in grid
    ]
    if not points or any(point.keys() != points[0].keys() for point in points):
        raise InputError("A grid needs at least one point, and the same names in each.")
    return points
