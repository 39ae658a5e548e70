"""Makes the stream that a config describes."""

import copy
import os
from typing import Any

from cljax import _checks, data, models
from cljax._errors import InputError
from cljax.data._sources import BUILT_IN
from cljax.recipes._benchmarks import CUSTOM, parse_benchmark
from cljax.recipes._general import GENERAL
from cljax.recipes._setting import Config
from cljax.recipes._stored import upgrade
from cljax.recipes._validation import check_values

_AFTER_READING = ("scenario", "schedule", "validation")  # these often differ within a command


def make_stream(config: Config, data_dir: str | os.PathLike[str] | None = None) -> data.Stream:
    """Loads the benchmark's data. `data_dir` is as in `data.load`."""
    return Streams(data_dir).stream(upgrade(config))


class Streams:
    """Reads each data set and makes each stream once, for however many configs share them."""

    def __init__(self, data_dir: str | os.PathLike[str] | None) -> None:
        self._data_dir = data_dir
        self._datasets: dict[str, data.Dataset] = {}
        self._checksums: dict[str, str] = {}
        self._streams: dict[str, data.Stream] = {}

    def stream(self, config: Config) -> data.Stream:
        if (key := _key(config)) not in self._streams:
            self._streams[key] = _stream_of(config, self._dataset(config))
        return self._streams[key]

    def checksum(self, config: Config) -> str:
        if (key := _key(config, without=_AFTER_READING)) not in self._checksums:
            self._checksums[key] = self._dataset(config).checksum()
        return self._checksums[key]

    def _dataset(self, config: Config) -> data.Dataset:
        check_values(config, "data")
        if (key := _key(config, without=_AFTER_READING)) not in self._datasets:
            self._datasets[key] = _read(config, self._data_dir)
        return self._datasets[key]


def _read(config: Config, data_dir: str | os.PathLike[str] | None) -> data.Dataset:
    """Before any features are taken, so it is the same on every machine."""
    kind, name = parse_benchmark(config["benchmark"])
    if config["features"] and kind != "split":
        raise InputError(f"features=true is for split benchmarks, not {kind} ones.")
    if name == CUSTOM and config["data"] is None:
        raise InputError(f"{kind}-{CUSTOM} needs your own data: give --data PATH.")
    if name != CUSTOM and config["data"] is not None:
        raise InputError(f"Your own data needs the benchmark {kind}-{CUSTOM}, not {kind}-{name}.")
    size = config["image_size"]
    if config["features"]:  # images of one size are resized a batch at a time
        size = None if name in BUILT_IN else _feature_size(config)
    if name == CUSTOM:
        return data.read(str(config["data"]), image_size=size)
    return data.load(name, data_dir, image_size=size)


def _feature_size(config: Config) -> int:
    return 224 if config["image_size"] is None else config["image_size"]


def _stream_of(config: Config, dataset: data.Dataset) -> data.Stream:
    kind, _ = parse_benchmark(config["benchmark"])
    if config["features"]:
        size = _feature_size(config)
        dataset = models.pretrained_features(dataset, config["weights"], image_size=size)
    if config["on_host"]:  # `dataclasses.replace` would check every example again
        dataset = copy.copy(dataset)
        object.__setattr__(dataset, "on_host", True)
    options = {key: config[key] for key in ("scenario", "validation", "per_class", "normalize")}
    options["seed"] = config["stream_seed"]
    if kind == "split":
        order = config["class_order"]
        order = order.split(",") if isinstance(order, str) and "," in order else order
        stream = data.split(dataset, config["tasks"], class_order=order, **options)
    elif kind == "permuted":
        stream = data.permuted(dataset, config["tasks"], **options)
    else:
        stream = data.rotated(dataset, config["angles"], **options)
    return scheduled(stream, config["schedule"])


def scheduled(stream: data.Stream, schedule: Any) -> data.Stream:
    if isinstance(schedule, str):
        _checks.choice("schedule", schedule, ("joint", "cumulative"))
        return stream.joint() if schedule == "joint" else stream.cumulative()
    return stream if schedule is None else stream.reschedule(schedule)


def _key(config: Config, without: tuple[str, ...] = ()) -> str:
    """The same for configs that can share a stream."""
    names = ["benchmark", "scenario", *(k for k, s in GENERAL.items() if s.group == "data")]
    return repr([config.get(name) for name in names if name not in without])
