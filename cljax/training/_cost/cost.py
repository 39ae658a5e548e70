"""The bytes of a state and the operations of a step."""

import dataclasses
import math
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import checks
from cljax._errors import first_line
from cljax.data import Stream
from cljax.methods import Method, State
from cljax.training._cost.flops import count_flops
from cljax.training._memory import size_of
from cljax.training._parallel.weights import hoist_weights, put


class Cost(NamedTuple):
    """What a method keeps and computes. Its state is allocated for the whole stream.

    Attributes:
      model_bytes: The parameters and running statistics, with a method's own network and any
        frozen weights.
      memory_bytes: What else is kept between tasks: buffers, teachers, anchors, finished columns.
        The learner's optimiser, which may restart, is in neither.
      flops_per_step: Two for each multiply-add, and one for each other operation on a float. It
        is NaN, with a warning, if the step cannot be counted.
    """

    model_bytes: int
    memory_bytes: int
    flops_per_step: float


def cost(method: Method, state: Any, stream: Stream, batch_size: int = 128) -> Cost:
    """Measures the memory that a method keeps, and the arithmetic of one of its training steps.

    The step is from `state`, on a batch of the stream's last stage. It is not for `jit`.

    Loops and branches count as they run, so give a trained state: a solver's sweeps and PNN's
    columns depend on it. A state that is not a `learner`'s counts as the model's, whole.
    """
    checks.count("batch_size", batch_size)

    def flops(state: Any, stream: Stream) -> jax.Array:
        batch = stream.train[len(stream.train) - 1].batch(jnp.arange(batch_size))
        if isinstance(state, State) and state.frozen is None:  # or the step would read them
            state = state._replace(frozen=method.init(jax.random.key(0), spec).frozen)
        return count_flops(method.step, state, batch, jax.random.key(0))

    model: Any = state
    memory: Any = ()
    if isinstance(state, State):
        tasks, classes = state.classes.table.shape
        spec = dataclasses.replace(stream.spec, num_tasks=tasks, num_classes=classes)
        frozen = jax.eval_shape(method.init, jax.random.key(0), spec).frozen
        model, memory = (state.params, state.model_state, frozen), state.mechanisms
    try:
        count, arrays = hoist_weights(flops, state, stream)
        counted = float(jax.jit(count)(list(map(put, arrays)), state, stream))
    except Exception as error:  # a step may hold any operation, and its results matter more
        warnings.warn(f"The FLOPs could not be counted: {first_line(error)}.", stacklevel=2)
        counted = math.nan
    return Cost(size_of(model), size_of(memory), counted)
