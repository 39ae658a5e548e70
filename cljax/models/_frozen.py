"""Weights that never change, and so are held once, outside what is trained."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from cljax._arrays import floats_as
from cljax._errors import InputError
from cljax._trees import check_part
from cljax.data import Spec
from cljax.models._adapters import as_model
from cljax.models._model import Model
from cljax.models._stored import StoredArray, as_arrays
from cljax.typing import Params, PyTree


def with_frozen(model: Any, params: Params, state: PyTree = None) -> Model:
    """The same network with some of its weights given, frozen, and shared by all who use them.

    A learner leaves them out of `state.params`, so they get no gradient, moments, Fisher or anchor.
    Seeds, teachers and a sweep's points read one copy, and results and checkpoints hold none.

    >>> from cljax import models
    >>> first_layer = {"kernel": jnp.eye(64), "bias": jnp.zeros(64)}
    >>> model = with_frozen(models.mlp(10, (64,)), {"layers_1": first_layer})

    Args:
      model: Any that `methods.learner` takes.
      params: Part of its parameters, as nested dicts with the same keys. They may be traced.
      state: Part of its state in the same way, such as the running statistics of those layers.
    """
    state = {} if state is None else state
    if not isinstance(params, Mapping) or not isinstance(state, Mapping):
        raise InputError("Frozen weights are nested dicts, with the keys of the model's own.")
    model = as_model(model)
    before: Any = model.frozen or ({}, {})
    return model._replace(frozen=(_merge(before[0], params), _merge(before[1], state)))


def trained_part(model: Any, frozen: tuple[Params, PyTree] | None = None) -> Model:
    """The model as a function of what is not frozen. `frozen` stands in for its own weights."""
    model = as_model(model)
    if model.frozen is None:
        return model
    weights = model.frozen if frozen is None else frozen

    def init(key: jax.Array, spec: Spec) -> tuple[Params, PyTree]:
        params, state = model.init(key, spec)
        check_part(weights[0], params, "frozen", "parameters")
        check_part(weights[1], state, "frozen", "state")
        return _without(params, weights[0]), _without(state, weights[1])

    def on_whole(fn: Callable[..., Any]) -> Callable[..., Any]:
        def call(params: Params, state: PyTree, *rest: Any) -> Any:
            fixed = jax.tree.map(jnp.asarray, weights)
            return fn(_merge(params, fixed[0]), _merge(state, fixed[1]), *rest)

        return call

    def with_next_state(fn: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> tuple[Any, PyTree]:
            output, state = on_whole(fn)(*args)
            return output, _without(state, weights[1])

        return call

    layers = model.layers and tuple(
        x._replace(apply=with_next_state(x.apply)) for x in model.layers
    )
    activations = model.activations and on_whole(model.activations)
    return Model(init, with_next_state(model.apply), layers, activations)


def initial_params(stored: Params, frozen: bool) -> Params:
    """Gives an `init` its float32 weights. Frozen ones are dropped at once, so zeros will do."""
    if frozen:
        return jax.tree.map(lambda x: jnp.zeros(x.shape, jnp.float32), stored)
    return floats_as(jnp.float32, as_arrays(stored))


def whole_params(model: Model, params: Params) -> Params:
    """A learner's parameters with the model's frozen ones. Those in files come in float32."""

    def on_host(x: Any) -> Any:
        return x.read_whole().astype("float32") if isinstance(x, StoredArray) else x

    return _merge(params, jax.tree.map(on_host, model.frozen[0])) if model.frozen else params


def _merge(tree: PyTree, part: Mapping[Any, Any]) -> PyTree:
    if not part:
        return tree
    return dict(tree) | {
        key: _merge(tree.get(key, {}), x) if isinstance(x, Mapping) else x
        for key, x in part.items()
    }


def _without(tree: PyTree, part: Mapping[Any, Any]) -> PyTree:
    """A branch that has nothing left goes too."""
    if not part:
        return tree
    kept = {}
    for key, x in tree.items():
        if key not in part:
            kept[key] = x
        elif isinstance(part[key], Mapping) and (rest := _without(x, part[key])):
            kept[key] = rest
    return kept
