"""What every kind of benchmark must say."""

import abc
import dataclasses
import functools
import json
import os
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any, ClassVar

from cljax import checks, data, methods, models
from cljax.data._task import SCENARIOS
from cljax.recipes._setting import Config

CUSTOM = "custom"  # the data set of --data


@dataclasses.dataclass(frozen=True)
class Benchmark(abc.ABC):
    """A kind of stream on one data set.

    Attributes:
      kind: The start of its name.
      summary: For `cljax list`.
      takes_dataset: Whether its name goes on with a data set's.
      usual_scenario: The default one.
      default_methods: What `cljax run` compares if the user names none.
    """

    name: str
    dataset: str

    kind: ClassVar[str]
    summary: ClassVar[str]
    takes_dataset: ClassVar[bool] = True
    usual_scenario: ClassVar[str] = "domain"
    default_methods: ClassVar[tuple[str, ...]] = ("efc", "sgd", "slda")

    @abc.abstractmethod
    def defaults(self) -> dict[str, Any]:
        """Gives the general settings in which it differs from their records."""

    @abc.abstractmethod
    def tuned(self, entry: methods.Entry, scenario: str) -> dict[str, Any]:
        """Gives a method's tuned values, or the nearest that there are."""

    @abc.abstractmethod
    def borrows_rate(self, config: Config) -> bool:
        """Says whether the default learning rate was chosen on other inputs."""

    @abc.abstractmethod
    def implied_by_model(self, config: Config, given: Config) -> dict[str, Any]:
        """Gives the settings that follow from what a user has `given` of the model's."""

    def check_scenario(self, scenario: str, method: str, supported: Sequence[str]) -> None:
        """Refuses a scenario that it cannot have."""
        checks.choice("scenario", scenario, SCENARIOS)

    @abc.abstractmethod
    def check(self, config: Config) -> None:
        """Refuses a method or a model that does not suit it, before any data is read."""

    @abc.abstractmethod
    def pretrained_model(self, config: Config, num_classes: int, frozen: bool) -> models.Model:
        """Makes the model of `model=pretrained`."""

    def pretrained_outline(self, config: Config, num_classes: int, frozen: bool) -> models.Model:
        """Makes one that need only have the right shapes."""
        return self.pretrained_model(config, num_classes, frozen)

    def problem(self, config: Config, num_classes: int) -> data.Problem | None:
        """Gives what a learner must be told of its streams' problem."""
        return data.Problem.regression() if config.get("problem") == "regression" else None

    @abc.abstractmethod
    def read(self, config: Config, data_dir: str | os.PathLike[str] | None) -> Any:
        """Reads the source that streams of any scenario, schedule and validation split share."""

    @abc.abstractmethod
    def streams(self, config: Config, source: Any) -> list[data.Stream]:
        """Makes the stream that all seeds share, or one for each."""

    @abc.abstractmethod
    def checksum(self, config: Config, source: Any, stream: Callable[[], data.Stream]) -> str:
        """Hashes the examples, so that it is the same on every machine."""

    @abc.abstractmethod
    def describe(self, config: Config, source: Any, stream: data.Stream) -> str | None:
        """Says what was read of a user's data, so that a wrong reading is seen before training."""

    def baseline(self, config: Config, source: Any, stream: data.Stream) -> dict[str, float]:
        """Gives the metrics of repeating the last label, where that is a rival."""
        return {}

    def count_tasks(self, config: Config, source: Any) -> Any:
        """Gives the setting `tasks`, with a number in place of "auto"."""
        return config["tasks"]


def tuned_values(method: str, benchmark: str, scenario: str) -> dict[str, Any]:
    """Empty if the method was not tuned on that very benchmark."""
    return _tuned_table().get(benchmark, {}).get(scenario, {}).get(method, {})


@functools.cache
def _tuned_table() -> dict[str, Any]:
    """What `experiments/defaults` chose."""
    return json.loads(resources.files("cljax.recipes").joinpath("tuned.json").read_text())
