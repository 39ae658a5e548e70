"""A sequence's layers, for methods that work on single ones, or on their units."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax

from cljax._types import Params, PyTree
from cljax.data import Spec
from cljax.methods._core import Context
from cljax.models import Layer


def weighted_layers(model: Any, params: Params) -> dict[int, Any]:
    """By their places in the sequence, the names of its dense and convolutional layers.

    Those are flax's: a "kernel" whose last axis counts the outputs, and perhaps a "bias".
    """
    own = {i: params.get(layer.name) for i, layer in enumerate(model.layers or ())}
    return {
        i: model.layers[i].name for i, x in own.items() if isinstance(x, Mapping) and "kernel" in x
    }


def is_by_layer(setting: Any) -> bool:
    """Whether it has a value for each layer, and not one for all."""
    return isinstance(setting, list | tuple) or getattr(setting, "ndim", 0) == 1


def through(layers: Sequence[Layer], params: Params, state: PyTree, x: PyTree) -> jax.Array:
    """`x` after these layers, in evaluation mode."""
    for layer in layers:
        x = layer.apply(params, state, x, None)[0]
    return x


def layer_inputs(context: Context, inputs: PyTree, task: jax.Array) -> list[Any]:
    """What each layer of the sequence reads, in evaluation mode."""
    return [inputs, *context.activations(inputs, task).values()]


def fresh_weights(context: Context, inputs: PyTree, key: jax.Array) -> tuple[Params, PyTree]:
    """New parameters and running statistics from the model's initialiser, for such a batch."""
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), inputs)
    tasks, classes = context.classes.table.shape
    # Compiled even outside `jit`, where the draws would otherwise round differently.
    return jax.jit(lambda key: context.model.init(key, Spec(one, classes, tasks)))(key)
