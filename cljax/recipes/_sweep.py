"""A grid over any settings of a config."""

import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from cljax import data, methods, training
from cljax._errors import InputError
from cljax.recipes._build import Plan, build_method, check_before_reading, dry_run
from cljax.recipes._config import by_key, override
from cljax.recipes._defaults import completed, records_of
from cljax.recipes._objective import make_objective, parse
from cljax.recipes._setting import Config
from cljax.recipes._stream import Streams
from cljax.recipes._validation import check_effect, warn_of_idle
from cljax.training._parallel.mesh import Devices, MeshLike
from cljax.training._parallel.partition import Rules
from cljax.training._sweep import Grid, grid_points
from cljax.training._trials import Point, rank


def sweep(
    config: Mapping[str, Any],
    grid: Grid,
    objective: str = "average_accuracy",
    *,
    data_dir: str | os.PathLike[str] | None = None,
    memory: int | None = None,
    devices: Devices | None = None,
    mesh: MeshLike | None = None,
    partition: Rules = (),
    progress: bool | str = True,
    on_trial: Callable[[training.Trial], None] | None = None,
) -> list[training.Trial]:
    """Trains a config at each point of a grid of settings, and gives the trials, best first.

    It is `training.sweep` for settings of any kind, and always ranks on validation data.

    Rates, strengths and other real numbers are traced. Each combination of the other settings, such
    as sizes and names, is compiled apart. Every point is checked before any is trained.

    Args:
      config: From `configure`. Its seeds are used. If it holds no examples out, a tenth are.
      grid: The values of each setting, to be combined in every way, or a list of points.
      objective: A sum of `measure`'s metrics to maximise, such as "average_accuracy - gap_height".
        A cost that stands alone, such as "forgetting", is minimised.

    The other arguments are those of `make_stream` and `training.sweep`.
    """
    parse(objective)
    config = override(completed(config), {"evaluate_on": "validation"})
    points = checked_points(config, grid)
    check_effect([override(config, point) for point in points], only=points[0])
    options: dict[str, Any] = {"memory": memory, "devices": devices, "progress": progress}
    options |= {"mesh": mesh, "partition": partition}
    return Sweep(config, points, objective, Streams(data_dir)).run(on_trial, **options)


def checked_points(config: Config, grid: Grid) -> list[Point]:
    points = [by_key(config, point) for point in grid_points(grid)]
    if "evaluate_on" in points[0]:
        raise InputError("A sweep ranks on validation data, so it cannot vary evaluate_on.")
    for point in points:
        check_before_reading(override(config, point))
    return points


class Sweep:
    """Points in groups that each compile once. Making it builds and checks them all."""

    def __init__(
        self, config: Config, points: list[Point], objective: str, streams: Streams
    ) -> None:
        self._config, self._objective, self._streams = config, objective, streams
        self._records = records_of(config["method"], config["benchmark"])
        values = {name: [point[name] for point in points] for name in points[0]}
        real = [name for name in values if name in self._records and self._records[name].traced]
        real = [name for name in real if all(map(np.isscalar, values[name]))]
        self.traced = [name for name in real if len(set(values[name])) > 1]
        self._idle: set[str] = set()
        self._groups = self.plan(points, self.traced)

    def run(
        self, on_trial: Callable[[training.Trial], None] | None, **options: Any
    ) -> list[training.Trial]:
        """The best comes first. `options` are those of `training.sweep`."""
        trials: list[training.Trial] = []

        def keep(trial: training.Trial) -> None:
            trials.append(trial)
            if on_trial is not None:
                on_trial(trial)

        waiting = list(self._groups)
        while waiting:
            points, traced, plan = waiting.pop(0)
            try:
                self._train(points, traced, plan, keep, options)
            except jax.errors.JAXTypeError as error:
                waiting = self.plan(points, self.fewer_traced(traced, error)) + waiting
        _warn_of_equal_runs([trial for trial in trials if not trial.diverged], self._idle)
        return sorted(trials, key=lambda trial: rank(trial.score))

    def fewer_traced(self, traced: list[str], error: Exception) -> list[str]:
        """Leaves the method's own settings out, since a user's may need their values."""
        general = [name for name in traced if self._records[name].group != "method"]
        if general == traced:
            raise error
        return general

    def plan(
        self, points: list[Point], traced: list[str]
    ) -> list[tuple[list[Point], list[str], Plan]]:
        """Groups the points that differ only in the `traced` settings, and builds each group."""
        groups = []
        for alike in _grouped(points, but_for=traced):
            config = override(self._config, alike[0])
            plan = dry_run(config, stream := self._streams.stream(config))
            for point in alike:
                self._idle |= warn_of_idle(override(self._config, point), stream)
            jax.eval_shape(make_objective(self._objective, config), plan.outline)
            groups.append((alike, traced, plan))
        return groups

    def arguments(self, points: list[Point], traced: list[str], plan: Plan) -> tuple[Any, Any]:
        """Gives a group's arguments and options, as `training.sweep` takes them."""
        config = self._streams.fitted(override(self._config, points[0]))
        stream: data.Stream = self._streams.stream(config)

        def make(**settings: Any) -> methods.Method:
            return build_method(config | settings, stream.num_classes, plan.model)

        grid = [{name: point[name] for name in traced} for point in points]
        arguments = make, self._streams.to_train_on(config), grid, config["seeds"]
        return arguments, plan.options | {"objective": make_objective(self._objective, config)}

    def _train(
        self, points: list[Point], traced: list[str], plan: Plan, keep: Any, options: Any
    ) -> None:
        arguments, own = self.arguments(points, traced, plan)
        training.sweep(
            *arguments,
            on_trial=lambda trial: keep(trial._replace(settings=points[0] | trial.settings)),
            **own | options,
        )


def _warn_of_equal_runs(trials: list[training.Trial], known: set[str]) -> None:
    """Catches a setting of no effect that no record knows of, such as one of a user's method."""
    figures = {repr(trial.settings): _figures(trial.result) for trial in trials}
    points = [trial.settings for trial in trials]
    for name in [name for name in points[0] if name not in known] if points else ():
        groups = [alike for alike in _grouped(points, but_for=[name]) if len(alike) > 1]
        if groups and all(len({figures[repr(p)] for p in alike}) == 1 for alike in groups):
            message = f"Every value of {name} gave the same results, so their order means nothing."
            warnings.warn(message, stacklevel=3)


def _figures(result: training.Result) -> bytes:
    return b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(result))


def _grouped(points: list[Point], but_for: list[str]) -> list[list[Point]]:
    """Groups the points that are alike in all their other settings."""
    groups: dict[str, list[Point]] = {}
    for point in points:
        others = [point[name] for name in points[0] if name not in but_for]
        groups.setdefault(repr(others), []).append(point)
    return list(groups.values())
