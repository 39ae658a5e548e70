"""A grid of settings times seeds, through one set of compiled programs."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax

from cljax._errors import InputError
from cljax.data import Stream
from cljax.methods import Method
from cljax.training._parallel.mesh import Devices, MeshLike
from cljax.training._parallel.partition import Rules
from cljax.training._result import Result
from cljax.training._run import progress_bar
from cljax.training._trials import Point, Scored, Trainer, Trial, average_accuracy, rank

Grid = Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]]


def sweep(
    make: Callable[..., Method],
    stream: Stream | Sequence[Stream],
    grid: Grid,
    seeds: int | Sequence[int] = 1,
    *,
    objective: Callable[[Result], jax.Array] = average_accuracy,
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
    no shape. `recipes.sweep` takes any setting. Points that differ only in settings that the first
    stage cannot feel, such as a regulariser's strength, train that stage once.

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
    points = grid_points(grid)
    options |= {"objective": objective, "evaluate_on": evaluate_on, "progress": progress}
    options |= {"memory": memory, "devices": devices, "mesh": mesh, "partition": partition}
    with contextlib.ExitStack() as stack:
        trainer = Trainer(stack, make, stream, points, seeds, **options)
        return train_points(trainer, points, progress, on_trial)


def train_points(
    trainer: Trainer,
    points: list[Point],
    progress: bool | str,
    on_trial: Callable[[Trial], None] | None = None,
) -> list[Trial]:
    """Trains each to its end, and gives the trials, best first."""
    rounds, steps, trials = trainer.rounds(points), sum(trainer.stages.totals), []
    with progress_bar(progress, trainer.placement.hosts, len(rounds) * steps) as bar:
        trainer.share_first_stage(points, bar)
        bar.total += bar.n

        def finished() -> Iterator[Scored]:
            for inputs in rounds:
                runner = trainer.runner(inputs)
                bar.total -= runner.steps_taken
                yield from trainer.scored(runner.finish(bar))

        runs = finished()
        for point in points:
            trials.append(Trial.of(point, list(itertools.islice(runs, len(trainer.seeds)))))
            if on_trial is not None:
                on_trial(trials[-1])
    return sorted(trials, key=lambda trial: rank(trial.score))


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
