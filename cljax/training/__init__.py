"""Runs a method over a stream: `train` is a pure function, and `run` drives it from the host."""

from cljax.training._checkpoint.store import Checkpoints
from cljax.training._compile_cache import cache_compilations
from cljax.training._confusion import confusion_matrix
from cljax.training._cost.cost import Cost, cost
from cljax.training._curves import Curves
from cljax.training._evaluate import evaluate
from cljax.training._hypergradient import Hypergradient, hypergradient
from cljax.training._messages import ConvergenceWarning, DivergenceError
from cljax.training._monitor import Monitor
from cljax.training._parallel.hosts import join_hosts
from cljax.training._parallel.shard import shard
from cljax.training._plan import MemoryPlan, plan
from cljax.training._plasticity import plasticity
from cljax.training._result import Failure, Result
from cljax.training._run import run
from cljax.training._search import search
from cljax.training._snapshot import snapshot
from cljax.training._sweep import sweep
from cljax.training._train import train
from cljax.training._trials import Trial

__all__ = [
    "Checkpoints",
    "ConvergenceWarning",
    "Cost",
    "Curves",
    "DivergenceError",
    "Failure",
    "Hypergradient",
    "MemoryPlan",
    "Monitor",
    "Result",
    "Trial",
    "cache_compilations",
    "confusion_matrix",
    "cost",
    "evaluate",
    "hypergradient",
    "join_hosts",
    "plan",
    "plasticity",
    "run",
    "search",
    "shard",
    "snapshot",
    "sweep",
    "train",
]
