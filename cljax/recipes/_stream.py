"""Makes the stream that a config describes."""

import dataclasses
import hashlib
import os
from typing import Any

from cljax import _checks, data, models
from cljax._errors import InputError
from cljax._files import on_disk
from cljax.data._builders import shuffled_classes
from cljax.data._corpus import is_corpus
from cljax.data._dataset import replaced
from cljax.data._read import read_files
from cljax.data._sources import BUILT_IN
from cljax.data._stream import PARTS, scaled_by_first_stage
from cljax.models._checkpoint import is_transformer
from cljax.recipes._benchmarks import CUSTOM, TEXT, parse_benchmark
from cljax.recipes._general import GENERAL
from cljax.recipes._setting import Config
from cljax.recipes._stored import upgrade
from cljax.recipes._task_count import num_tasks
from cljax.recipes._text import text_stream
from cljax.recipes._validation import check_values
from cljax.training._checkpoint.fingerprint import digest

_MOST_BYTES = 2**28  # of a user's decoded or resized images. More are made by the batch.
_AFTER_READING = ("scenario", "schedule", "validation", "own_validation")  # often vary in a command


def make_stream(
    config: Config, data_dir: str | os.PathLike[str] | None = None, *, seed: int | None = None
) -> data.Stream:
    """Loads the data of a config's benchmark, and deals it out as a stream of tasks.

    `data_dir` is as in `data.load`. With `class_order="by-seed"` each seed has its own stream, and
    `seed` says whose this is.
    """
    config = upgrade(config)
    if seed is None and has_order_by_seed(config):
        raise InputError("With class_order=by-seed each seed has its own stream. Give seed=.")
    return Streams(data_dir).stream(config if seed is None else {**config, "seeds": [seed]})


def has_order_by_seed(config: Config) -> bool:
    return str(config.get("class_order")) == "by-seed"


class Streams:
    """Reads each data set and makes each stream once, for however many configs share them."""

    def __init__(self, data_dir: str | os.PathLike[str] | None) -> None:
        self._data_dir = data_dir
        self._datasets: dict[str, data.Dataset] = {}
        self._checksums: dict[str, str] = {}
        self._streams: dict[str, list[data.Stream]] = {}

    def stream(self, config: Config) -> data.Stream:
        """The first seed's."""
        streams = self.to_train_on(config)
        return streams if isinstance(streams, data.Stream) else streams[0]

    def to_train_on(self, config: Config) -> data.Stream | list[data.Stream]:
        """The one that all seeds share, or a list of each one's own."""
        by_seed = has_order_by_seed(config)
        if (key := _key(config) + (repr(config["seeds"]) if by_seed else "")) not in self._streams:
            if config["benchmark"] == TEXT:
                self._streams[key] = [scheduled(text_stream(config), config["schedule"])]
            else:
                self._streams[key] = _streams_of(config, self.dataset(config))
        return self._streams[key] if by_seed else self._streams[key][0]

    def checksum(self, config: Config) -> str:
        """It covers the data's own validation split only for a run that uses it."""
        if config["benchmark"] == TEXT:  # of the sequences, so of the tokenizer and the split too
            source = self.stream(config).test._source
            return digest(source.inputs, source.host)
        dataset = self.dataset(config)
        if (key := _key(config, without=_AFTER_READING)) not in self._checksums:
            self._checksums[key] = dataset.checksum()
        if not uses_own_validation(config, dataset):
            return self._checksums[key]
        own = f"{self._checksums[key]} {dataset.y_validation.tolist()!a}".encode()
        return hashlib.sha256(own + digest(dataset.x_validation).encode()).hexdigest()

    def dataset(self, config: Config) -> data.Dataset:
        check_values(config, "data")
        if (key := _key(config, without=_AFTER_READING)) not in self._datasets:
            self._datasets[key] = _read(config, self._data_dir)
        return self._datasets[key]


def uses_own_validation(config: Config, dataset: data.Dataset) -> bool:
    wanted = config.get("own_validation") and config["validation"]
    return bool(wanted) and dataset.x_validation is not None


