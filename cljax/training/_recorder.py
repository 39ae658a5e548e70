"""Carries out a `Monitor` inside the training loop."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax._arrays import blank, select
from cljax._types import PyTree
from cljax.data import Stream
from cljax.methods import Method
from cljax.training._curves import Curves
from cljax.training._evaluate import held_out, mean_over_tasks, task_means
from cljax.training._monitor import Monitor, marks
from cljax.training._result import Failure
from cljax.training._scope import Scope


class Reading(NamedTuple):
    by_task: dict[str, jax.Array]
    record: PyTree


class Recorder:
    """Takes a monitor's readings during a stage, and joins the stages' readings into curves.

    They go in a log, whose last row takes the steps at which none is due. The row depends on the
    stage and step alone. Were it carried with the state, `vmap` would batch it and evaluate at
    every step.
    """

    def __init__(
        self,
        monitor: Monitor,
        method: Method,
        stream: Stream,
        on: str,
        totals: list[int],
        boundaries: bool,
        scope: Scope | None,
    ) -> None:
        self.monitor, self.method, self.on, self.scope = monitor, method, on, scope
        self.starts = np.cumsum([0, *totals])
        self.marks = marks(monitor, totals, boundaries)
        self.rows = max(map(len, self.marks)) + 1
        self.first_stages = np.full(stream.num_tasks, 0 if monitor.future else len(totals))
        for stage, tasks in enumerate(stream.schedule):
            np.minimum.at(self.first_stages, list(tasks), stage)
        self._read = jax.jit(self._reading)

    def read(self, state: Any, stream: Stream, stage: Any) -> Reading:
        """At the stage's end."""
        every = jnp.arange(stream.num_tasks, dtype=jnp.int32)
        return self._read(state, stream, self.scope.tasks_of(stage) if self.scope else every)

    def empty(self, state: Any, stream: Stream) -> Reading:
        shapes = jax.eval_shape(self.read, state, stream, 0)
        return blank(shapes, (self.rows,))

    def note(self, log: Reading, state: Any, stream: Stream, stage: Any, taken: Any) -> Reading:
        """`log` with this state's reading, if one is due after `taken` steps of the stage."""
        if self.rows == 1:
            return log
        table = np.stack([np.append(m, [-1] * (self.rows - 1 - len(m))) for m in self.marks])
        hit = jnp.asarray(table, jnp.int32)[stage] == taken
        reading = jax.lax.cond(
            hit.any(),
            lambda: self._read(state, stream, self._within(stage)),
            lambda: jax.tree.map(lambda x: jnp.zeros(x.shape[1:], x.dtype), log),
        )
        row = jnp.where(hit.any(), hit.argmax(), self.rows - 1)
        return jax.tree.map(lambda x, new: x.at[row].set(new), log, reading)

    def close(self, log: Reading, last: Reading) -> Reading:
        return jax.tree.map(lambda x, new: x.at[-1].set(new), log, last)

    def curves(self, first: Reading, logs: Reading, failure: Failure, trained: Any) -> Curves:
        """Joins the stages' logs, and blanks what follows a failure."""
        counts = [len(m) + 1 for m in self.marks]
        stages = np.repeat(np.arange(len(counts)), counts)
        rows = np.concatenate([[*range(count - 1), self.rows - 1] for count in counts])
        ends = zip(self.marks, self.starts[:-1], self.starts[1:], strict=True)
        steps = np.concatenate([[0], *([*(start + m), end] for m, start, end in ends)])
        joined = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b[stages, rows]]), first, logs)
        sound = (failure.stage < 0) | (
            steps <= jnp.asarray(self.starts)[failure.stage] + failure.step
        )
        by_task, record = select(sound, joined, blank(joined))
        accuracy = by_task.pop("accuracy")
        static = tuple(steps.tolist()), (0, *stages.tolist())
        return Curves(accuracy, by_task, record, *static, () if self.scope else trained)

    def _within(self, stage: Any) -> jax.Array:
        """The tasks to read before the stage's end."""
        if self.scope:
            return self.scope.tasks_of(stage)
        every = jnp.arange(len(self.first_stages), dtype=jnp.int32)
        return jnp.where(jnp.asarray(self.first_stages) <= stage, every, -1)

    def _reading(self, state: Any, stream: Stream, wanted: jax.Array) -> Reading:
        monitor, tasks = self.monitor, held_out(stream, self.on)
        tasks = tasks if monitor.examples is None else tasks.subset(monitor.examples)
        by_task = task_means(self.method, state, stream, tasks, monitor.metrics, wanted)
        by_task = mean_over_tasks(by_task, wanted) if self.scope else by_task
        record = monitor.record and jax.tree.map(jnp.asarray, monitor.record(state))
        return Reading(by_task, record)
