"""What training gives back."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from cljax import metrics
from cljax.training._curves import Curves


class Failure(NamedTuple):
    """Where training first stopped being finite. Both fields are −1 if it never did.

    Attributes:
      stage: The stage's number, from 0.
      step: The step within it, or its number of steps if only the evaluation showed the failure.
    """

    stage: jax.Array
    step: jax.Array


@struct.dataclass
class Result:
    """What training gives back: the final state, and each task's accuracy after each stage.

    From `run`, every array has a leading axis of seeds.

    Attributes:
      state: The method's final state, without a model's frozen weights.
      accuracy: [stage, task], as fractions. It is NaN from a stage that failed onward. If
        evaluation is limited, it has a row only for each stage in `evaluated`.
      initial_accuracy: [task], before any training. It is NaN if evaluation is limited.
      info: [stage] for each scalar that `step` reports: its mean over the stage's examples. The
        "online_accuracy" and what `diagnose` gave are here too.
      failure: Where a loss or an output first became NaN or infinite. Training went well if
        `failure.stage` is −1.
      curves: What the `Monitor` recorded, or None without one.
      trained: [stage, task], the stream's own. It is static, and never has an axis of seeds. If
        evaluation is limited, a row covers all stages since the one before.
      evaluate_on: Which examples the accuracies are of: "test" or "validation".
      sizes: [task]: how many of those examples each task has.
      online_examples: [stage]: how many the online accuracy is of, or None if it was not scored.
      learning_accuracy: [stage]: on the stage's own tasks, at its end. It and the next two are None
        unless evaluation is limited, by `eval_tasks` or `eval_stages`.
      evaluated: The stages after which all tasks were evaluated. The last always is.
      schedule: The stream's.
      loss: As `accuracy`, for each real target, if the problem has a `count`. Otherwise None.
      initial_loss: The same before any training.
      is_sequence: Whether that loss is of tokens, and so has a perplexity.
      mae: As `accuracy`, for a regression: the mean absolute error. Otherwise None.
      rmse: The same for the root of the mean squared error.
    """

    state: Any
    accuracy: jax.Array
    initial_accuracy: jax.Array
    info: dict[str, jax.Array]
    failure: Failure
    curves: Curves | None
    trained: tuple[tuple[bool, ...], ...] = struct.field(pytree_node=False)
    evaluate_on: str = struct.field(pytree_node=False, default="test")
    sizes: jax.Array | None = None
    online_examples: jax.Array | None = None
    learning_accuracy: jax.Array | None = None
    evaluated: tuple[int, ...] | None = struct.field(pytree_node=False, default=None)
    schedule: tuple[tuple[int, ...], ...] | None = struct.field(pytree_node=False, default=None)
    loss: jax.Array | None = None
    initial_loss: jax.Array | None = None
    is_sequence: bool = struct.field(pytree_node=False, default=False)
    mae: jax.Array | None = None
    rmse: jax.Array | None = None

    @property
    def metrics(self) -> dict[str, jax.Array]:
        """The run's summaries by name, such as "average_accuracy" and "forgetting".

        They are those in `cljax.metrics` that the evaluations allow.

        With a `loss`, the final "average_loss" and "perplexity" are means over the trained tasks.
        "loss_forgetting" is the final loss less the lowest earlier one, and "untrained_loss_rise"
        the final less the initial loss of the tasks that are only evaluated or anchored.

        A regression's "mae" and "rmse" are over the examples of all tasks, at the end.
        """
        found = self._of_matrix() if self.evaluated is None else self._of_limited()
        found |= {} if self.loss is None else self._of_loss(self.loss)
        if self.mae is not None and self.rmse is not None:
            found["mae"] = self._pooled(self.mae[..., -1, :], self.sizes)
            found["rmse"] = self._pooled(self.rmse[..., -1, :] ** 2, self.sizes) ** 0.5
        if (counts := self.online_examples) is not None:
            found["online_accuracy"] = self._pooled(self.info["online_accuracy"], counts)
            if "online_mae" in self.info:
                found["online_mae"] = self._pooled(self.info["online_mae"], counts)
                found["online_rmse"] = self._pooled(self.info["online_rmse"] ** 2, counts) ** 0.5
        return found

    def _pooled(self, means: jax.Array, counts: Any) -> jax.Array:
        mean = jnp.sum(counts * means, -1, where=counts != 0) / counts.sum(-1)
        return jnp.where(self.failure.stage < 0, mean, jnp.nan)

    def _of_loss(self, loss: jax.Array) -> dict[str, jax.Array]:
        trained = np.array(self.trained)
        found = {"average_loss": metrics.average_accuracy(loss, trained)}
        if self.is_sequence:
            found["perplexity"] = metrics.average_accuracy(jnp.exp(loss), trained)
        if self.evaluated is None:
            found["loss_forgetting"] = metrics.forgetting(-loss, trained)
            if len(untrained := np.flatnonzero(~trained.any(0))):
                rise = loss[..., -1, :] - jnp.asarray(self.initial_loss)
                found["untrained_loss_rise"] = rise[..., untrained].mean(-1)
        return found

    def _of_limited(self) -> dict[str, jax.Array]:
        whole, learnt = self._of_matrix(), jnp.asarray(self.learning_accuracy)
        found = {k: x for k, x in whole.items() if k in ("average_accuracy", "pooled_accuracy")}
        found["learning_accuracy"] = learnt.mean(-1)
        if self.schedule and max(map(len, self.schedule)) == 1:
            latest = {task: stage for stage, (task,) in enumerate(self.schedule)}
            del latest[self.schedule[-1][0]]
            tasks, stages = np.array([list(latest), list(latest.values())], int)
            changes = self.accuracy[..., -1, tasks] - learnt[..., stages]
            found["backward_transfer"] = changes.mean(-1)
        return found

    def _of_matrix(self) -> dict[str, jax.Array]:
        accuracy, trained = self.accuracy, np.array(self.trained)
        found = {
            "average_accuracy": metrics.average_accuracy(accuracy, trained),
            "forgetting": metrics.forgetting(accuracy, trained),
            "backward_transfer": metrics.backward_transfer(accuracy, trained),
            "forward_transfer": metrics.forward_transfer(accuracy, self.initial_accuracy, trained),
        }
        pooled = metrics.pooled_accuracy, metrics.average_incremental_accuracy
        if self.sizes is not None and self.loss is None:  # they count examples, not targets
            found |= {f.__name__: f(accuracy, self.sizes, trained) for f in pooled}
        return found
