"""What a monitor recorded."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from cljax import checks, metrics
from cljax.metrics import Gap
from cljax.typing import PyTree


@struct.dataclass
class Curves:
    """The accuracy on each task as training went on, which a `Monitor` recorded.

    From `run`, every array has a leading axis of seeds. An evaluation at the end of a stage follows
    `end_task`, and is untouched by the next task.

    Attributes:
      accuracy: [evaluation, task], as fractions. It is NaN after a failure. If evaluation is
        limited, its one column is of each stage's own tasks.
      values: The same for each of the monitor's `metrics`, by name, and for the "loss" of a
        problem that has a `count`.
      record: What the monitor's `record` gave, with an axis of evaluations.
      steps: After how many steps of the whole run each evaluation was made.
      stages: The stage of each evaluation.
      trained: [stage, task], the stream's own. It is empty if evaluation is limited, and there
        are then no gaps and no summaries.
    """

    accuracy: jax.Array
    values: dict[str, jax.Array]
    record: PyTree
    steps: tuple[int, ...] = struct.field(pytree_node=False)
    stages: tuple[int, ...] = struct.field(pytree_node=False)
    trained: tuple[tuple[bool, ...], ...] = struct.field(pytree_node=False)

    @property
    def switches(self) -> tuple[int, ...]:
        """The number of steps taken before each stage but the first."""
        return tuple(self.steps[i] for i in np.flatnonzero(np.diff(self.stages)))

    @property
    def gap_places(self) -> tuple[tuple[int, int], ...]:
        """The (stage, task) of each gap: every stage, with each task that an earlier one began."""
        if not self.trained:
            return ()
        begun = np.logical_or.accumulate(np.array(self.trained))[:-1]
        return tuple((stage + 1, task) for stage, task in np.argwhere(begun).tolist())

    def gaps(self, window: int | None = None, smoothing: int = 1, metric: str = "accuracy") -> Gap:
        """Measures each stability gap: the dip in an old task's accuracy as a new stage begins.

        It is `metrics.gap` along a last axis, for each of `gap_places`. A gap ends with its stage.
        With the `metric` "loss", which must be among the `values`, a gap is a rise.
        """
        checks.choice("metric", metric, ["accuracy", *self.values.keys() & {"loss"}])
        scores = self.accuracy if metric == "accuracy" else -self.values[metric]
        curves, found = jnp.swapaxes(scores, -1, -2), []
        places = np.array(self.gap_places)
        for stage, switch in enumerate(self.switches if self.trained else (), 1):
            tasks = places[places[:, 0] == stage, 1]
            end = int(np.searchsorted(self.stages, stage, "right"))
            options: dict[str, Any] = {"steps": np.array(self.steps[:end]), "smoothing": smoothing}
            found.append(metrics.gap(curves[..., tasks, :end], switch, window=window, **options))
        if not found:
            nothing = curves[..., :0, 0]
            return Gap._make([nothing] * 7 + [nothing > 0])
        return jax.tree.map(lambda *parts: jnp.concatenate(parts, -1), *found)

    def metrics(self, window: int | None = None, smoothing: int = 1) -> dict[str, jax.Array]:
        """Sums the curves up as numbers by name. `window` and `smoothing` are as in `metrics.gap`.

        Each field of `gaps` is averaged over the gaps, so "gap_recovered" is a share, and a time
        to recover is NaN unless every gap did. De Lange et al.'s four are those at the run's end.
        "anytime_accuracy" leaves out the evaluation before any training.
        "final_NAME" is a metric of the monitor's at the end, averaged over the tasks. If one is the
        "loss", the gaps are given in it too, as "loss_gap_height" and so on.
        """
        return self._summarise(self.gaps(window, smoothing), window, smoothing)

    def _summarise(self, gaps: Gap, window: int | None, smoothing: int) -> dict[str, jax.Array]:
        if not self.trained:
            return {}
        summary = {f"gap_{name}": value.mean(-1) for name, value in gaps._asdict().items()}
        if "loss" in self.values:
            rises = self.gaps(window, smoothing, "loss")._asdict()
            summary |= {f"loss_gap_{name}": value.mean(-1) for name, value in rises.items()}
        steps, stages, trained = map(np.array, (self.steps, self.stages, self.trained))
        anytime = metrics.anytime_accuracy(self.accuracy[..., 1:, :], stages[1:], trained)
        summary["anytime_accuracy"] = anytime
        for low in (metrics.min_accuracy, metrics.worst_case_accuracy):
            running = low(self.accuracy, stages, trained, steps=steps, window=window)
            summary[low.__name__] = running[..., -1]
        # A task's curve starts at the switch before its first stage.
        starts = np.maximum(np.searchsorted(stages, trained.argmax(0)) - 1, 0)
        for change in (metrics.windowed_forgetting, metrics.windowed_plasticity):
            by_task = [
                change(self.accuracy[..., start:, task], window, steps=steps[start:])[..., -1]
                for task, start in enumerate(starts)
                if trained[:, task].any()
            ]
            summary[change.__name__] = jnp.stack(by_task).mean(0)
        learned = np.flatnonzero(trained.any(0))
        finals = {f"final_{k}": v[..., -1, learned].mean(-1) for k, v in self.values.items()}
        return summary | finals
