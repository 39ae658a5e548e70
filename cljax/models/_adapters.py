"""Turns flax modules and plain functions into a `Model`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import flax
import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import traverse_util

from cljax._arrays import take
from cljax._errors import InputError
from cljax.data import Spec
from cljax.models._model import Layer, Model, Output
from cljax.typing import Params, PyTree


def as_model(model: Any) -> Model:
    if isinstance(model, Model):
        return model
    if isinstance(model, nn.Module):
        return from_linen(model)
    raise InputError(
        f"Expected a flax linen module or a Model, got {type(model).__name__}. "
        "models.from_nnx, from_equinox and from_function make a Model of other networks."
    )


def from_function(
    init: Callable[[jax.Array], Params], apply: Callable[[Params, PyTree], Any]
) -> Model:
    """Makes a `Model` of two plain functions.

    `init(key)` gives the parameters, and `apply(params, inputs)` logits or (logits, features).
    """
    return Model(
        lambda key, spec: (init(key), {}),
        lambda params, state, inputs, task, keys: (as_output(apply(params, inputs)), state),
    )


def from_linen(module: nn.Module) -> Model:
    """Makes a `Model` of a flax linen module. Methods call this themselves.

    The module returns logits or (logits, features).

    An argument named `train`, `training`, `deterministic` or `use_running_average` is told the
    mode, on the module or on each layer of an `nn.Sequential`. Dropout draws from the "dropout"
    stream. A `Sequential`'s features are the input of its last layer.
    """
    steps = tuple(module.layers) if isinstance(module, nn.Sequential) else ()
    module = _Chain(steps) if steps else module

    def init(key: jax.Array, spec: Spec) -> tuple[Params, PyTree]:
        inputs = spec.zeros(1)
        state = dict(widened(module.init(key, inputs, **_mode(module, False)), inputs))
        return state.pop("params", {}), state

    def call(
        params: Params, state: PyTree, inputs: PyTree, keys: jax.Array | None, **part: Any
    ) -> tuple[Output, PyTree]:
        variables = {"params": params, **state}
        if keys is None:
            return as_output(module.apply(variables, inputs, **_mode(module, False), **part)), state

        def train(inputs: PyTree, key: jax.Array | None) -> tuple[Output, PyTree]:
            rngs = {} if key is None else {"dropout": key}
            mode = _mode(module, True) | part
            output, new = module.apply(variables, inputs, rngs=rngs, mutable=list(state), **mode)
            return as_output(output), dict(new)

        try:
            return train(inputs, None)
        except flax.errors.InvalidRngError:
            return train(inputs, keys[0]) if state else (_by_example(train, inputs, keys), state)

    def activations(params: Params, state: PyTree, inputs: PyTree, task: jax.Array) -> Any:
        options = {
            "capture_intermediates": True,
            "mutable": "intermediates",
            **_mode(module, False),
        }
        _, kept = module.apply({"params": params, **state}, inputs, **options)
        return _by_module(kept["intermediates"])

    # A module that stands twice keeps its parameters under its first place.
    first = [next(i for i, other in enumerate(steps) if other is step) for step in steps]
    return _model(init, call, [f"layers_{i}" for i in first], activations)


def from_nnx(make: Callable[[Any], Any]) -> Model:
    """Makes a `Model` of the NNX module that `make(rngs)` builds, with new weights for each seed.

    The module returns logits or (logits, features), and is switched with `train()` and `eval()`.
    An `nnx.Sequential`'s features are the input of its last layer.
    """
    from flax import nnx

    if isinstance(make, nnx.Module):
        raise InputError("from_nnx takes a function that builds the module: lambda rngs: ...")
    abstract = nnx.eval_shape(lambda: make(nnx.Rngs(0)))
    sequential = isinstance(abstract, nnx.Sequential)

    def values(module: Any) -> tuple[Params, PyTree]:
        parts: Any = nnx.state(module, nnx.Param, nnx.RngState, ...)
        params, _, state = map(nnx.to_pure_dict, parts)
        return (
            (params.get("layers", {}), state.get("layers", {})) if sequential else (params, state)
        )

    def build(params: Params, state: PyTree, key: jax.Array | None) -> Any:
        # The weights that `make` draws here are replaced at once, so the compiler drops them.
        module = make(nnx.Rngs(0 if key is None else key))
        for part in (params, state):
            nnx.update(module, {"layers": part} if sequential else part)
        module.eval() if key is None else module.train()
        return module

    def call(
        params: Params,
        state: PyTree,
        inputs: PyTree,
        keys: jax.Array | None,
        part: slice = slice(None),
    ) -> tuple[Output, PyTree]:
        def once(inputs: PyTree, key: jax.Array | None) -> tuple[Output, PyTree]:
            module = build(params, state, key)
            output = _in_turn(list(module.layers)[part], inputs) if sequential else module(inputs)
            return as_output(output), state if key is None else values(module)[1]

        if keys is None:
            return once(inputs, None)
        if state or not nnx.state(abstract, nnx.RngState):
            return once(inputs, keys[0])
        return _by_example(once, inputs, keys), state

    def init(key: jax.Array, spec: Spec) -> tuple[Params, PyTree]:
        return widened(values(make(nnx.Rngs(key))), spec.inputs)

    def activations(params: Params, state: PyTree, inputs: PyTree, task: jax.Array) -> Any:
        kind = nnx.Intermediate
        captured: Any = nnx.capture(build(params, state, None), kind, method_outputs=kind)
        return _by_module(nnx.to_pure_dict(captured(inputs)[1]))

    return _model(init, call, range(len(abstract.layers) if sequential else 0), activations)


def _model(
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


def _by_module(captured: dict[Any, Any]) -> dict[str, Any]:
    """Names what flax captured by its module's path. Of a module called twice, the last counts."""
    paths = traverse_util.flatten_dict(captured).items()
    named = {"/".join(str(key) for key in path if key != "__call__"): x[-1] for path, x in paths}
    return {name: x for name, x in named.items() if name}


