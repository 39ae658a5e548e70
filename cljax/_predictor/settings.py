"""What a user chooses of a model, and the config that follows from it."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from cljax import checks, data, methods
from cljax._arrays import MAX_INT32
from cljax._errors import InputError
from cljax.methods._core.boundaries import why_boundaries
from cljax.models._features import FeatureExtractor
from cljax.models._identity import weights_identity
from cljax.recipes._benchmarks.examples import image_preparation
from cljax.recipes._build import build_method, check_before_reading, mechanisms_of
from cljax.recipes._config import by_key, configure, find_key, override
from cljax.recipes._defaults import default_config
from cljax.recipes._methods import entries_of, keyed, own_settings, scenarios_of
from cljax.recipes._network import make_model, with_adapters
from cljax.recipes._sections import GENERAL
from cljax.recipes._setting import NAMES, same_value, spell
from cljax.recipes._validation import check_effect, has_effect

_BENCHMARK = "split-custom"  # whose defaults a model has
_OF_THE_DATA = ("label", "keep_columns", "normalize", "image_size", "features", "weights")
_NOT_IN_A_CONFIG = ("problem", "time", "tasks")  # or with another meaning there
_CHANGEABLE = ("learning_rate", "epochs", "steps", "batch_size")  # which shape no state
_OWN_MODEL = "your:model"  # in a config, for one that was given as an object
_STAND_IN = "builtins:int"  # for it, while the config is checked


@dataclasses.dataclass(frozen=True, eq=False)
class Settings:
    """All that is known of a model before its first example.

    Attributes:
      config: As `recipes.configure` gives it, with the settings `problem` and `time` too.
      given: The settings that the user chose, but for a `network`.
      seed: Of every random choice.
      holdout: The most examples of each class that an update keeps to score on.
      network: A user's module, or their function from a number of outputs to one.
      weights: The checksum of any pretrained weights.
    """

    config: dict[str, Any]
    given: dict[str, Any]
    seed: int = 0
    holdout: int = 0
    network: Any = None
    weights: str | None = None

    def __post_init__(self) -> None:
        checks.seed("The seed", self.seed, most=MAX_INT32)
        checks.count("holdout", self.holdout, least=0)

    @classmethod
    def of(
        cls, method: str, scenario: str | None, given: Mapping[str, Any], seed: int, holdout: int
    ) -> "Settings":
        """Refuses whatever can be refused without data."""
        given, network = dict(given), None
        if not isinstance(given.get("model", ""), str):
            network, given["model"] = given["model"], _OWN_MODEL
        config = _config(method, scenario, given, network is not None)
        pretrained = config["features"] or config["model"] == "pretrained"
        weights = weights_identity(config["weights"])["checksum"] if pretrained else None
        return cls(config, given, seed, holdout, network, weights)

    @classmethod
    def of_run(cls, run: Mapping[str, Any], seed: int, holdout: int, weights: Any) -> "Settings":
        """Takes a run's config. What a model would have had otherwise counts as given."""
        config = {"problem": "classification", "time": None, **run}
        config["batch_size"] = int(np.ravel(config["batch_size"])[-1])  # the last stage's
        usual = default_config(run["method"], _BENCHMARK, run["scenario"], None)
        always = ["learning_rate", *own_settings(run["method"])]
        shared = filter(_is_for_a_model, usual.keys() & run.keys() - {*NAMES, *_NOT_IN_A_CONFIG})
        names = [k for k in shared if k in always or not same_value(config[k], usual[k])]
        given = {name: config[name] for name in sorted(names) if has_effect(name, run)}
        given |= {name: config[name] for name in ("problem", "time") if config[name]}
        return cls(config, given, seed, holdout, weights=weights)

    def changed(self, given: Mapping[str, Any]) -> "Settings":
        """Takes the settings that may change between updates. Any other must be as it was."""
        known = self.config | self.given | {"model": self.network or self.config["model"]}
        keys = {name: find_key(known, name) or name for name in given}
        new = {
            keys[name]: value
            for name, value in given.items()
            if value is not known.get(keys[name]) and not same_value(value, known.get(keys[name]))
        }
        if name := min(new.keys() - set(_CHANGEABLE), default=None):
            was = f"has {name}={spell(known[name])}" if name in known else f"has no {name}"
            raise InputError(
                f"The model {was}. Only {', '.join(_CHANGEABLE)} can change once it has learnt."
            )
        if not new:
            return self
        check_effect([config := override(self.config, new)], only=new)
        return dataclasses.replace(self, config=config, given=self.given | new)

    @property
    def is_regression(self) -> bool:
        return self.config["problem"] == "regression"

    @property
    def has_own_model(self) -> bool:
        return ":" in self.config["model"]

    @property
    def has_fixed_outputs(self) -> bool:
        """Whether the network is a module, and no function that makes one of any size."""
        makes = inspect.isroutine(self.network) or isinstance(
            self.network, type | functools.partial
        )
        return self.network is not None and not makes

    @functools.cached_property
    def most_in_a_batch(self) -> float:
        """Up to so many examples, `partial_fit` takes them as batches and not as a task."""
        config = self.config
        if not config["boundaries"]:
            return float("inf")
        lengths = (self.given.get(name) or 1 for name in ("epochs", "steps"))
        chose = "boundaries" in self.given or max(lengths) > 1 or config["scenario"] == "task"
        needs = why_boundaries(mechanisms_of(config), config["active_classes"])
        return 0 if chose or needs else config["batch_size"]

    @functools.cached_property
    def images(self) -> tuple[int | None, Any]:
        return image_preparation(self.config)

    @functools.cached_property
    def extractor(self) -> FeatureExtractor:
        return FeatureExtractor(self.config["weights"], self.config["image_size"])

    def method_for(self, spec: data.Spec) -> methods.Method:
        if self.network is None:
            model = make_model(self.config, spec.num_classes, spec)
        else:
            network = self.network if self.has_fixed_outputs else self.network(spec.num_classes)
            model = with_adapters(self.config, network, spec)
        return build_method(self.config, spec.num_classes, model)

    def __reduce__(self) -> Any:
        """Pickling leaves out what is cached."""
        return Settings, tuple(getattr(self, field.name) for field in dataclasses.fields(self))


