"""A sequence's layers, for methods that work on single ones, or on their units."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax

from cljax._batching import unbatched_leaves
from cljax._errors import InputError
from cljax.data import Spec
from cljax.methods._core import Context
from cljax.models import Layer
from cljax.optim._shrink_perturb import moments_of, normal_like
from cljax.typing import Params, PyTree, Scalar


def weighted_layers(model: Any, params: Params) -> dict[int, Any]:
    """Names a sequence's dense and convolutional layers, by their places in it.

    They are flax's: a "kernel" whose last axis counts the outputs, and perhaps a "bias".
    """
    own = {i: params.get(layer.name) for i, layer in enumerate(model.layers or ())}
    return {
        i: model.layers[i].name for i, x in own.items() if isinstance(x, Mapping) and "kernel" in x
    }


def is_by_layer(setting: Any) -> bool:
    """Tells whether a setting has a value for each layer, and not one for all."""
    return isinstance(setting, list | tuple) or getattr(setting, "ndim", 0) == 1


def apply_layers(layers: Sequence[Layer], params: Params, state: PyTree, x: PyTree) -> jax.Array:
    """Passes `x` through these layers, in evaluation mode."""
    for layer in layers:
        x = layer.apply(params, state, x, None)[0]
    return x


def layer_inputs(context: Context, inputs: PyTree, task: jax.Array) -> list[Any]:
    """Computes what each layer of the sequence reads, in evaluation mode."""
    return [inputs, *context.activations(inputs, task).values()]


def fresh_weights(context: Context, inputs: PyTree, key: jax.Array) -> tuple[Params, PyTree]:
    """Draws new parameters and running statistics from the model's initialiser."""
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), inputs)
    tasks, classes = context.classes.table.shape
    # Compiled even outside `jit`, where the draws would otherwise round differently.
    return jax.jit(lambda key: context.model.init(key, Spec(one, classes, tasks)))(key)


def random_params(context: Context, inputs: PyTree, key: jax.Array) -> Params:
    """Draws parameters as `fresh_weights` does, even for a model that starts from given ones.

    Its `init` ignores the key. Each array is then normal, with the given one's mean and deviation.
    """

    def draw(key: jax.Array) -> Params:
        return fresh_weights(context, inputs, key)[0]

    params = draw(key)
    is_given = all(jax.tree.leaves(unbatched_leaves(draw, key[None])))
    return normal_like(key, params, moments_of(params)) if is_given else params


def by_layer(name: str, setting: Any, layers: int) -> Sequence[Scalar]:
    """Gives a setting's value for each of so many layers, whether it has one for all or a list."""
    if is_by_layer(setting) and len(setting) != layers:
        raise InputError(f"{name} has {len(setting)} values, but {layers} layers have parameters.")
    return setting if is_by_layer(setting) else [setting] * layers