def _read(config: Config, data_dir: str | os.PathLike[str] | None) -> data.Dataset:
    """Before any features are taken, so it is the same on every machine."""
    kind, name = parse_benchmark(config["benchmark"])
    if config["features"] and kind not in ("split", "blurry"):
        raise InputError(f"features=true is for split and blurry benchmarks, not {kind} ones.")
    if name == CUSTOM and config["data"] is None:
        raise InputError(f"{kind}-{CUSTOM} needs your own data: give --data PATH.")
    if name != CUSTOM and config["data"] is not None:
        raise InputError(f"Your own data needs the benchmark {kind}-{CUSTOM}, not {kind}-{name}.")
    size, prepare = config["image_size"], None
    if name in BUILT_IN:  # images of one size, which features and a transformer resize by the batch
        later = config["features"] or _has_transformer(config)
        return data.load(name, data_dir, image_size=None if later else size)
    if _has_transformer(config):  # it resizes what is small, and a file is prepared as it wants
        wanted = models.pretrained_preprocessing(config["weights"], size)
        size, prepare = None if name == CUSTOM else wanted.size, wanted.of_picture
    elif config["features"]:
        size = size or 224
    if name != CUSTOM:
        return data.load(name, data_dir, image_size=size)
    kept = config.get("keep_columns")
    kept = kept.split(",") if isinstance(kept, str) else kept
    options: Any = {"keep_columns": kept, "shuffle": not _in_time_order(config)}
    try:
        return read_files(
            str(config["data"]), size, config["label"], prepare, _MOST_BYTES, **options
        )
    except InputError as error:
        if not is_corpus(on_disk(str(config["data"]))):
            raise
        raise InputError(f"{error} For text, add --benchmark text.") from None


def _in_time_order(config: Config) -> bool:
    """Whether the last examples are held out. A public data set has no order of time."""
    return config["data"] is not None and not config.get("shuffle", True)


def _has_transformer(config: Config) -> bool:
    pretrained = config["features"] or config["model"] == "pretrained"
    return pretrained and is_transformer(config["weights"])


def _streams_of(config: Config, dataset: data.Dataset) -> list[data.Stream]:
    if config["features"]:
        size = config["image_size"]
        dataset = models.pretrained_features(dataset, config["weights"], image_size=size)
    if config["on_host"]:
        dataset = replaced(dataset, on_host=True)
    if not has_order_by_seed(config):
        return [_stream_of(config, dataset)]
    if config["trajectory"] is not None:
        raise InputError("A trajectory's examples are of one class order, so it cannot be by-seed.")
    orders = (shuffled_classes(dataset, seed).tolist() for seed in config["seeds"])
    streams = (_stream_of({**config, "class_order": order}, dataset) for order in orders)
    first = next(streams)

    def sharing(stream: data.Stream) -> data.Stream:
        pairs = {name: (getattr(stream, name), getattr(first, name)) for name in PARTS}
        parts = {k: own and own.replace(_source=x._source) for k, (own, x) in pairs.items()}
        return scaled_by_first_stage(dataclasses.replace(stream, **parts))

    return [first, *map(sharing, streams)]  # one copy of the inputs, however many seeds


def _stream_of(config: Config, dataset: data.Dataset) -> data.Stream:
    kind, _ = parse_benchmark(config["benchmark"])
    options = {key: config[key] for key in ("scenario", "validation", "per_class", "normalize")}
    options["seed"] = config["stream_seed"]
    if str(config["normalize"]) == "pretrained":
        options["normalize"] = models.pretrained_preprocessing(config["weights"]).normalization
    if uses_own_validation(config, dataset):
        options["validation"] = 0.0
    else:
        dataset = replaced(dataset, x_validation=None, y_validation=None)
    tasks: Any = None if kind == "rotated" else num_tasks(config, dataset)
    if kind == "split":
        order = config["class_order"]
        order = order.split(",") if isinstance(order, str) and "," in order else order
        stream = data.split(
            dataset, tasks, class_order=order, first_task=config["first_task"], **options
        )
    elif kind == "blurry":
        names = "blur", "disjoint_share", "blurred_share", "blur_width"
        stream = data.blurry(dataset, tasks, **{k: config[k] for k in names}, **options)
    elif kind == "permuted":
        stream = data.permuted(dataset, tasks, **options)
    else:
        stream = data.rotated(dataset, config["angles"], **options)
    if options["validation"] != config["validation"] and stream.validation is None:
        raise InputError(
            "The data's own validation split has no example for some task. Give --set "
            "validation=0.1 to hold some training examples out instead."
        )
    return scheduled(stream, config["schedule"])


def scheduled(stream: data.Stream, schedule: Any) -> data.Stream:
    if isinstance(schedule, str):
        _checks.choice("schedule", schedule, ("joint", "cumulative"))
        return stream.joint() if schedule == "joint" else stream.cumulative()
    # A run starts from nothing, so no task that its schedule leaves out has been learnt.
    return stream if schedule is None else scaled_by_first_stage(stream.reschedule(schedule))


def _key(config: Config, without: tuple[str, ...] = ()) -> str:
    """The same for configs that can share a stream."""
    names = ["benchmark", "scenario", *(k for k, s in GENERAL.items() if s.group == "data")]
    values = [config.get(name) for name in names if name not in without]
    resizes = config.get("model") == "pretrained"
    return repr([*values, resizes, _in_time_order(config)])
