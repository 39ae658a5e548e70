"""What training gives back."""

from typing import Any, NamedTuple

import jax
import numpy as np
from flax import struct

from cljax import metrics
from cljax.training._curves import Curves


class Failure(NamedTuple):
    """Where training first stopped being finite. Both are −1 if it never did."""

    stage: jax.Array
    step: jax.Array  # within the stage; its number of steps if only the evaluation showed it


@struct.dataclass
class Result:
    """The outcome of `train`. From `run`, every array has a leading axis of seeds.

    Attributes:
      state: The method's final state, without a model's frozen weights.
      accuracy: [stage, task], as fractions. It is NaN from a stage that failed onward.
      initial_accuracy: [task], before any training.
      info: [stage] for each scalar that `step` reports: its mean over the stage's examples.
      curves: What the `Monitor` recorded, or None without one.
      trained: [stage, task], the stream's own. It is static, and never has an axis of seeds.
      evaluate_on: Which examples the accuracies are of: "test" or "validation".
      sizes: [task]: how many of those examples each task has.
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

    @property
    def metrics(self) -> dict[str, jax.Array]:
        """The summaries of the accuracy matrix in `cljax.metrics`, by name."""
        accuracy, trained = self.accuracy, np.array(self.trained)
        found = {
            "average_accuracy": metrics.average_accuracy(accuracy, trained),
            "forgetting": metrics.forgetting(accuracy, trained),
            "backward_transfer": metrics.backward_transfer(accuracy, trained),
            "forward_transfer": metrics.forward_transfer(accuracy, self.initial_accuracy, trained),
        }
        pooled = metrics.pooled_accuracy, metrics.average_incremental_accuracy
        if self.sizes is not None:
            found |= {f.__name__: f(accuracy, self.sizes, trained) for f in pooled}
        return found
