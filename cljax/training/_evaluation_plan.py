"""Which tasks are evaluated after which steps."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax._arrays import nans_like
from cljax._errors import InputError
from cljax.data import Stream
from cljax.training._evaluate import Scores
from cljax.training._monitor import Monitor
from cljax.training._options import Options

_MOST_READINGS = 10**7  # in a stage


class EvaluationPlan:
    """A stage's own tasks are evaluated at its end, and all tasks after the `full_stages`.

    Stage −1 is the moment before any training. A list of tasks is padded with −1.

    Attributes:
      is_limited: Whether the options spare evaluations. If not, every stage is a full one, and so
        is stage −1, and curves follow every task.
      full_stages: Each has a row of the matrix of scores. The last stage is always one.
      rows: [stage]: its row, or −1.
      trained: [row, task]: whether a stage since the row before has trained on the task.
      readings: [stage]: after how many of its steps a monitor reads, short of its end.
    """

    def __init__(self, stream: Stream, options: Options, totals: list[int]) -> None:
        self.schedule, self._metrics = stream.schedule, tuple(stream.problem.metrics)
        stages, every, monitor = len(totals), options.eval_stages, options.monitor
        self.is_limited = options.eval_tasks == "current" or every > 1
        every = stages if self.is_limited and every == 1 else every
        self.full_stages = (*range(every - 1, stages - 1, every), stages - 1)
        self.rows = np.full(stages, -1, np.int32)
        self.rows[list(self.full_stages)] = range(len(self.full_stages))
        self.readings = _reading_steps(monitor, totals, options.boundaries) if monitor else []

        trained = np.zeros((len(self.full_stages), stream.num_tasks), bool)
        self._first_stages = np.full(stream.num_tasks, 0 if monitor and monitor.future else stages)
        self._own_tasks = np.full((stages, max(map(len, self.schedule))), -1, np.int32)
        row_after = np.searchsorted(self.full_stages, range(stages))
        for stage, tasks in enumerate(map(list, self.schedule)):
            trained[row_after[stage], tasks] = True
            np.minimum.at(self._first_stages, tasks, stage)
            self._own_tasks[stage, : len(tasks)] = tasks
        self.trained = tuple(map(tuple, trained.tolist()))

    def row_of(self, stage: Any) -> jax.Array:
        return jnp.where(stage < 0, -1, jnp.asarray(self.rows)[stage])

    def curve_tasks(self, stage: Any, at_end: bool) -> jax.Array:
        """Lists the tasks that a monitor reads."""
        if self.is_limited:
            return self._tasks_of(stage)
        every = jnp.arange(len(self._first_stages), dtype=jnp.int32)
        return every if at_end else jnp.where(jnp.asarray(self._first_stages) <= stage, every, -1)

    def curve_columns(self, scores: Scores, tasks: jax.Array) -> Scores:
        """Turns the scores of `curve_tasks` into a column for each task, or one of their mean."""
        if not self.is_limited:
            return scores
        return {name: x.mean(where=tasks >= 0, keepdims=True) for name, x in scores.items()}

    def evaluate(
        self, measure: Callable[[Any], Scores], stage: Any, columns: Scores | None
    ) -> tuple[Scores, jax.Array]:
        """Gives all tasks' scores at a stage's end, NaN unless they are due, and its own accuracy.

        The latter is NaN if any accuracy that was measured is.

        Args:
          measure: Scores a list of tasks, or for None all.
          columns: The `curve_columns` of this moment, if a monitor has read all examples.
        """
        own = self._tasks_of(stage)
        if self.is_limited:
            due = self.row_of(stage) >= 0
            columns = columns or self.curve_columns(measure(own), own)
            unknown = {k: nans_like(columns[k][0], self._first_stages.shape) for k in self._metrics}
            scores = jax.lax.cond(due, lambda: measure(None), lambda: unknown)
            learnt = columns["accuracy"][0]
        else:
            due, scores = jnp.array(True), columns or measure(None)
            learnt = scores["accuracy"][own].mean(where=own >= 0)
        learnt = jnp.where(due & jnp.isnan(scores["accuracy"]).any(), jnp.nan, learnt)
        return {name: scores[name] for name in self._metrics}, learnt

    def _tasks_of(self, stage: Any) -> jax.Array:
        return jnp.asarray(self._own_tasks)[jnp.maximum(stage, 0)]


def _reading_steps(monitor: Monitor, totals: list[int], boundaries: bool) -> list[np.ndarray]:
    before, after = np.broadcast_to(monitor.around, 2).tolist()
    chosen, starts = [], itertools.accumulate(totals, initial=0)
    for stage, (total, start) in enumerate(zip(totals, starts, strict=False)):
        if not total:
            raise InputError(
                f"Stage {stage} is too short to end a batch, and a curve needs a step in each. "
                "Choose a smaller batch_size."
            )
        every = monitor.every or total
        counted = start % every if monitor.every and not boundaries else 0
        due = [range(every - counted, total, every)]
        if stage > 0:
            due.append(range(1, min(after + 1, total)))
        if stage < len(totals) - 1:
            due.append(range(max(total - before, 1), total))
        if sum(map(len, due)) > _MOST_READINGS:
            raise InputError(f"A stage has at most {_MOST_READINGS:,} evaluations. Ask for fewer.")
        chosen.append(np.unique(np.concatenate([np.arange(r.start, r.stop, r.step) for r in due])))
    return chosen
