"""Evaluation between task boundaries."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from cljax import checks
from cljax._errors import InputError
from cljax.data import Batch
from cljax.typing import PyTree

Metric = Callable[[jax.Array, Batch], jax.Array]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Monitor:
    """When and what to evaluate during training. The readings are in `Result.curves`.

    The start of the run and the end of each stage are always evaluated, on every task.

    >>> def confidence(logits, batch):
    ...     return jax.nn.softmax(logits).max(-1)
    >>> monitor = Monitor(every=20, around=(5, 100), examples=512, metrics={"top": confidence})

    Attributes:
      every: Evaluates after every so many steps, counted from the start of each stage, or without
        boundaries from that of the run.
      around: Evaluates after every step this near to a switch: one number, or (before, after).
      examples: A fixed subset of each task's examples, the same for all seeds. By default, all.
      future: Whether tasks that have not begun are evaluated within stages. If not they are NaN.
      metrics: By name, `metric(logits, batch)` gives one value an example, to average over each
        task beside the accuracy. One that reads a masked logit, as a future loss does, is NaN.
        For a sequence it may give one value a position.
      record: `record(state)` gives any pytree of arrays to keep at each evaluation.
    """

    every: int | None = None
    around: int | tuple[int, int] = 0
    examples: int | None = None
    future: bool = False
    metrics: Mapping[str, Metric] = dataclasses.field(default_factory=dict)
    record: Callable[[Any], PyTree] | None = None

    def __post_init__(self) -> None:
        checks.count("A monitor's every", self.every, optional=True)
        checks.count("A monitor's examples", self.examples, optional=True)
        if np.shape(self.around) not in ((), (2,)):
            raise InputError(f"around is one number or two, got {self.around!r}.")
        for reach in np.ravel(self.around).tolist():
            checks.count("A monitor's around", reach, least=0)
        checks.flag("future", self.future)
        named = isinstance(self.metrics, Mapping) and all(map(callable, self.metrics.values()))
        if not named or "accuracy" in self.metrics:
            raise InputError(
                f"metrics must map names other than 'accuracy' to functions, got {self.metrics!r}."
            )
