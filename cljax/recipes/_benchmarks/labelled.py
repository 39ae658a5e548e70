"""The benchmarks that deal a data set's labelled examples out to tasks."""

import abc
import dataclasses
import os
from collections.abc import Callable
from typing import Any, ClassVar

from cljax import data, methods, models
from cljax._errors import InputError
from cljax.data._builders import USUAL_TASKS, shuffled_classes, task_count
from cljax.data._dataset import replaced
from cljax.data._sources import BUILT_IN
from cljax.data._stream import SPLITS, scaled_by_first_stage
from cljax.models._checkpoint import is_transformer
from cljax.models._pretrained_resnet import WEIGHTS
from cljax.recipes._benchmarks.benchmark import CUSTOM, Benchmark, tuned_values
from cljax.recipes._benchmarks.examples import Examples, normalization_of
from cljax.recipes._benchmarks.schedule import scheduled
from cljax.recipes._sections import GENERAL, DataSettings, ModelSettings
from cljax.recipes._sections.model import RESNETS
from cljax.recipes._setting import Config, is_auto, split_names

_TUNED_DATA = ("digits", "mnist")
_PRETRAINED_ONLY = {"normalize": "pretrained", "backbone": "shared"}


def has_order_by_seed(config: Config) -> bool:
    return str(config.get("class_order")) == "by-seed"


class Labelled(Benchmark):
    """A benchmark of labelled examples. The kinds differ in how they `deal`."""

    divides_classes: ClassVar[bool] = False  # among the tasks, each of which else has all examples

    @abc.abstractmethod
    def deal(self, dataset: data.Dataset, settings: DataSettings, **options: Any) -> data.Stream:
        """`options` are those that all of `data`'s builders take."""

    def defaults(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"normalize": "always"} if self.dataset == CUSTOM else {}
        if self.dataset in ("digits", CUSTOM):
            settings |= {"width": 100, "batch_size": 32, "epochs": 10}
        elif not self.divides_classes:
            settings["epochs"] = 1
        if self.divides_classes and self.dataset not in BUILT_IN:
            settings["tasks"] = "auto"
        return settings

    def tuned(self, entry: methods.Entry, scenario: str) -> dict[str, Any]:
        """Own data borrows from the digits, and other data sets from MNIST.

        A blurry benchmark counts as split. In Domain-IL the digits stand in for Split-MNIST, whose
        best rates barely learn.
        """
        kind = "split" if self.divides_classes else self.kind
        dataset = "digits" if self.dataset == CUSTOM else self.dataset
        own = tuned_values(entry.name, f"{kind}-{dataset}", scenario)
        borrowed = tuned_values(entry.name, f"{kind}-mnist", scenario)
        if borrowed and (kind, scenario) == ("split", "domain"):
            borrowed = tuned_values(entry.name, "split-digits", scenario)
        return own or {**entry.untuned, **borrowed}

    def borrows_rate(self, config: Config) -> bool:
        return self.dataset not in _TUNED_DATA or config["features"]

    def implied_by_model(self, config: Config, given: Config) -> dict[str, Any]:
        model, implied = given.get("model", config["model"]), {}
        if model != config["model"]:  # the old one's settings go
            gone = [name for name, value in _PRETRAINED_ONLY.items() if str(config[name]) == value]
            implied = {k: GENERAL[k].default for k in ("filters", "stem", "statistics", *gone)}
        if model == "identity":  # there is no head to fit
            implied["head_init"] = "random"
        if given.get("model") == "pretrained" and config["normalize"] in (True, "always"):
            known = given.get("weights", config["weights"]) == WEIGHTS
            implied["normalize"] = "imagenet" if known else "pretrained"
        still = given.get("backbone") in ("frozen", "shared") or bool(given.get("lora_rank"))
        if model in RESNETS and (still or "slda" in config["method"].split("+")):
            implied["statistics"] = "frozen"
        return implied

    def check(self, config: Config) -> None:
        settings = ModelSettings.of(config)
        name, shared = settings.model, settings.backbone == "shared"
        if name == "decoder":
            raise InputError("model=decoder is for --benchmark text.")
        if config["features"] and name in ("convnet", *RESNETS):
            raise InputError(f"model={name} needs images, and features=true makes vectors of them.")
        if settings.statistics == "batch" and config["scenario"] != "task":
            raise InputError(
                "statistics=batch is for Task-IL: a test batch comes from one task, so its "
                "statistics would give the task away."
            )
        if shared and name != "pretrained":
            raise InputError(
                f"backbone=shared is for model=pretrained, not {name}. A model of your own says "
                "what is frozen with models.with_frozen."
            )
        adapted = settings.lora_rank and name == "pretrained"
        if (shared or adapted) and settings.statistics == "running":
            raise InputError("A shared backbone's statistics cannot run. They are frozen or batch.")

    def pretrained_model(self, config: Config, num_classes: int, frozen: bool) -> models.Model:
        weights, statistics = config["weights"], config["statistics"]
        if not is_transformer(weights):
            return models.pretrained_resnet18(
                num_classes, weights, statistics=statistics, frozen=frozen
            )
        if statistics == "batch":
            raise InputError(f"statistics=batch is for a ResNet, and {weights} is a transformer.")
        size = config["image_size"]
        return models.pretrained_vit(num_classes, weights, image_size=size, frozen=frozen)

    def read(self, config: Config, data_dir: str | os.PathLike[str] | None) -> Examples:
        own = f"{self.kind}-{CUSTOM}"
        if config["features"] and not self.divides_classes:
            raise InputError(
                f"features=true is for split and blurry benchmarks, not {self.kind} ones."
            )
        if self.dataset == CUSTOM and config["data"] is None:
            raise InputError(f"{own} needs your own data: give --data PATH.")
        if self.dataset != CUSTOM and config["data"] is not None:
            raise InputError(f"Your own data needs the benchmark {own}, not {self.name}.")
        return Examples.read(self.dataset, config, data_dir)

    def streams(self, config: Config, source: Examples) -> list[data.Stream]:
        dataset, settings = source.dataset, DataSettings.of(config)
        if settings.features:
            size = settings.image_size
            dataset = models.pretrained_features(dataset, settings.weights, image_size=size)
        if settings.on_host:
            dataset = replaced(dataset, on_host=True)
        if not has_order_by_seed(config):
            return [self._stream(config, source, dataset)]
        if config["trajectory"] is not None:
            raise InputError(
                "A trajectory's examples are of one class order, so it cannot be by-seed."
            )
        orders = (shuffled_classes(dataset, seed).tolist() for seed in config["seeds"])
        streams = (self._stream({**config, "class_order": x}, source, dataset) for x in orders)
        first = next(streams)
        return [first, *(_sharing_inputs(stream, first) for stream in streams)]

    def checksum(self, config: Config, source: Examples, stream: Callable[[], data.Stream]) -> str:
        return source.checksum(config)

    def describe(self, config: Config, source: Examples, stream: data.Stream) -> str | None:
        if self.dataset in BUILT_IN:
            return None
        heading = f"Found in {config['data'] or self.dataset}:"
        return "\n  ".join([heading, *source.describe(config, stream)])

    def count_tasks(self, config: Config, source: Examples) -> Any:
        """Takes the default of `data.split` for "auto"."""
        if not is_auto(config.get("tasks")):
            return config.get("tasks")
        listed = split_names(config.get("class_order"))
        classes = len(listed) if len(listed) > 1 else len(source.dataset.classes)
        return task_count(USUAL_TASKS, classes, config["scenario"], config.get("first_task"))

    def _stream(self, config: Config, source: Examples, dataset: data.Dataset) -> data.Stream:
        settings = DataSettings.of({**config, "tasks": self.count_tasks(config, source)})
        own_validation = source.uses_own_validation(config)
        stream = self.deal(
            dataset if own_validation else replaced(dataset, x_validation=None, y_validation=None),
            settings,
            scenario=config["scenario"],
            validation=0.0 if own_validation else settings.validation,
            per_class=settings.per_class,
            normalize=normalization_of(config),
            seed=settings.stream_seed,
        )
        if own_validation and stream.validation is None:
            raise InputError(
                "The data's own validation split has no example for some task. Give --set "
                "validation=0.1 to hold some training examples out instead."
            )
        return scheduled(stream, settings.schedule)


