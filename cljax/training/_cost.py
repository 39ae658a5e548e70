"""What a method costs in memory and in arithmetic."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import _checks
from cljax.data import Stream
from cljax.methods import Method, State
from cljax.training._flops import count_flops


class Cost(NamedTuple):
    """Bytes are those of the state, which is allocated for the whole stream.

    Attributes:
      model_bytes: The parameters and running statistics, with a method's own network.
      memory_bytes: What else is kept between tasks: buffers, teachers, anchors, finished columns.
        The learner's optimiser, which may restart, is in neither.
      flops_per_step: Two for each multiply-add, and one for each other operation on a float.
    """

    model_bytes: int
    memory_bytes: int
    flops_per_step: float


def cost(method: Method, state: Any, stream: Stream, batch_size: int = 128) -> Cost:
    """The cost of a step from `state` on a batch of the stream's last stage. It is not for `jit`.

    Loops and branches count as they run, so give a trained state: a solver's sweeps and PNN's
    columns depend on it. A state that is not a `learner`'s counts as the model's, whole.
    """
    _checks.count("batch_size", batch_size)

    @jax.jit
    def flops(state: Any, stream: Stream) -> jax.Array:
        batch = stream.train[len(stream.train) - 1].batch(jnp.arange(batch_size))
        return count_flops(method.step, state, batch, jax.random.key(0))

    own = isinstance(state, State)
    parts = ((state.params, state.model_state), state.mechanisms) if own else (state, ())
    model, memory = (sum(jnp.asarray(x).nbytes for x in jax.tree.leaves(part)) for part in parts)
    return Cost(model, memory, float(flops(state, stream)))
