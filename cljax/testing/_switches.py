"""Mechanisms whose hooks a traced flag turns off, so that one program shows what each does."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from cljax import methods
from cljax.methods._core.hooks import hook_names, is_state_alone

_ACTING = ("objective", "rule", "loss", "penalty", "gradients", "trainable", "correct", "readout")
_AT_BOUNDARIES = ("begin_task", "end_task")


def hooks_that_must_act(mechanism: methods.Mechanism) -> list[str]:
    """Beside hooks that act within a task, those at its boundaries may only keep books."""
    own = hook_names(mechanism)
    acting = [hook for hook in (*_ACTING, "statistics", "observe") if hook in own]
    return acting or [hook for hook in _AT_BOUNDARIES if hook in own]


def switched(mechanism: methods.Mechanism, flags: Mapping[str, jax.Array]) -> methods.Mechanism:
    """`flags` say by "NAME.HOOK" which are on."""

    def switch(hook: str) -> Callable[..., Any]:
        def call(state: Any, *rest: Any) -> Any:
            result = getattr(mechanism, hook)(state, *rest)
            on, idle = flags[f"{mechanism.name}.{hook}"], _idle(hook, result, state, rest)
            return jax.tree.map(lambda x, other: jnp.where(on, x, other), result, idle)

        return call

    hooks = [hook for hook in hook_names(mechanism) if f"{mechanism.name}.{hook}" in flags]
    return mechanism._replace(**{hook: switch(hook) for hook in hooks})  # type: ignore[arg-type]


def _idle(hook: str, result: Any, state: Any, rest: tuple[Any, ...]) -> Any:
    """What the hook would give if it did nothing."""
    if hook in (*_AT_BOUNDARIES, "correct"):
        if is_state_alone(result, state):
            return state
        return (state, rest[-1].params, rest[-1].model_state)[: len(result)]
    if hook == "trainable":
        return jax.tree.map(lambda _: True, result)
    if hook == "statistics":
        return rest[0]
    if hook == "readout":
        return rest[0].logits
    return {"observe": state, "gradients": rest[0]}.get(hook, jax.tree.map(jnp.zeros_like, result))