def _config(
    method: str, scenario: str | None, given: dict[str, Any], has_network: bool
) -> dict[str, Any]:
    problem, time = given.get("problem", "classification"), given.get("time")
    checks.choice("problem", problem, ("classification", "regression"))
    checks.count("tasks", given.get("tasks"), optional=True)
    settings = {name: value for name, value in given.items() if name not in _NOT_IN_A_CONFIG}
    if others := [name for name in settings if not _is_for_a_model(name)]:
        raise InputError(f"The setting {others[0]!r} is for a benchmark's run, not for a model.")
    if problem == "regression" and scenario is None and "domain" in scenarios_of(method):
        scenario = "domain"
    settings = ({"shuffle": False} if time is not None else {}) | settings
    settings |= {"model": _STAND_IN} if has_network else {}
    config = configure(method, _BENCHMARK, scenario, data="the examples", **settings)
    if config["schedule"] is not None:
        raise InputError(f"{method} needs all tasks at once. Choose sgd, and give it all the data.")
    if problem == "regression":
        config |= _untuned(method, by_key(config, settings))
    checks.count("batch_size", config["batch_size"])
    checks.count("steps", config["steps"], optional=True)
    check_before_reading(config)
    config |= {"model": _OWN_MODEL} if has_network else {}
    return config | {"problem": problem, "time": time}


def _is_for_a_model(name: str) -> bool:
    """Some settings are for a run's stream or evaluation alone."""
    of_a_run = name in GENERAL and GENERAL[name].group in ("data", "evaluation")
    return not of_a_run or name in _OF_THE_DATA


def _untuned(method: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Strengths that were tuned against a cross-entropy mean nothing to a squared error."""
    values = {name: setting.default for name, setting in own_settings(method).items()}
    values["learning_rate"] = 3e-3
    for entry in entries_of(method)[::-1]:
        values |= keyed(method, entry, {**entry.defaults, **entry.untuned})
    return {name: value for name, value in values.items() if name not in given}
