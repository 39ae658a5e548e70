"""What the adapters of other libraries' networks share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import traverse_util

from cljax._arrays import length, take
from cljax._errors import InputError
from cljax._trees import check_part, leaves_by_path
from cljax.models._model import Layer, Model, Output
from cljax.typing import Params, PyTree


def flax_model(
    init: Callable[..., Any],
    call: Callable[..., Any],
    names: Sequence[Any],
    activations: Callable[..., Any],
) -> Model:
    """`call(params, state, inputs, keys, part=)` runs a slice of the layers that are named."""

    def one(i: int, params: Params, state: PyTree, x: Any, keys: Any) -> tuple[Any, PyTree]:
        output, state = call(params, state, x, keys, part=slice(i, i + 1))
        return output.logits, state

    return Model(
        init,
        lambda params, state, inputs, task, keys: call(params, state, inputs, keys),
        tuple(Layer(name, functools.partial(one, i)) for i, name in enumerate(names)) or None,
        None if names else activations,
    )


def by_module(captured: dict[Any, Any]) -> dict[str, Any]:
    """Names what flax captured by its module's path. Of a module called twice, the last counts."""
    paths = traverse_util.flatten_dict(captured).items()
    named = {"/".join(str(key) for key in path if key != "__call__"): x[-1] for path, x in paths}
    return {name: x for name, x in named.items() if name}


def in_turn(layers: Sequence[Callable[..., Any]], x: Any) -> Output:
    *body, head = layers
    for layer in body:
        x = layer(x)
    return Output(head(x), x)


def by_example(call: Callable[..., Any], inputs: PyTree, keys: jax.Array) -> Output:
    """Gives each example its own key, so dropout is the same however a batch is divided."""
    return jax.vmap(lambda x, key: take(call(take(x, None), key)[0], 0))(inputs, keys)


def as_output(result: Any) -> Output:
    return Output(*result) if isinstance(result, tuple) else Output(result)


def widened(variables: PyTree, inputs: PyTree) -> PyTree:
    """flax makes float32 weights by default. Inputs in float64 ask for more."""
    if not any(x.dtype == jnp.float64 for x in jax.tree.leaves(inputs)):
        return variables
    return jax.tree.map(lambda x: x.astype(jnp.float64) if x.dtype == jnp.float32 else x, variables)


def one_seed(arrays: PyTree, own: PyTree, what: str) -> PyTree:
    """Checks trained `arrays` against a module's `own`, and takes off the axis of a single seed."""
    shapes = {path: jnp.shape(x) for path, x in leaves_by_path(own).items()}
    given = leaves_by_path(arrays).items()
    if given and all(jnp.ndim(x) and jnp.shape(x)[1:] == shapes.get(path) for path, x in given):
        if (seeds := length(arrays)) > 1:
            raise InputError(
                f"These are the {what} of {seeds} seeds. Pick one, as with "
                "jax.tree.map(lambda x: x[0], result.state)."
            )
        arrays = take(arrays, 0)
    check_part(arrays, own, "trained", what)
    return arrays
