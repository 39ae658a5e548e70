"""A search within ranges of any settings of a config."""

import contextlib
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from cljax import training
from cljax._errors import InputError
from cljax.recipes._config import by_key, override
from cljax.recipes._defaults import completed, records_of
from cljax.recipes._objective import parse
from cljax.recipes._setting import Config
from cljax.recipes._stream import Streams
from cljax.recipes._sweep import Sweep, checked_points
from cljax.recipes._validation import check_effect
from cljax.training._search import TRIALS, corners, run_study, search_trainer, warn_of_edges
from cljax.training._study import Range, Study
from cljax.training._sweep import grid_points
from cljax.training._trials import Point, Trainer

_MOST_COMPILED = 8  # sets of programs that are kept, for settings that are not traced


def search(
    config: Mapping[str, Any],
    ranges: Mapping[str, tuple[float, float]],
    trials: int = TRIALS,
    objective: str = "average_accuracy",
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    on_trial: Callable[[training.Trial], None] | None = None,
    **options: Any,
) -> list[training.Trial]:
    """Searches a config's settings within their ranges, and gives the trials, best first.

    It is `training.search` for settings of any kind, and always ranks on validation data. A size
    takes whole numbers, and each of its values is compiled apart.

    Args:
      grid: The values of further settings, among which the search chooses.
      **options: `memory`, `devices`, `mesh`, `partition` and `progress`.

    The other arguments are those of `sweep` and `training.search`.
    """
    parse(objective)
    config = override(completed(config), {"evaluate_on": "validation"})
    space = Space.of(config, ranges, grid or {})
    points = checked_points(config, space.corners)
    check_effect([override(config, point) for point in points], only=points[0])
    study = Study(space.ranges, trials, space.choices, prunes=can_prune(objective))
    found = Search(config, space, objective, Streams(data_dir)).run(study, on_trial, **options)
    warn_of_edges(space.ranges, found)
    return found


def can_prune(objective: str) -> bool:
    """The accuracy so far says little of any other objective."""
    return parse(objective) == [(1, "average_accuracy")]


class Space(NamedTuple):
    """What a search may try, by the config's keys."""

    ranges: dict[str, Range]
    choices: dict[str, Sequence[Any]]

    @classmethod
    def of(cls, config: Config, ranges: Mapping[str, Any], grid: Mapping[str, Any]) -> "Space":
        ranges, choices = by_key(config, ranges), by_key(config, grid)
        if twice := ranges.keys() & choices.keys():
            raise InputError(f"{min(twice)} has both a range and a list of values. Give one.")
        records = records_of(config["method"], config["benchmark"])

        def checked(name: str) -> Range:
            own = Range.of(name, ranges[name])
            real = records[name].traced or isinstance(records[name].default, float)
            whole = not real and all(isinstance(end, int) for end in ranges[name])
            return Range.of(name, own[:2], whole)

        return cls({name: checked(name) for name in ranges}, choices)

    @property
    def corners(self) -> list[Point]:
        """The ranges' ends, with each choice: what is checked before anything trains."""
        pairs = itertools.product(corners(self.ranges), grid_points(self.choices))
        return [ends | chosen for ends, chosen in pairs]


class Search:
    """Making it builds and checks the space's corners."""

    def __init__(self, config: Config, space: Space, objective: str, streams: Streams) -> None:
        self._sweep, self._corners = Sweep(config, space.corners, objective, streams), space.corners

    def run(
        self,
        study: Study,
        on_trial: Callable[[training.Trial], None] | None,
        progress: bool | str = True,
        **options: Any,
    ) -> list[training.Trial]:
        trainers: dict[str, Trainer] = {}
        traced = self._sweep.traced

        def trainer_of(point: Point) -> Trainer:
            nonlocal traced
            fixed = {name: value for name, value in point.items() if name not in traced}
            if (key := repr(fixed)) in trainers:
                return trainers[key]
            ((alike, _, plan),) = self._sweep.plan([own | fixed for own in self._corners], traced)
            arguments, own = self._sweep.arguments(alike, traced, plan)
            try:
                trainer = search_trainer(
                    stack, study, *arguments, progress=progress, **own | options
                )
            except jax.errors.JAXTypeError as error:
                traced = self._sweep.fewer_traced(traced, error)
                return trainer_of(point)
            for old in list(trainers)[:-_MOST_COMPILED]:
                del trainers[old]
            return trainers.setdefault(key, trainer)

        with contextlib.ExitStack() as stack:
            return run_study(study, trainer_of, progress, on_trial)
