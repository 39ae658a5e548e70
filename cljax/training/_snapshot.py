"""Records a run's trajectory."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax._arrays import length
from cljax.methods import State
from cljax.models._adapters import as_model
from cljax.models._frozen import trained_part
from cljax.typing import Params, PyTree


class Snapshot(NamedTuple):
    params: Params
    outputs: jax.Array  # [example, class]


def snapshot(
    model: Any, inputs: PyTree, task: Any = 0, *, params: bool = True
) -> Callable[[State], Snapshot]:
    """Keeps a network's `params` and `outputs` during training, for `cljax.function_space`.

    Give what it returns to a `Monitor` as `record`. They then appear in `Curves.record`.

    The outputs are the model's probabilities over all its classes, in evaluation mode. A method's
    own predictions would jump at each switch, where the classes that are masked change.

    Args:
      model: The learner's.
      inputs: A fixed sample, ready for the model.
      task: For a model that reads it: one index, or one an example.
      params: False keeps None in their place, which saves a copy for each evaluation.
    """
    model = as_model(model)

    def record(state: State) -> Snapshot:
        network = trained_part(model, state.frozen)
        tasks = jnp.broadcast_to(jnp.asarray(task), (length(inputs),))
        with jax.default_matmul_precision("highest"):  # one step moves the outputs very little
            output, _ = network.apply(state.params, state.model_state, inputs, tasks, None)
        return Snapshot(state.params if params else None, jax.nn.softmax(output.logits))

    return record
