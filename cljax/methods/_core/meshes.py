"""Lets a learner's calls take a state and examples that lie on an explicit mesh."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P

from cljax._meshes import ENTERED, explicit_if_needed, explicit_mesh, specs_of, with_auto_axes
from cljax.methods._core.interface import Method, State
from cljax.models import Model
from cljax.typing import PyTree


def on_any_mesh(method: Method, frozen: PyTree) -> Method:
    """A state keeps its shardings, and predictions are cut by example as their inputs are.

    `frozen` are the model's own weights, which a state without any would read by a closure.
    """

    def wrapped(function: Callable[..., Any], specs: Callable[..., PyTree]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **options: Any) -> Any:
            if explicit_mesh((args, options, frozen)) is None:
                return function(*args, **options)
            bound = inspect.signature(function).bind(*args, **options)
            state, *rest = bound.args

            def with_weights(state: State, weights: PyTree, *rest: Any) -> Any:
                result = function(state._replace(frozen=weights), *rest, **bound.kwargs)
                return jax.tree.map(
                    lambda x: x._replace(frozen=state.frozen) if _is_state(x) else x,
                    result,
                    is_leaf=_is_state,
                )

            wanted = functools.partial(specs, state, rest[0])
            weights = state.frozen or jax.tree.map(jnp.asarray, frozen)
            return with_auto_axes(with_weights, state, weights, *rest, specs=wanted)

        return call

    return method._replace(
        begin_task=wrapped(method.begin_task, lambda state, task: specs_of(state)),
        step=wrapped(method.step, lambda state, batch: (specs_of(state), P())),
        end_task=wrapped(method.end_task, lambda state, task: specs_of(state)),
        predict=wrapped(method.predict, lambda state, x: P(*specs_of(jax.tree.leaves(x)[0])[:1])),
    )


def with_own_shardings(model: Model) -> Model:
    """Lets the network state shardings, though the learner's axes are automatic."""
    if ENTERED.get(None) is None:
        return model

    def wrapped(apply: Callable[..., Any]) -> Callable[..., Any]:
        return lambda params, state, *examples: explicit_if_needed(
            lambda weights, examples: apply(*weights, *examples), (params, state), examples
        )

    def activations(*args: Any) -> Any:
        return wrapped(lambda *args: (model.activations(*args), None))(*args)[0]  # type: ignore[misc]

    return model._replace(
        apply=wrapped(model.apply),
        layers=model.layers and tuple(x._replace(apply=wrapped(x.apply)) for x in model.layers),
        activations=model.activations and activations,
    )


def _is_state(x: Any) -> bool:
    return isinstance(x, State)
