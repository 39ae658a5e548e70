"""A model's head, and the model without it, for methods that bring their own."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from cljax._errors import InputError
from cljax.data import Spec
from cljax.methods._core import Context
from cljax.models import Layer, Model, Output
from cljax.typing import Params, PyTree

BACKBONE = "backbone"  # where a method with its own head keeps the other parameters
PROMPTS = "prompts"  # where one with prompts keeps those


def head_name(context: Context) -> Any:
    """The key of the last layer in `context.params`. The model must be a sequence."""
    layers = context.model.layers
    if not layers or layers[-1].name not in context.params:
        raise InputError(
            "To find the head, the model must be a Sequential whose last layer has parameters."
        )
    return layers[-1].name


def without_head(model: Model) -> Model:
    """The backbone, for a `model` hook to put a new head on. Keep its parameters under "backbone".

    Its logits and features are both what a sequence's last layer reads, flattened. Of another
    model they are its features, or else its output.
    """

    def init(key: jax.Array, spec: Spec) -> tuple[Params, PyTree]:
        params, state = model.init(key, spec)
        if model.layers:
            params = {name: x for name, x in params.items() if name != model.layers[-1].name}
        return params, state

    def apply(
        params: Params, state: PyTree, x: PyTree, task: jax.Array, keys: jax.Array | None
    ) -> tuple[Output, PyTree]:
        if model.layers:
            for layer in model.layers[:-1]:
                x, state = layer.apply(params, state, x, keys)
        else:
            output, state = model.apply(params, state, x, task, keys)
            x = output.logits if output.features is None else output.features
        x = x.reshape(len(x), -1)
        return Output(x, x), state

    return Model(init, apply)


def feature_shape(backbone: Model, params: Params, state: PyTree, spec: Spec) -> Any:
    """Gives the shape and dtype of one example's features, under `without_head`."""
    task = jnp.zeros(1, jnp.int32)
    return jax.eval_shape(
        lambda: backbone.apply(params, state, spec.zeros(1), task, None)[0].features[0]
    )


def layers_of(name: str, model: Model) -> tuple[Layer, ...]:
    """Gives a sequence's layers, and refuses any other model in the method's `name`."""
    if not model.layers:
        raise InputError(f"{name} needs a model that is a sequence of layers, as nn.Sequential is.")
    return model.layers


def require_task_il(name: str, spec: Spec) -> None:
    """Refuses any scenario but Task-IL, in the method's `name`."""
    if spec.scenario != "task":
        raise InputError(f"{name} needs the scenario task, not {spec.scenario}.")


def require_own_params(name: str, context: Context, *keys: str) -> None:
    """Refuses parameters without these top-level keys, which a later wrapper would hide."""
    if not isinstance(context.params, Mapping) or not set(keys) <= set(context.params):
        raise InputError(
            f"A later mechanism's network hides the parameters of {name}, which must come after "
            "any other that adds parameters."
        )
