"""Carries out a `Monitor` inside the training loop."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax._arrays import nans_like, select
from cljax.data import Stream
from cljax.data._problem import MAE, MSE
from cljax.methods import Method
from cljax.methods._core.made_from import Known, knowing
from cljax.training._curves import Curves
from cljax.training._evaluate import Scores, held_out, task_means
from cljax.training._evaluation_plan import EvaluationPlan
from cljax.training._monitor import Monitor
from cljax.training._result import Failure
from cljax.typing import PyTree


class Reading(NamedTuple):
    by_task: Scores
    record: PyTree


class Recorder:
    """Takes a monitor's readings during a stage, and joins the stages' readings into curves.

    They go in a log, whose last row takes the steps at which none is due. The row depends on the
    stage and step alone. Were it carried with the state, `vmap` would batch it and evaluate at
    every step.
    """

    def __init__(
        self, monitor: Monitor, method: Method, plan: EvaluationPlan, on: str, totals: list[int]
    ) -> None:
        self.monitor, self.method, self.plan, self.on = monitor, method, plan, on
        self.starts = np.cumsum([0, *totals])
        self.rows = max(map(len, plan.readings)) + 1
        self._read = jax.jit(self._reading)

    def read(self, state: Any, known: Known, stream: Stream, stage: Any) -> Reading:
        """Takes the reading of a stage's end."""
        return self._read(state, known, stream, self.plan.curve_tasks(stage, at_end=True))

    def empty(self, state: Any, known: Known, stream: Stream) -> Reading:
        shapes = jax.eval_shape(self.read, state, known, stream, 0)
        return nans_like(shapes, (self.rows,))

    def note(
        self, log: Reading, state: Any, known: Known, stream: Stream, stage: Any, taken: Any
    ) -> Reading:
        """Adds this state's reading to `log`, if one is due after `taken` steps of the stage."""
        if self.rows == 1:
            return log
        padded = (np.append(own, [-1] * (self.rows - 1 - len(own))) for own in self.plan.readings)
        table = np.stack(list(padded))
        hit = jnp.asarray(table, jnp.int32)[stage] == taken
        reading = jax.lax.cond(
            hit.any(),
            lambda: self._read(state, known, stream, self.plan.curve_tasks(stage, at_end=False)),
            lambda: jax.tree.map(lambda x: jnp.zeros(x.shape[1:], x.dtype), log),
        )
        row = jnp.where(hit.any(), hit.argmax(), self.rows - 1)
        return jax.tree.map(lambda x, new: x.at[row].set(new), log, reading)

    def close(self, log: Reading, last: Reading) -> Reading:
        return jax.tree.map(lambda x, new: x.at[-1].set(new), log, last)

    def curves(self, first: Reading, logs: Reading, failure: Failure) -> Curves:
        """Joins the stages' logs, and blanks what follows a failure."""
        counts = [len(m) + 1 for m in self.plan.readings]
        stages = np.repeat(np.arange(len(counts)), counts)
        rows = np.concatenate([[*range(count - 1), self.rows - 1] for count in counts])
        ends = zip(self.plan.readings, self.starts[:-1], self.starts[1:], strict=True)
        steps = np.concatenate([[0], *([*(start + m), end] for m, start, end in ends)])
        joined = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b[stages, rows]]), first, logs)
        sound = (failure.stage < 0) | (
            steps <= jnp.asarray(self.starts)[failure.stage] + failure.step
        )
        by_task, record = select(sound, joined, nans_like(joined))
        accuracy = by_task.pop("accuracy")
        by_task = {name: x for name, x in by_task.items() if name not in (MAE, MSE)}
        static = tuple(steps.tolist()), (0, *stages.tolist())
        trained = () if self.plan.is_limited else self.plan.trained
        return Curves(accuracy, by_task, record, *static, trained)

    def _reading(self, state: Any, known: Known, stream: Stream, wanted: jax.Array) -> Reading:
        monitor, tasks = self.monitor, held_out(stream, self.on)
        tasks = tasks if monitor.examples is None else tasks.subset(monitor.examples)
        method = knowing(self.method, known)
        by_task = task_means(method, state, stream, tasks, monitor.metrics, wanted)
        record = monitor.record and jax.tree.map(jnp.asarray, monitor.record(state))
        return Reading(self.plan.curve_columns(by_task, wanted), record)
