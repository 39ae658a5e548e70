"""Turns a flax linen module into a `Model`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import flax
import jax
from flax import linen as nn

from cljax.data import Spec
from cljax.models._model import Model, Output
from cljax.models._wrapping import (
    as_output,
    by_example,
    by_module,
    flax_model,
    in_turn,
    widened,
)
from cljax.typing import Params, PyTree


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
            return train(inputs, keys[0]) if state else (by_example(train, inputs, keys), state)

    def activations(params: Params, state: PyTree, inputs: PyTree, task: jax.Array) -> Any:
        options = {
            "capture_intermediates": True,
            "mutable": "intermediates",
            **_mode(module, False),
        }
        _, kept = module.apply({"params": params, **state}, inputs, **options)
        return by_module(kept["intermediates"])

    # A module that stands twice keeps its parameters under its first place.
    first = [next(i for i, other in enumerate(steps) if other is step) for step in steps]
    return flax_model(init, call, [f"layers_{i}" for i in first], activations)


class _Chain(nn.Module):
    """`nn.Sequential` with the same parameters, which can run in part and knows the mode."""

    layers: Sequence[Callable[..., Any]]

    def __call__(self, x: Any, train: bool, part: slice = slice(None)) -> Output:
        layers = [functools.partial(layer, **_mode(layer, train)) for layer in self.layers[part]]
        return in_turn(layers, x)


def _mode(layer: Any, train: bool) -> dict[str, Any]:
    """The arguments that tell `layer` the mode, less any that it has fixed as an attribute."""
    if not isinstance(layer, nn.Module):
        return {}
    flags = dict.fromkeys(("train", "training"), train)
    flags |= dict.fromkeys(("deterministic", "use_running_average"), not train)
    takes = inspect.signature(type(layer).__call__).parameters
    return {k: v for k, v in flags.items() if k in takes and vars(layer).get(k) is None}
