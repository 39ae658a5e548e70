"""Gives each weight its own count of steps in an optimiser such as Adam."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax

from cljax.typing import Params, PyTree

_MOMENTS = ("mu", "nu")


def with_ages(
    optimizer: optax.GradientTransformation, ages: Sequence[PyTree]
) -> optax.GradientTransformationExtraArgs:
    """Corrects each weight's moments for its own age, where optax has one count for all.

    Adam divides a moment by 1 − βᵗ, and one that began a steps ago needs 1 − βᵃ. So a first pass
    finds the new moments, and a second starts from old ones that end (1 − βᵗ) / (1 − βᵃ) times as
    large. Whatever else is in the chain, such as weight decay, acts as it would.

    Args:
      optimizer: One without a state of `count`, `mu` and `nu` is left as it is.
      ages: Trees like the parameters, whose leaves broadcast to theirs. The least age counts.
    """
    inner = optax.with_extra_args_support(optimizer)
    by_path = [dict(jax.tree.leaves_with_path(tree)) for tree in ages]

    def update(gradients: Params, state: PyTree, params: Params, **extra: Any) -> tuple[Any, Any]:
        def moments_after(state: PyTree) -> PyTree:  # which `hcadam` gives without its corrections
            return inner.update(gradients, state, params, **extra, moments_only=True)[1]

        if not ages or not any(map(_is_adam, jax.tree.leaves(state, is_leaf=_is_adam))):
            return inner.update(gradients, state, params, **extra)
        new = moments_after(state)
        decays = {name: _decays(moments_after, state, name) for name in _MOMENTS}

        def shifted(state: PyTree, before_the_step: bool) -> PyTree:
            def moment(name: str, own: Any, new: Any, decays: Any) -> Any:
                def one(path: Any, x: jax.Array, after: jax.Array, decay: jax.Array) -> jax.Array:
                    decay, known = jnp.ravel(decay)[0], [t[path] for t in by_path if path in t]
                    gain = _gain(decay, new.count, known) * (1 if before_the_step else -decay)
                    return (x + jnp.broadcast_to(gain, x.shape) * after).astype(x.dtype)

                trees = (getattr(adam, name) for adam in (own, new, decays))
                return own._replace(**{name: jax.tree.map_with_path(one, *trees)})

            for name in _MOMENTS:
                state = _map_adams(functools.partial(moment, name), state, new, decays[name])
            return state

        updates, state = inner.update(gradients, shifted(state, True), params, **extra)
        return updates, shifted(state, False)

    return optax.GradientTransformationExtraArgs(inner.init, update)


def _decays(next_state: Callable[[PyTree], PyTree], state: PyTree, name: str) -> PyTree:
    """The next state's slope in one moment, which there is its β. An optimiser does not tell it."""

    def at(level: jax.Array) -> PyTree:
        def filled(adam: Any) -> Any:
            moment = jax.tree.map(lambda x: jnp.full_like(x, level), getattr(adam, name))
            return adam._replace(**{name: moment})

        return next_state(_map_adams(filled, state))

    return jax.jvp(at, (0.0,), (1.0,))[1]


def _gain(decay: jax.Array, count: jax.Array, ages: list[Any]) -> jax.Array:
    """The share of the new moment to add to the old. It is 0 for weights as old as the count."""
    decay = decay.astype(jnp.promote_types(decay.dtype, jnp.float32))
    averages = (decay > 0) & (decay < 1)
    decay, gain = jnp.where(averages, decay, 0.5), jnp.zeros_like(decay)
    for age in ages:
        young = averages & (age < count - 1)
        steps = jnp.where(young, age, 0) + 1
        ratio = (1 - decay ** count.astype(decay.dtype)) / (1 - decay ** steps.astype(decay.dtype))
        gain = jnp.maximum(gain, jnp.where(young, (ratio - 1) / decay, 0))
    return gain


def _is_adam(state: Any) -> bool:
    return {"count", *_MOMENTS} <= set(getattr(state, "_fields", ()))


def _map_adams(fn: Callable[..., Any], state: PyTree, *others: PyTree) -> PyTree:
    def one(own: Any, *rest: Any) -> Any:
        return fn(own, *rest) if _is_adam(own) else own

    return jax.tree.map(one, state, *others, is_leaf=_is_adam)
