"""Evaluation between task boundaries."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from cljax import _checks
from cljax._errors import InputError
from cljax._types import PyTree
from cljax.data import Batch

Metric = Callable[[jax.Array, Batch], jax.Array]
_MOST_MARKS = 10**7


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
        for name in ("every", "examples"):
            if getattr(self, name) is not None:
                _checks.count(f"A monitor's {name}", getattr(self, name))
        if np.shape(self.around) not in ((), (2,)):
            raise InputError(f"around is one number or two, got {self.around!r}.")
        for reach in np.ravel(self.around).tolist():
            _checks.count("A monitor's around", reach, least=0)
        _checks.flag("future", self.future)
        named = isinstance(self.metrics, Mapping) and all(map(callable, self.metrics.values()))
        if not named or "accuracy" in self.metrics:
            raise InputError(
                f"metrics must map names other than 'accuracy' to functions, got {self.metrics!r}."
            )


def marks(monitor: Monitor, totals: list[int], boundaries: bool = True) -> list[np.ndarray]:
    """For each stage of so many steps, after how many of them it is evaluated, short of its end."""
    before, after = np.broadcast_to(monitor.around, 2).tolist()
    chosen, starts = [], itertools.accumulate(totals, initial=0)
    for stage, (total, start) in enumerate(zip(totals, starts, strict=False)):
        if not total:
            raise InputError(
                f"Stage {stage} is too short to end a batch, and a curve needs a step in each. "
                "Choose a smaller batch_size."
            )
        every = monitor.every or total
        due = [
            range(every - (0 if boundaries or not monitor.every else start % every), total, every)
        ]
        due += [range(1, min(after + 1, total))] * (stage > 0)
        due += [range(max(total - before, 1), total)] * (stage < len(totals) - 1)
        if sum(map(len, due)) > _MOST_MARKS:
            raise InputError(f"A stage has at most {_MOST_MARKS:,} evaluations. Ask for fewer.")
        chosen.append(np.unique(np.concatenate([np.arange(r.start, r.stop, r.step) for r in due])))
    return chosen
