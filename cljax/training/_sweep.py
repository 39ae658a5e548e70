"""A grid of settings times seeds, through one compiled run."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax._errors import InputError
from cljax.data import Stream
from cljax.methods import Method
from cljax.training._doubts import warn_of_stream
from cljax.training._memory import check_state
from cljax.training._parallel.chunks import in_chunks
from cljax.training._parallel.placement import Placement
from cljax.training._parallel.shard import Devices
from cljax.training._result import Result
from cljax.training._run import progress_bar, seed_list
from cljax.training._train import train

Grid = Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]]


class Trial(NamedTuple):
    """One point of a grid.

    Attributes:
      settings: Its values, by name.
      score: The objective's mean over seeds. It is NaN if a seed diverged or has no value.
      scores: [seed].
      diverged: Whether any seed did. `result.failure` says where.
      result: With an axis of seeds, and without the state.
    """

    settings: dict[str, Any]
    score: float
    scores: np.ndarray
    diverged: bool
    result: Result


def sweep(
    make: Callable[..., Method],
    stream: Stream,
    grid: Grid,
    seeds: int | Sequence[int] = 1,
    *,
    objective: Callable[[Result], jax.Array] = lambda result: result.metrics["average_accuracy"],
    evaluate_on: str = "validation",
    memory: int | None = None,
    devices: Devices | None = None,
    progress: bool | str = True,
    on_trial: Callable[[Trial], None] | None = None,
    **options: Any,
) -> list[Trial]:
    """Trains every point with every seed. The best comes first, and those with no score last.

    The values are traced, so there is one compilation, and they must be numbers that decide no
    shape. `recipes.sweep` takes any setting.

    Args:
      make: `make(**settings)` gives the method.
      stream: What to train on. It needs a validation split.
      grid: The values of each setting, to be combined in every way, or a list of points.
      seeds: How many, counting from 0, or which. Every point gets the same ones.
      objective: One run's score, to be maximised.
      memory: The bytes that the runs which are under `vmap` together may take. By default, most of
        what an accelerator has free. A CPU gains nothing from `vmap`, and takes one run at a time.
      devices: How many to deal the runs out to, or which. `memory` is then for each.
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

    warn_of_stream(stream, evaluate_on)

    def one(lane: Any, stream: Stream) -> tuple[jax.Array, Result]:
        settings, seed = lane
        key = jax.random.key(seed)
        result = train(make(**settings), stream, key, evaluate_on=evaluate_on, **options)
        check_state(result.state, 1, Placement(None))
        if jnp.shape(score := objective(result)):
            raise InputError(f"objective must give one number, got {jnp.shape(score)}.")
        return jnp.where(result.failure.stage < 0, score, jnp.nan), dataclasses.replace(
            result, state=None
        )

    columns = {name: np.repeat([p[name] for p in points], len(seeds)) for name in points[0]}
    # JAX would wrap a whole number that int32 cannot hold.
    columns = {k: x * 1.0 if abs(x).max() >= 2**31 else x for k, x in columns.items()}
    placement = Placement(devices)
    runs = in_chunks(one, (columns, np.tile(seeds, len(points))), stream, memory, placement)
    trials = []
    with progress_bar(progress, placement, len(points) * len(seeds), "run") as bar:
        for point in points:
            by_seed = []
            for run in itertools.islice(runs, len(seeds)):
                by_seed.append(run)
                bar.update()
            scores, result = jax.tree.map(lambda *xs: np.stack(xs), *by_seed)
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
