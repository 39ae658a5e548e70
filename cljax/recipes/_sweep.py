"""A grid over any settings of a config."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import jax

from cljax import data, methods, training
from cljax._errors import InputError
from cljax.recipes._build import make_method, make_stream, rehearse, stream_key, training_options
from cljax.recipes._config import override
from cljax.recipes._defaults import TRACED
from cljax.recipes._objective import make_objective, parse
from cljax.training._parallel.shard import Devices
from cljax.training._sweep import Grid, grid_points, rank


def sweep(
    config: Mapping[str, Any],
    grid: Grid,
    objective: str = "average_accuracy",
    *,
    data_dir: str | os.PathLike[str] | None = None,
    memory: int | None = None,
    devices: Devices | None = None,
    progress: bool | str = True,
    on_trial: Callable[[training.Trial], None] | None = None,
) -> list[training.Trial]:
    """`training.sweep` over any settings, always on validation data. The best comes first.

    Rates, strengths and other real numbers are traced. Each combination of the other settings, such
    as sizes and names, is compiled apart. Every point is checked before any is trained.

    Args:
      config: From `configure`. Its seeds are used. If it holds no examples out, a tenth are.
      grid: The values of each setting, to be combined in every way, or a list of points.
      objective: A sum of `measure`'s metrics to maximise, such as "average_accuracy - gap_height".
        A cost that stands alone, such as "forgetting", is minimised.
      The other arguments are those of `make_stream` and `training.sweep`.
    """
    points = grid_points(grid)
    parse(objective)
    if "evaluate_on" in points[0]:
        raise InputError("A sweep ranks on validation data, so it cannot vary evaluate_on.")
    config = override(config, {"evaluate_on": "validation"})
    for point in points:
        make_method(override(config, point), 2)  # before the data, which may take a download

    own = methods.registry()[config["method"]].settings
    real = TRACED | {name for name, default in own.items() if isinstance(default, float)}
    values = {name: {point[name] for point in points} for name in points[0] if name in real}
    traced = [name for name, own in values.items() if len(own) > 1 and None not in own]
    groups: dict[str, list[dict[str, Any]]] = {}
    for point in points:
        groups.setdefault(repr([point[k] for k in points[0] if k not in traced]), []).append(point)

    streams: dict[str, data.Stream] = {}
    jobs = []
    for group in groups.values():
        fixed = override(config, group[0])
        if (name := stream_key(fixed)) not in streams:
            streams[name] = make_stream(fixed, data_dir)
        score = make_objective(objective, fixed)
        jax.eval_shape(score, rehearse(fixed, streams[name]))
        jobs.append((group, fixed, streams[name], score))

    trials: list[training.Trial] = []

    def run(group: list[dict[str, Any]], fixed: Any, stream: data.Stream, score: Any) -> None:
        def make(**settings: Any) -> methods.Method:
            return make_method(fixed | settings, stream.num_classes)

        def keep(trial: training.Trial) -> None:
            trials.append(trial._replace(settings=group[0] | trial.settings))
            if on_trial is not None:
                on_trial(trials[-1])

        lanes = [{name: point[name] for name in traced} for point in group]
        options: dict[str, Any] = training_options(fixed, stream)
        options |= {"memory": memory, "devices": devices, "progress": progress}
        training.sweep(
            make, stream, lanes, fixed["seeds"], objective=score, on_trial=keep, **options
        )

    for job in jobs:
        run(*job)
    return sorted(trials, key=lambda trial: rank(trial.score))
