"""Whole experiments by name: what `cljax run` does, from Python.

>>> from cljax import recipes
>>> config = recipes.configure("ewc", "split-digits", "task", strength=10.0)
>>> stream = recipes.make_stream(config)
>>> method = recipes.make_method(config, stream.num_classes)
"""

from cljax.recipes._build import make_method, training_options
from cljax.recipes._config import configure
from cljax.recipes._measure import measure
from cljax.recipes._rate_search import tune_rate
from cljax.recipes._search import search
from cljax.recipes._stream import make_stream
from cljax.recipes._sweep import sweep

__all__ = [
    "configure",
    "make_method",
    "make_stream",
    "measure",
    "search",
    "sweep",
    "training_options",
    "tune_rate",
]