class _Chain(nn.Module):
    """`nn.Sequential` with the same parameters, which can run in part and knows the mode."""

    layers: Sequence[Callable[..., Any]]

    def __call__(self, x: Any, train: bool, part: slice = slice(None)) -> Output:
        layers = [functools.partial(layer, **_mode(layer, train)) for layer in self.layers[part]]
        return _in_turn(layers, x)


def _in_turn(layers: Sequence[Callable[..., Any]], x: Any) -> Output:
    *body, head = layers
    for layer in body:
        x = layer(x)
    return Output(head(x), x)


def _mode(layer: Any, train: bool) -> dict[str, Any]:
    """The arguments that tell `layer` the mode, less any that it has fixed as an attribute."""
    if not isinstance(layer, nn.Module):
        return {}
    flags = dict.fromkeys(("train", "training"), train)
    flags |= dict.fromkeys(("deterministic", "use_running_average"), not train)
    takes = inspect.signature(type(layer).__call__).parameters
    return {k: v for k, v in flags.items() if k in takes and vars(layer).get(k) is None}


def _by_example(call: Callable[..., Any], inputs: PyTree, keys: jax.Array) -> Output:
    """Gives each example its own key, so dropout is the same however a batch is divided."""
    return jax.vmap(lambda x, key: take(call(take(x, None), key)[0], 0))(inputs, keys)


def as_output(result: Any) -> Output:
    return Output(*result) if isinstance(result, tuple) else Output(result)


def widened(variables: PyTree, inputs: PyTree) -> PyTree:
    """flax makes float32 weights by default. Inputs in float64 ask for more."""
    if not any(x.dtype == jnp.float64 for x in jax.tree.leaves(inputs)):
        return variables
    return jax.tree.map(lambda x: x.astype(jnp.float64) if x.dtype == jnp.float32 else x, variables)
