"""Turns an Equinox module into a `Model`, and back. Equinox is imported only when it is used."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util

from cljax._errors import InputError
from cljax._meshes import on_current_mesh
from cljax.data import Spec
from cljax.models._model import Layer, Model, Output
from cljax.models._wrapping import as_output, one_seed, widened
from cljax.typing import Params, PyTree

Path = tuple[str, ...]


def from_equinox(make: Any, state: Any = None, *, axis_name: str = "batch") -> Model:
    """Makes a `Model` of an Equinox module. Methods call this themselves on one that is built.

    The module takes one example, then its `eqx.nn.State` if it has stateful layers, and `key=` if
    it has such an argument. It returns logits or (logits, features), paired with the new state if
    it took one. An `eqx.nn.Sequential` is a sequence of layers, as EFC needs, and its features are
    the input of the last one.

    Methods expect units on the last axis. So the parameters hold the weight of a `Linear` or a
    `Conv` as a "kernel" of [..., in, out], and between a sequence's layers a convolution's channels
    come last. The module itself sees neither. `to_equinox` gives it back, trained.

    Args:
      make: The module, from whose weights every seed starts. Or `make(key)` builds it, anew for
        each seed. Do not wrap that function in `eqx.nn.make_with_state`.
      state: The `eqx.nn.State` of a module that is built, if it has one.
      axis_name: Of the `vmap` over examples: that of its `BatchNorm` layers.
    """
    import equinox as eqx

    form = _Form(make, state)

    def init(key: jax.Array, spec: Spec) -> tuple[Params, PyTree]:
        return widened(form.arrays(*form.build(key)), spec.inputs)

    def call(
        pick: Callable[[Any], Any], params: Params, state: PyTree, x: PyTree, keys: Any
    ) -> tuple[Any, PyTree]:
        module, held = form.module(params, state)
        part = eqx.nn.inference_mode(pick(module), keys is None)
        takes_key = "key" in inspect.signature(part.__call__).parameters
        stateful = bool(_indices(part))

        def one(x: PyTree, key: jax.Array | None, held: Any) -> tuple[Any, Any]:
            given = {"key": key} if takes_key else {}
            return part(x, held, **given) if stateful else (part(x, **given), held)

        output, held = jax.vmap(one, (0, 0, None), (0, None), axis_name=axis_name)(x, keys, held)
        return output, state if keys is None else form.arrays(module, held)[1]

    def whole(params: Params, state: PyTree, x: PyTree, task: Any, keys: Any) -> tuple[Output, Any]:
        output, state = call(lambda module: module, params, state, x, keys)
        return as_output(output), state

    if not isinstance(form.template, eqx.nn.Sequential):
        return Model(init, whole)
    steps = form.template.layers
    # Whether a layer's output is still that of a convolution. The last entry also stands for −1.
    convolved = [_ends_in_convolution(steps[: i + 1]) for i in range(len(steps) - 1)] + [False]

    def layer(i: int, params: Params, state: PyTree, x: Any, keys: Any) -> tuple[Any, PyTree]:
        keys = None if keys is None else jax.vmap(jax.random.fold_in, (0, None))(keys, i)
        x = jnp.moveaxis(x, -1, 1) if convolved[i - 1] else x
        x, state = call(lambda module: module.layers[i], params, state, x, keys)
        return jnp.moveaxis(x, 1, -1) if convolved[i] else x, state

    def in_turn(params: Params, state: PyTree, x: Any, task: Any, keys: Any) -> tuple[Output, Any]:
        for one in layers:
            features, (x, state) = x, one.apply(params, state, x, keys)
        return Output(x, features), state

    layers = tuple(Layer(f"layers_{i}", functools.partial(layer, i)) for i in range(len(steps)))
    return Model(init, in_turn, layers)


def to_equinox(
    make: Any, params: Params, model_state: PyTree, state: Any = None
) -> tuple[Any, Any]:
    """The module and its `eqx.nn.State`, from one seed's arrays of `from_equinox(make, state)`.

    A module that is built keeps any parameters that are not given, such as frozen ones.
    """
    form = _Form(make, state)
    own = jax.eval_shape(lambda: form.arrays(*form.build(jax.random.key(0))))
    params = one_seed(params, own[0], "parameters")
    module, state = form.module(params, one_seed(model_state, own[1], "state"))
    if not is_equinox(make):
        return module, state

    def given(new: Any, old: Any) -> Any:
        return old if isinstance(new, jax.ShapeDtypeStruct) else new

    return jax.tree.map(given, module, form.build(None)[0]), state


def is_equinox(model: Any) -> bool:
    return "equinox" in sys.modules and isinstance(model, sys.modules["equinox"].Module)


class _Form:
    """Converts between a module with its state, and nested dicts of arrays.

    Real arrays are parameters. The state has any other arrays, and the values of stateful layers.
    """

    def __init__(self, make: Any, state: Any) -> None:
        import equinox as eqx

        if state is not None and not is_equinox(make):
            raise InputError("A state goes with a module that is built, and not with a function.")
        self.build = _copier(make, state) if is_equinox(make) else eqx.nn.make_with_state(make)
        key = jax.ShapeDtypeStruct((), jax.eval_shape(jax.random.key, 0).dtype)
        self.template, self._state = eqx.filter_eval_shape(self.build, key)
        self._kernels = _paths(self.template, (eqx.nn.Linear, eqx.nn.Conv))

    def arrays(self, module: Any, state: Any) -> tuple[Params, PyTree]:
        params, rest = {}, {("state", *path): state.get(x) for path, x in _indices(module).items()}
        for path, x in _paths(module, jax.Array).items():
            if not jnp.issubdtype(x.dtype, jnp.inexact):
                rest["buffers", *path] = x
            elif path[:-1] not in self._kernels:
                params[path] = x
            elif path[-1] == "weight":
                params[*path[:-1], "kernel"] = jnp.moveaxis(x, (1, 0), (-2, -1))
            else:
                params[path] = x.ravel()
        return traverse_util.unflatten_dict(params), traverse_util.unflatten_dict(rest)

    def module(self, params: Params, rest: PyTree) -> tuple[Any, Any]:
        """An array that is not given, such as that of a head that was cut off, stays abstract."""
        arrays = traverse_util.flatten_dict(params)
        arrays |= traverse_util.flatten_dict(rest.get("buffers", {}))

        def filled(keys: tuple[Any, ...], leaf: Any) -> Any:
            path = _path(keys)
            if path[:-1] in self._kernels and path[-1] == "weight":
                kernel = arrays.get((*path[:-1], "kernel"))
                return leaf if kernel is None else jnp.moveaxis(kernel, (-2, -1), (1, 0))
            return jnp.reshape(arrays[path], leaf.shape) if path in arrays else leaf

        module = jax.tree.map_with_path(filled, self.template)
        state = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), self._state)
        for path, index in _indices(module).items():
            value = functools.reduce(lambda tree, key: tree[key], path, rest["state"])
            state = state.set(index, optax.tree.cast_like(value, state.get(index)))
        return module, state


def _copier(module: Any, state: Any) -> Callable[[Any], tuple[Any, Any]]:
    """Gives a function of a key that ignores it, and gives the module with its state."""
    import equinox as eqx

    if state is None:
        try:
            module, state = eqx.nn.make_with_state(lambda: module)()
        except ValueError:
            raise InputError(
                "This module's state is held apart. Give it too: from_equinox(module, state)."
            ) from None
    arrays, rest = eqx.partition((module, state), eqx.is_array)
    return lambda key: eqx.combine(jax.tree.map(on_current_mesh, arrays), rest)


def _ends_in_convolution(layers: tuple[Any, ...]) -> bool:
    import equinox as eqx

    weighted = list(_paths(layers, (eqx.nn.Linear, eqx.nn.Conv)).values())
    return bool(weighted) and isinstance(weighted[-1], eqx.nn.Conv)


def _indices(module: Any) -> dict[Path, Any]:
    import equinox as eqx

    return _paths(module, eqx.nn.StateIndex)


def _paths(tree: PyTree, kind: Any) -> dict[Path, Any]:
    """Everything of this kind in `tree`, by its path."""
    found = jax.tree.leaves_with_path(tree, is_leaf=lambda x: isinstance(x, kind))
    return {_path(keys): x for keys, x in found if isinstance(x, kind)}


def _path(keys: tuple[Any, ...]) -> Path:
    """A list's entries are named as flax names them: "layers_0"."""
    names: list[str] = []
    for key in keys:
        name = jax.tree_util.keystr((key,), simple=True)
        listed = names and isinstance(key, jax.tree_util.SequenceKey)
        names.append(f"{names.pop()}_{name}" if listed else name)
    return tuple(names)
