"""Accuracy on every task of a stream."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax import _checks, losses
from cljax._arrays import chunked_sum
from cljax.data import Stream
from cljax.data._stream import Tasks
from cljax.methods import Method


def evaluate(method: Method, state: Any, stream: Stream, on: str = "test") -> jax.Array:
    """The accuracy on each task's "test" or "validation" examples; NaN if a logit is NaN."""
    tasks = held_out(stream, on)
    # In Task-IL a task's classes are given, even before the method has met them.
    allowed = np.array([np.isin(np.arange(stream.num_classes), own) for own in stream.outputs])

    def accuracy(index: jax.Array) -> jax.Array:
        task = tasks[index]

        def correct(places: jax.Array, valid: jax.Array) -> jax.Array:
            batch = task.batch(places)
            given = stream.scenario == "task"
            logits = method.predict(state, batch.inputs, batch.task * given)
            if given:
                own = np.pad(allowed, ((0, 0), (0, logits.shape[-1] - stream.num_classes)))
                logits = losses.mask_logits(logits, jnp.asarray(own)[index])
            hit = jnp.where(
                jnp.isfinite(logits.max(-1)), logits.argmax(-1) == batch.labels, jnp.nan
            )
            return jnp.sum(hit, where=batch.mask & valid)

        return chunked_sum(correct, task.capacity, 512) / task.size

    return jax.lax.map(accuracy, jnp.arange(len(tasks)))


def held_out(stream: Stream, on: str) -> Tasks:
    _checks.choice("evaluate_on", on, ("test", "validation"))
    tasks = stream.test if on == "test" else stream.validation
    if tasks is None:
        raise _checks.InputError("The stream has no validation split. Make it with validation=0.1.")
    return tasks
