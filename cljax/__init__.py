"""Continual learning in JAX, as pure functions.

Each subpackage is imported on first use, so `import cljax` starts no back end and is instant.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from cljax._errors import InputError

if TYPE_CHECKING:
    from cljax import (
        buffers,
        checks,
        curvature,
        data,
        estimators,
        function_space,
        linear,
        losses,
        methods,
        metrics,
        models,
        optim,
        recipes,
        report,
        solvers,
        testing,
        training,
    )

__version__ = "0.3.0"
__all__ = [
    "InputError",
    "buffers",
    "checks",
    "curvature",
    "data",
    "estimators",
    "function_space",
    "linear",
    "losses",
    "methods",
    "metrics",
    "models",
    "optim",
    "recipes",
    "report",
    "solvers",
    "testing",
    "training",
]


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return importlib.import_module(f"cljax.{name}")
    raise AttributeError(f"module 'cljax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
