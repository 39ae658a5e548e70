"""Chooses a model's learning rate on its first task, as the command does for a run on such data."""

import dataclasses
import logging
import warnings
from typing import Any

import numpy as np

from cljax import data
from cljax._errors import InputError
from cljax._predictor.predictor import Predictor
from cljax._predictor.programs import scaled
from cljax._predictor.settings import Settings
from cljax.data._holdout import TRAINING, hold_out, numbered
from cljax.recipes._methods import entries_of
from cljax.recipes._rate_search import (
    BY_DEFAULT,
    RATES,
    has_rate,
    is_cheap,
    multiplied,
    search_rate,
)
from cljax.recipes._sections import GENERAL
from cljax.recipes._setting import Config
from cljax.recipes._stream import Streams

_LEAST_EXAMPLES = 200  # a tenth of fewer could not tell two rates apart
_MOST_NUMBERS = 2**26  # in the inputs, of which a search makes a scaled copy


def with_rate(
    model: Predictor, x: Any, y: np.ndarray, hashes: np.ndarray | None, progress: bool
) -> Settings:
    """Searches unless the user has chosen, or that is dear, or the examples are only a batch."""
    settings, config = model.settings, model.settings.config
    if settings.given.keys() & set(RATES) or not has_rate(config):
        return settings
    can_search = settings.network is None and hashes is not None
    if can_search and len(y) >= _LEAST_EXAMPLES and x.size <= _MOST_NUMBERS:
        streams = _first_task(model, x, y, hashes)
        if streams and is_cheap(config, streams):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The best multiplier")  # its remedy is a run's
                found = search_rate(config, streams, progress and "the rate", BY_DEFAULT)
            config = config | multiplied(config, found.multiplier)
            logging.getLogger("cljax").info("Chose learning_rate=%g.", config["learning_rate"])
            return dataclasses.replace(settings, config=config)
    # A rate that was tuned to forget little, in hundreds of steps, learns nothing in a few.
    own = any("learning_rate" in entry.defaults for entry in entries_of(config["method"]))
    if own or config["learning_rate"] >= (usual := GENERAL["learning_rate"].default):
        return settings
    if hashes is not None and len(y) >= _LEAST_EXAMPLES:
        return settings
    return dataclasses.replace(settings, config=config | {"learning_rate": usual})


class _OneStream(Streams):
    def __init__(self, stream: data.Stream) -> None:
        self._stream = stream

    def stream(self, config: Config) -> data.Stream:
        return self._stream


def _first_task(model: Predictor, x: Any, y: np.ndarray, hashes: Any) -> Streams | None:
    """None if its examples are too much alike to be scored."""
    settings = model.settings
    rng = np.random.default_rng(0) if settings.config["shuffle"] else None
    held = hold_out(numbered(hashes), [0.1], rng, None if y.ndim > 1 else y) != TRAINING
    x = np.asarray(model.scaling.centred(x))
    x, y = np.asarray(scaled(x, model.scaling[1:])), model.taught(y)
    options: Any = {"validation": [(x[held], y[held])], "scenario": settings.config["scenario"]}
    try:
        tasks = [(x[~held], y[~held])], options["validation"]
        return _OneStream(data.from_tasks(*tasks, regression=settings.is_regression, **options))
    except InputError:
        return None
