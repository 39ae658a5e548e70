"""Which tasks are evaluated after which stages, where not all are after each."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax import _checks
from cljax._errors import InputError
from cljax.data import Stream
from cljax.training._monitor import Monitor


class Scope:
    """Each stage's own tasks are evaluated at its end, and all tasks after a few of the stages.

    Attributes:
      evaluated: Those few, of which the last stage is one. Each has a row of the accuracies.
      rows: [stage]: its row, or −1.
    """

    def __init__(self, stream: Stream, every: int) -> None:
        self.schedule, count = stream.schedule, len(stream.schedule)
        self.evaluated = (*range(every - 1, count - 1, every), count - 1)
        self.rows = np.full(count, -1, np.int32)
        self.rows[list(self.evaluated)] = range(len(self.evaluated))
        most = max(map(len, self.schedule))
        self._tasks = np.array([[*own, *[-1] * (most - len(own))] for own in self.schedule])

    def tasks_of(self, stage: Any) -> jax.Array:
        """Padded with −1. Before any training, which is stage −1, they are the first stage's."""
        return jnp.asarray(self._tasks, jnp.int32)[jnp.maximum(stage, 0)]

    def row_of(self, stage: Any) -> jax.Array:
        return jnp.where(stage < 0, -1, jnp.asarray(self.rows)[stage])

    def trained(self, num_tasks: int) -> np.ndarray:
        """[row, task]: whether a stage since the row before has trained on it."""
        table = np.zeros((len(self.evaluated), num_tasks), bool)
        for row, (before, last) in enumerate(itertools.pairwise((-1, *self.evaluated))):
            tasks = [task for own in self.schedule[before + 1 : last + 1] for task in own]
            table[row, tasks] = True
        return table


def limited_scope(
    stream: Stream, eval_tasks: str, eval_stages: int, monitor: Monitor | None
) -> Scope | None:
    """None if all tasks are evaluated after every stage."""
    _checks.choice("eval_tasks", eval_tasks, ("all", "current"))
    _checks.count("eval_stages", eval_stages)
    if eval_tasks == "current":
        if monitor and monitor.future:
            raise InputError("With eval_tasks=current, no future task is evaluated.")
        return Scope(stream, eval_stages if eval_stages > 1 else len(stream.schedule))
    if eval_stages > 1 and monitor:
        raise InputError(
            "Curves read every task at every stage's end, which eval_stages is to spare. Add "
            "eval_tasks=current, for curves of the current task."
        )
    return Scope(stream, eval_stages) if eval_stages > 1 else None
