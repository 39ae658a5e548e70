"""Runs a method over a stream: `train` is a pure function, and `run` drives it from the host."""

from cljax.training._evaluate import evaluate
from cljax.training._result import Failure, Result
from cljax.training._run import ConvergenceWarning, DivergenceError, run
from cljax.training._train import train

__all__ = [
    "ConvergenceWarning",
    "DivergenceError",
    "Failure",
    "Result",
    "evaluate",
    "run",
    "train",
]