class Split(Labelled):
    kind, summary = "split", "each task has some of the classes"
    usual_scenario, divides_classes = "class", True

    def defaults(self) -> dict[str, Any]:
        many = self.dataset in ("cifar100", "tiny-imagenet")
        return super().defaults() | ({"tasks": 10} if many else {})

    def deal(self, dataset: data.Dataset, settings: DataSettings, **options: Any) -> data.Stream:
        order = settings.class_order
        options["class_order"] = (
            order.split(",") if isinstance(order, str) and "," in order else order
        )
        return data.split(dataset, settings.tasks, first_task=settings.first_task, **options)


class Permuted(Labelled):
    kind, summary = "permuted", "each task has all the examples, with its own order of pixels"

    def deal(self, dataset: data.Dataset, settings: DataSettings, **options: Any) -> data.Stream:
        return data.permuted(dataset, settings.tasks, **options)


class Rotated(Labelled):
    kind, summary = "rotated", "each task has all the images, turned by its own angle"

    def deal(self, dataset: data.Dataset, settings: DataSettings, **options: Any) -> data.Stream:
        return data.rotated(dataset, settings.angles, **options)


class Blurry(Labelled):
    kind, summary = "blurry", "like split, with classes that overlap in time and no boundaries"
    usual_scenario, divides_classes = "class", True

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"boundaries": False, "epochs": 1, "batch_size": 10}

    def deal(self, dataset: data.Dataset, settings: DataSettings, **options: Any) -> data.Stream:
        names = "blur", "disjoint_share", "blurred_share", "blur_width"
        options |= {name: getattr(settings, name) for name in names}
        return data.blurry(dataset, settings.tasks, **options)


def _sharing_inputs(stream: data.Stream, first: data.Stream) -> data.Stream:
    """Keeps one copy of the inputs, however many seeds there are."""
    pairs = {name: (getattr(stream, name), getattr(first, name)) for name in SPLITS}
    splits = {k: own and own.replace(_source=other._source) for k, (own, other) in pairs.items()}
    return scaled_by_first_stage(dataclasses.replace(stream, **splits))
