"""The options of the training loop, which `train`, `run` and `sweep` share."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from cljax import checks
from cljax._errors import InputError
from cljax.data import Task
from cljax.training._monitor import Monitor

Diagnose = Callable[[Any, Task], dict[str, jax.Array]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """How long to train, in what batches, and what to evaluate. `train` describes each."""

    epochs: int | None = None
    steps: int | None = None
    batch_size: int | Sequence[int] = 128
    evaluate_on: str = "test"
    monitor: Monitor | None = None
    boundaries: bool = True
    shuffle: bool = True
    eval_online: bool | None = None
    eval_tasks: str = "all"
    eval_stages: int = 1
    diagnose: Diagnose | None = None

    def __post_init__(self) -> None:
        if self.epochs is not None and self.steps is not None:
            raise InputError("Give epochs or steps, not both.")
        checks.count("epochs", self.epochs, optional=True)
        checks.count("steps", self.steps, optional=True)
        checks.flag("boundaries", self.boundaries)
        checks.flag("shuffle", self.shuffle)
        checks.flag("eval_online", self.scores_online)
        checks.choice("eval_tasks", self.eval_tasks, ("all", "current"))
        checks.count("eval_stages", self.eval_stages)
        if not isinstance(self.monitor, Monitor | None):
            raise InputError(f"monitor must be a training.Monitor, got {self.monitor!r}.")
        if self.monitor and self.eval_tasks == "current" and self.monitor.future:
            raise InputError("With eval_tasks=current, no future task is evaluated.")
        if self.monitor and self.eval_tasks == "all" and self.eval_stages > 1:
            raise InputError(
                "Curves read every task at every stage's end, which eval_stages is to spare. Add "
                "eval_tasks=current, for curves of the current task."
            )

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Options":
        """Picks them out of a function's arguments."""
        return cls(**{field.name: arguments[field.name] for field in dataclasses.fields(cls)})

    @property
    def scores_online(self) -> bool:
        return not self.boundaries if self.eval_online is None else self.eval_online

    def batch_sizes(self, stages: int) -> list[int]:
        """Gives one for each stage."""
        given: Any = self.batch_size
        sizes = list(given) if isinstance(given, list | tuple | np.ndarray) else [given] * stages
        if len(sizes) != stages:
            raise InputError(
                f"batch_size must be one number, or one for each of the {stages} stages, got "
                f"{given!r}."
            )
        for size in sizes:
            checks.count("batch_size", size)
        return [int(size) for size in sizes]
