"""Turns a flax NNX module into a `Model`, and back. NNX is imported only when it is used."""

import sys
from collections.abc import Callable
from typing import Any

import flax
import jax
import jax.numpy as jnp

from cljax._errors import InputError
from cljax._meshes import on_current_mesh
from cljax.data import Spec
from cljax.models._model import Model, Output
from cljax.models._wrapping import (
    as_output,
    by_example,
    by_module,
    flax_model,
    in_turn,
    one_seed,
    widened,
)
from cljax.typing import Params, PyTree


def from_nnx(make: Any) -> Model:
    """Makes a `Model` of an NNX module. Methods call this themselves on one that is built.

    Every seed starts from that one's present weights. It never changes: `to_nnx` gives it trained.
    Given a function `make(rngs)` that builds the module, each seed has new weights.

    The module returns logits or (logits, features), and is switched with `train()` and `eval()`.
    An `nnx.Sequential`'s features are the input of its last layer.
    """
    from flax import nnx

    make = _copier(make) if isinstance(make, nnx.Module) else make
    abstract = nnx.eval_shape(lambda: make(nnx.Rngs(0)))
    sequential = isinstance(abstract, nnx.Sequential)

    def build(params: Params, state: PyTree, key: jax.Array | None) -> Any:
        # The weights that `make` draws here are replaced at once, so the compiler drops them.
        module = make(nnx.Rngs(0 if key is None else key))
        for part in (params, state):
            _put(module, part)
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
            output = in_turn(list(module.layers)[part], inputs) if sequential else module(inputs)
            return as_output(output), state if key is None else arrays_of(module)[1]

        if keys is None:
            return once(inputs, None)
        if state or not nnx.state(abstract, nnx.RngState):
            return once(inputs, keys[0])
        return by_example(once, inputs, keys), state

    def init(key: jax.Array, spec: Spec) -> tuple[Params, PyTree]:
        return widened(jax.tree.map(on_current_mesh, arrays_of(make(nnx.Rngs(key)))), spec.inputs)

    def activations(params: Params, state: PyTree, inputs: PyTree, task: jax.Array) -> Any:
        kind = nnx.Intermediate
        captured: Any = nnx.capture(build(params, state, None), kind, method_outputs=kind)
        return by_module(nnx.to_pure_dict(captured(inputs)[1]))

    return flax_model(init, call, range(len(abstract.layers) if sequential else 0), activations)


def to_nnx(module: Any, params: Params, model_state: PyTree = None) -> Any:
    """A copy of an NNX module with a learner's arrays, of one seed. Any others stay as they were.

    >>> from flax import nnx
    >>> module = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
    >>> to_nnx(module, {"bias": jnp.array([2.0])})(jnp.zeros(1)).tolist()
    [2.0]
    """
    from flax import nnx

    if not isinstance(module, nnx.Module):
        raise InputError(f"to_nnx takes the NNX module to copy, not a {type(module).__name__}.")
    trained, (own_params, own_state) = nnx.clone(module), arrays_of(module)
    _put(trained, one_seed(params, own_params, "parameters"))
    _put(trained, one_seed(model_state or {}, own_state, "state"))
    return trained


def is_nnx(model: Any) -> bool:
    return "flax.nnx" in sys.modules and isinstance(model, flax.nnx.Module)


def by_layers(params: Any) -> Params:
    """Turns an `nnx.Sequential`'s own state into the form of its `Model`. Others stay the same."""
    if "flax.nnx" in sys.modules and isinstance(params, flax.nnx.State):
        return flax.nnx.to_pure_dict(params).get("layers", {})
    return params


def arrays_of(module: Any) -> tuple[Params, PyTree]:
    """The parameters and the state, as nested dicts. A sequence's are by layer."""
    from flax import nnx

    parts: Any = nnx.state(module, nnx.Param, nnx.RngState, ...)
    params, _, state = map(nnx.to_pure_dict, parts)
    if isinstance(module, nnx.Sequential):
        return params.get("layers", {}), state.get("layers", {})
    return params, state


def _put(module: Any, arrays: PyTree) -> None:
    from flax import nnx

    nnx.update(module, {"layers": arrays} if isinstance(module, nnx.Sequential) else arrays)


def _copier(module: Any) -> Callable[[Any], Any]:
    """Gives a function that builds the module as it is now, but for its streams of keys."""
    from flax import nnx

    parts: Any = nnx.split(nnx.clone(module), nnx.RngKey, nnx.RngCount, ...)
    graph, keys, counts, rest = parts

    def make(rngs: Any) -> Any:
        new_keys = jax.tree.map(lambda key: jax.random.split(rngs(), key.shape), keys)
        zeros = jax.tree.map(lambda count: jnp.zeros(count.shape, count.dtype), counts)
        return nnx.merge(graph, new_keys, zeros, rest, copy=True)

    return make
