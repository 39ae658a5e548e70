"""Which classes a method takes for which."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from cljax._arrays import chunked_sum
from cljax._constants import hoist_constants
from cljax._errors import InputError
from cljax.data import Stream
from cljax.data._stream import Tasks
from cljax.methods import Method, State
from cljax.training._continuation import aligned
from cljax.training._evaluate import held_out, scored_logits


def confusion_matrix(
    method: Method, state: Any, stream: Stream, evaluate_on: str = "test"
) -> jax.Array:
    """Counts which classes a trained method takes for which, as [label, prediction].

    It covers all tasks' "test" or "validation" examples. Both axes are numbers of outputs, which
    `stream.outputs` and `stream.classes` pair with the data set's labels, or `methods.outputs_of`
    if the state has learnt other streams. An example with a logit that is NaN is not counted.
    """
    if not stream.problem.has_classes:
        raise InputError(f"A confusion matrix needs classes, and {stream.problem.name} has none.")
    stream = aligned(stream, state)
    size = max(stream.num_classes, len(state.classes.seen) if isinstance(state, State) else 0)

    def of_task(state: Any, tasks: Tasks, index: jax.Array) -> jax.Array:
        task = tasks[index]

        def counts(places: jax.Array, valid: jax.Array) -> jax.Array:
            batch = task.batch(places)
            logits = scored_logits(functools.partial(method.predict, state), stream, batch)
            counted = batch.mask & valid & jnp.isfinite(logits.max(1))
            return (
                jnp.zeros((size, size), jnp.int32).at[batch.labels, logits.argmax(1)].add(counted)
            )

        return chunked_sum(counts, task.capacity, 512)

    def of_all(state: Any, tasks: Tasks) -> jax.Array:
        return jax.lax.map(lambda i: of_task(state, tasks, i), jnp.arange(len(tasks))).sum(0)

    arguments = state, held_out(stream, evaluate_on)
    opened, frozen = hoist_constants(of_all, *arguments)
    return jax.jit(opened)(frozen, *arguments)
