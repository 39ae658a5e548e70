"""Starts part of an optimiser afresh at each task."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from cljax.typing import Params


class RestartState(NamedTuple):
    task: jax.Array
    inner: optax.OptState


def restart_each_task(inner: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """Initialises `inner` again whenever `update` gets another `task=` than the time before.

    A learner passes `task=`. Its `restart_optimizer` restarts everything, while this can restart a
    schedule and keep Adam's moments, or the reverse:

    >>> from cljax.optim import cyclic
    >>> rate = restart_each_task(optax.scale_by_learning_rate(cyclic(1e-4, 1e-2, 100)))
    >>> optimizer = optax.chain(optax.scale_by_adam(), rate)
    """
    inner = optax.with_extra_args_support(inner)

    def init(params: Params) -> RestartState:
        return RestartState(jnp.int32(0), inner.init(params))

    def update(
        updates: Params,
        state: RestartState,
        params: Params = None,
        *,
        task: ArrayLike,
        **extra: Any,
    ) -> tuple[Params, RestartState]:
        task = jnp.asarray(task, jnp.int32)
        fresh = inner.init(updates if params is None else params)
        own = optax.tree.where(task == state.task, state.inner, fresh)
        updates, own = inner.update(updates, own, params, task=task, **extra)
        return updates, RestartState(task, own)

    return optax.GradientTransformationExtraArgs(init, update)
