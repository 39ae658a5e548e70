"""A learning rate that follows how much of its task is done, however long that task is."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from cljax import checks
from cljax._errors import InputError
from cljax.data import Spec, Task
from cljax.methods._core import Context, Mechanism, Step
from cljax.typing import Params


class Clock(NamedTuple):
    """Counts steps, or else the examples of the epoch under way, which cannot overflow."""

    whole: jax.Array  # the finished steps or epochs
    examples: jax.Array
    task_size: jax.Array


def rate_decay(factor: Callable[[jax.Array], jax.Array], *, unit: str = "epochs") -> Mechanism:
    """Multiplies each of the optimiser's moves by `factor(time)`, where time restarts at each task.

    An optax schedule counts steps, so it cannot span tasks of different sizes. This can count
    epochs. For SGD, Adam and their weight decay it is the same as multiplying the rate.

    >>> import optax
    >>> over_five_epochs = rate_decay(optax.cosine_decay_schedule(1.0, 5))

    Args:
      factor: Any optax schedule whose peak is 1.
      unit: "epochs", with fractions, or "steps".
    """
    checks.choice("unit", unit, ("epochs", "steps"))
    if not callable(factor):
        raise InputError(f"factor must be a function of time, such as a schedule, not {factor!r}.")

    def init(spec: Spec, context: Context) -> Clock:
        return Clock(jnp.int32(0), jnp.int32(0), jnp.int32(1))

    def begin_task(_: Clock, task: Task, context: Context) -> Clock:
        size = context.sum(task.size)
        return Clock(jnp.int32(0), jnp.int32(0), size)

    def correct(clock: Clock, step: Step) -> tuple[Clock, Params]:
        undone = 1 - factor(clock.whole + clock.examples / clock.task_size)
        params = jax.tree.map(lambda x, move: x - undone * move, step.params, step.update)
        new = step.sum(step.original.mask.sum())
        if unit == "steps":
            return clock._replace(whole=clock.whole + (new > 0)), params
        examples = clock.examples + new
        epochs, examples = jnp.divmod(examples, clock.task_size)
        return clock._replace(whole=clock.whole + epochs, examples=examples), params

    return Mechanism("rate_decay", init=init, begin_task=begin_task, correct=correct)
