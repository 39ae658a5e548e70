"""Signs that a network is losing its ability to learn (Dohare et al., 2024)."""

from typing import Any

import jax
import jax.numpy as jnp

from cljax import checks, metrics
from cljax._errors import InputError
from cljax.data import Task
from cljax.methods import State
from cljax.methods._core.classes import visible_task_ids
from cljax.methods.parts._layers import weighted_layers
from cljax.models._adapters import as_model
from cljax.models._frozen import trained_part
from cljax.training._options import Diagnose

SIGNS = ("dead_units", "effective_rank", "weight_size")


def plasticity(model: Any, examples: int = 2000) -> Diagnose:
    """Measures signs that a network is losing its ability to learn, as each task begins.

    Give what it returns to `run` or `train` as `diagnose`. These then appear in `Result.info`:

    - "dead_units" is the share of the hidden units that are exactly 0 on all the examples. Those
      are the inputs of a sequence's dense and convolutional layers after its first, or else the
      model's features.
    - "effective_rank" is `metrics.effective_rank` of the last of those layers.
    - "weight_size" is the mean absolute entry of the matrices that are trained.

    Args:
      model: The learner's.
      examples: At most so many of the task's training examples, evenly spaced.
    """
    checks.count("examples", examples)
    model = as_model(model)

    def diagnose(state: State, task: Task) -> dict[str, jax.Array]:
        size = min(examples, task.capacity)
        count = jnp.minimum(size, task.size)
        batch = task.batch(jnp.arange(size) % count * (task.size // count))
        state = jax.lax.stop_gradient(state)
        hidden = _hidden(trained_part(model, state.frozen), state, batch.inputs, batch.task)
        matrices = [x for x in jax.tree.leaves(state.params) if x.ndim > 1]
        if hidden[-1] is None or not matrices:
            raise InputError("Plasticity is measured on a model with weights and features.")
        dead = jnp.concatenate([(x == 0).reshape(-1, x.shape[-1]).all(0) for x in hidden])
        last = jnp.where((jnp.arange(size) < count)[:, None], hidden[-1].reshape(size, -1), 0)
        weights = sum(abs(x).sum() for x in matrices) / sum(x.size for x in matrices)
        found = dead.mean(), metrics.effective_rank(last), jnp.asarray(weights)
        return dict(zip(SIGNS, jax.lax.stop_gradient(found), strict=True))

    return diagnose


def _hidden(network: Any, state: State, x: Any, task: jax.Array) -> list[Any]:
    readers, found = list(weighted_layers(network, state.params))[1:], []
    if not readers:
        visible = visible_task_ids(state.classes, task)
        return [network.apply(state.params, state.model_state, x, visible, None)[0].features]
    for place, layer in enumerate(network.layers[: readers[-1]], 1):
        x = layer.apply(state.params, state.model_state, x, None)[0]
        if place in readers:
            found.append(x)
    return found
