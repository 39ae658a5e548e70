"""A model without its head, for methods that bring their own."""

import jax
import jax.numpy as jnp

from cljax._checks import InputError
from cljax._types import Params, PyTree
from cljax.data import Spec
from cljax.models import Layer, Model

KEY = "backbone"  # where such a method keeps the parameters of that part


def init(model: Model, key: jax.Array, spec: Spec) -> tuple[Params, PyTree, jax.ShapeDtypeStruct]:
    """The parameters and state, and the shape and type of one example's features."""
    params, state = model.init(key, spec)
    if model.layers:
        params = {name: own for name, own in params.items() if name != model.layers[-1].name}
    task = jnp.zeros(1, jnp.int32)
    z = jax.eval_shape(lambda: features(model, params, state, spec.zeros(1), task, None)[0][0])
    return params, state, z


def features(
    model: Model, params: Params, state: PyTree, x: PyTree, task: jax.Array, keys: jax.Array | None
) -> tuple[jax.Array, PyTree]:
    """What a sequence's last layer reads. Of another model, its features or else its output."""
    if model.layers:
        for layer in model.layers[:-1]:
            x, state = layer.apply(params, state, x, keys)
    else:
        output, state = model.apply(params, state, x, task, keys)
        x = output.logits if output.features is None else output.features
    return x.reshape(len(x), -1), state


def layers_of(name: str, model: Model) -> tuple[Layer, ...]:
    if not model.layers:
        raise InputError(f"{name} needs a model that is a sequence of layers, as nn.Sequential is.")
    return model.layers


def require_task_il(name: str, spec: Spec) -> None:
    if spec.scenario != "task":
        raise InputError(f"{name} needs the scenario task, not {spec.scenario}.")
