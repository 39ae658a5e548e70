"""Reads the labelled examples of a benchmark, and says what they are."""

import dataclasses
import functools
import hashlib
import os
from typing import Any

import numpy as np

from cljax import data, models
from cljax._errors import InputError
from cljax._files import on_disk
from cljax.data._corpus import is_corpus
from cljax.data._read import read_files
from cljax.data._sources import BUILT_IN
from cljax.models._checkpoint import is_transformer
from cljax.recipes._benchmarks.benchmark import CUSTOM
from cljax.recipes._sections import DataSettings
from cljax.recipes._setting import Config
from cljax.training._checkpoint.fingerprint import digest

MOST_BYTES = 2**28  # of a user's decoded or resized images. More are made by the batch.
_MOST_CLASSES = 20  # that are listed


@dataclasses.dataclass(frozen=True, eq=False)
class Examples:
    """A data set before any features are taken, so that it is the same on every machine."""

    dataset: data.Dataset

    @classmethod
    def read(cls, name: str, config: Config, data_dir: str | os.PathLike[str] | None) -> "Examples":
        settings, (size, wanted) = DataSettings.of(config), image_preparation(config)
        if name in BUILT_IN:  # of one size, which features and a transformer change by the batch
            return cls(data.load(name, data_dir, image_size=None if settings.features else size))
        if name != CUSTOM:
            return cls(data.load(name, data_dir, image_size=wanted.size if wanted else size))
        prepare = wanted and wanted.of_picture
        path, kept = str(settings.data), settings.keep_columns
        kept = kept.split(",") if isinstance(kept, str) else kept
        options: Any = {"keep_columns": kept, "shuffle": config["shuffle"]}
        try:
            return cls(read_files(path, size, settings.label, prepare, MOST_BYTES, **options))
        except InputError as error:
            if not is_corpus(on_disk(path)):
                raise
            raise InputError(f"{error} For text, add --benchmark text.") from None

    def uses_own_validation(self, config: Config) -> bool:
        wanted = config.get("own_validation") and config["validation"]
        return bool(wanted) and self.dataset.x_validation is not None

    def checksum(self, config: Config) -> str:
        """It covers the data's own validation split only for a run that uses it."""
        if not self.uses_own_validation(config):
            return self._checksum
        own = f"{self._checksum} {self.dataset.y_validation.tolist()!a}".encode()
        return hashlib.sha256(own + digest(self.dataset.x_validation).encode()).hexdigest()

    def describe(self, config: Config, stream: data.Stream) -> list[str]:
        dataset = self.dataset
        classes, counts = np.unique(dataset.y_train, return_counts=True)
        listed = [f"{str(c)!r} ({n:,})" for c, n in zip(classes, counts, strict=True)]
        if len(listed) > _MOST_CLASSES:
            listed[_MOST_CLASSES:] = ["…"]
        sizes = f"{len(dataset.y_train):,} training, {len(dataset.y_test):,} test"
        if dataset.y_validation is not None:
            unused = "" if self.uses_own_validation(config) else " (not used here)"
            sizes += f", {len(dataset.y_validation):,} validation{unused}"
        return [
            f"classes    {len(classes)}, with their training examples: {', '.join(listed)}",
            f"examples   {sizes}",
            f"tasks      {_tasks(stream)}",
            f"inputs     shape {stream.spec.inputs.shape}, {_scaling(stream)}",
        ]

    @functools.cached_property
    def _checksum(self) -> str:
        return self.dataset.checksum()


def image_preparation(config: Config) -> tuple[int | None, Any]:
    """Gives the side to which images are resized, or else a transformer's own preprocessing.

    A transformer resizes what is small itself, and a larger file is prepared as it wants.
    """
    size, features = config["image_size"], config["features"]
    if (features or config["model"] == "pretrained") and is_transformer(config["weights"]):
        return None, models.pretrained_preprocessing(config["weights"], size)
    return size or (224 if features else None), None


def normalization_of(config: Config) -> Any:
    """Gives the setting `normalize` as `data.split` takes it."""
    if str(config["normalize"]) == "pretrained":
        return models.pretrained_preprocessing(config["weights"]).normalization
    return config["normalize"]


def _tasks(stream: data.Stream) -> str:
    if len(stream.classes) == 1:
        return "1, so nothing can be forgotten. --benchmark permuted-custom makes several"
    sizes = dict.fromkeys(str(len(classes)) for classes in stream.classes)
    return f"{len(stream.classes)}, of {' or '.join(sizes)} classes"


def _scaling(stream: data.Stream) -> str:
    source = stream.train._source
    if source.scale is None or source.shift is None:
        return "not scaled"
    if source.scale.size > 1 and len(stream.spec.inputs.shape) == 1:
        return "scaled by column to mean 0 and deviation 1"
    mean, deviation = (
        ", ".join(f"{x + 0.0:.4g}" for x in np.ravel(values)[:4])
        for values in (-source.shift / source.scale, 1 / source.scale)
    )
    how = "by channel" if source.scale.size > 1 else "all alike"
    return f"scaled {how}: less {mean}, and divided by {deviation}"
