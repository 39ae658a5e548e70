"""Makes the stream that a config describes, and fits the config to it."""

import math
import os
from typing import Any

from cljax import data
from cljax._errors import InputError
from cljax.recipes._benchmarks import benchmark_of
from cljax.recipes._benchmarks.labelled import has_order_by_seed
from cljax.recipes._defaults import completed
from cljax.recipes._sections import GENERAL, DataSettings, TrainingSettings
from cljax.recipes._setting import Config, is_auto
from cljax.recipes._validation import check_values

MOST_STEPS = 500  # that "auto" gives a stage
_PASSES, _PRETRAINED_PASSES = 10, 3  # after which a small stage would overfit
_AFTER_READING = ("scenario", "schedule", "validation", "own_validation")  # often vary in a command


def make_stream(
    config: Config, data_dir: str | os.PathLike[str] | None = None, *, seed: int | None = None
) -> data.Stream:
    """Loads the data of a config's benchmark, and deals it out as a stream of tasks.

    `data_dir` is as in `data.load`. With `class_order="by-seed"` each seed has its own stream, and
    `seed` says whose this is.
    """
    config = completed(config)
    if seed is None and has_order_by_seed(config):
        raise InputError("With class_order=by-seed each seed has its own stream. Give seed=.")
    return Streams(data_dir).stream(config if seed is None else {**config, "seeds": [seed]})


class Streams:
    """Reads each data set and makes each stream once, for however many configs share them."""

    def __init__(self, data_dir: str | os.PathLike[str] | None) -> None:
        self._data_dir = data_dir
        self._sources: dict[str, Any] = {}
        self._streams: dict[str, list[data.Stream]] = {}

    def stream(self, config: Config) -> data.Stream:
        """Gives the first seed's."""
        streams = self.to_train_on(config)
        return streams if isinstance(streams, data.Stream) else streams[0]

    def to_train_on(self, config: Config) -> data.Stream | list[data.Stream]:
        """Gives the one that all seeds share, or a list of each one's own."""
        by_seed = has_order_by_seed(config)
        if (key := _key(config) + (repr(config["seeds"]) if by_seed else "")) not in self._streams:
            benchmark = benchmark_of(config["benchmark"])
            self._streams[key] = benchmark.streams(config, self.source(config))
        return self._streams[key] if by_seed else self._streams[key][0]

    def checksum(self, config: Config) -> str:
        benchmark = benchmark_of(config["benchmark"])
        return benchmark.checksum(config, self.source(config), lambda: self.stream(config))

    def describe(self, config: Config) -> str | None:
        """Says what was read, unless the data set is built in."""
        benchmark = benchmark_of(config["benchmark"])
        return benchmark.describe(config, self.source(config), self.stream(config))

    def baseline(self, config: Config) -> dict[str, float]:
        benchmark = benchmark_of(config["benchmark"])
        return benchmark.baseline(config, self.source(config), self.stream(config))

    def fitted(self, config: Config) -> dict[str, Any]:
        """Gives a number to each setting that is "auto". It reads the data only if it must."""
        config = dict(config)
        if is_auto(config.get("tasks")):
            benchmark = benchmark_of(config["benchmark"])
            config["tasks"] = benchmark.count_tasks(config, self.source(config))
        return with_steps(config, self.stream(config)) if is_auto(config["steps"]) else config

    def source(self, config: Config) -> Any:
        """Gives what the benchmark reads, and makes its streams of."""
        check_values(config, DataSettings)
        if (key := _key(config, without=_AFTER_READING)) not in self._sources:
            self._sources[key] = benchmark_of(config["benchmark"]).read(config, self._data_dir)
        return self._sources[key]


def with_steps(config: Config, stream: data.Stream | None) -> dict[str, Any]:
    """Gives `steps` a number if it is "auto": fewer on a small stream, and the most on none."""
    if not is_auto(config["steps"]):
        return dict(config)
    if stream is None:
        return {**config, "steps": MOST_STEPS}
    check_values(config, TrainingSettings)
    settings = TrainingSettings.of(config)
    passes = _PRETRAINED_PASSES if config["model"] == "pretrained" else _PASSES
    batches = min(
        size / (settings.batch_size * (len(tasks) if settings.grow_batch else 1))
        for size, tasks in zip(stream.train.sizes, stream.schedule, strict=True)
    )
    steps = math.ceil(passes * max(batches, 1) / settings.updates)
    return {**config, "steps": min(steps, MOST_STEPS)}


def _key(config: Config, without: tuple[str, ...] = ()) -> str:
    """The same for configs that can share a stream."""
    own = (name for name, setting in GENERAL.items() if setting.group == DataSettings.group)
    values = [config.get(name) for name in ("benchmark", "scenario", *own) if name not in without]
    in_time_order = config["data"] is not None and not config["shuffle"]
    return repr([*values, config["model"] == "pretrained", in_time_order])
