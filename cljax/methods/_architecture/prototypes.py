"""PAH's network: a backbone under heads that a hypernetwork makes of learnt prototypes."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from cljax._errors import InputError
from cljax._types import Params, PyTree, Scalar
from cljax.data import Spec
from cljax.methods._core import Classes
from cljax.methods.parts import without_head
from cljax.methods.parts._backbone import (
    BACKBONE,
    feature_shape,
    require_task_il,
)
from cljax.models import Model, Output


def network(
    model: Model,
    classes: Classes,
    size: int,
    hidden: Sequence[int],
    gain: Scalar,
    task_classes: int | None,
) -> Model:
    """Its parameters are "backbone", "hypernetwork" and "prototypes", one a class."""
    num_tasks, num_classes = classes.table.shape
    slots = task_classes or -(-num_classes // num_tasks)
    backbone = without_head(model)

    def init(key: jax.Array, spec: Spec) -> tuple[Params, PyTree]:
        require_task_il("pah", spec)
        for_backbone, noise, *keys = jax.random.split(key, len(hidden) + 3)
        params, state = backbone.init(for_backbone, spec)
        z = feature_shape(backbone, params, state, spec)
        shape = (num_classes, *_shape(spec.inputs, size))
        prototypes = 0.5 + 0.1 * jax.random.normal(noise, shape, z.dtype)
        widths = itertools.pairwise([slots * prototypes[0].size, *hidden, slots * z.size])
        he = jax.nn.initializers.variance_scaling(2, "fan_in", "normal")
        layers = [he(key, fan, z.dtype) for key, fan in zip(keys, widths, strict=True)]
        layers[-1] *= gain
        return {BACKBONE: params, "hypernetwork": layers, "prototypes": prototypes}, state

    def apply(
        params: Params, state: PyTree, inputs: PyTree, task: jax.Array, keys: jax.Array | None
    ) -> tuple[Output, PyTree]:
        (_, z), state = backbone.apply(params[BACKBONE], state, inputs, task, keys)
        own = members(classes, slots)
        heads = generate(params["hypernetwork"], by_task(params["prototypes"], own))
        rows = jnp.zeros((num_classes, z.shape[1]), heads.dtype).at[own].add(heads, mode="drop")
        crowded = classes.table.sum(1).max() > slots  # an error, where the labels are not traced
        return Output(jnp.where(crowded, jnp.nan, z @ rows.T), z), state

    return Model(init, apply)


def members(classes: Classes, slots: int) -> jax.Array:
    """[task, slot]: each task's classes in order, and then an index past the last class."""
    absent = classes.table.shape[1]
    return jax.vmap(lambda own: jnp.nonzero(own, size=slots, fill_value=absent)[0])(classes.table)


def by_task(prototypes: jax.Array, members: jax.Array) -> jax.Array:
    """[task, slot, ...], with 0 in the slots that no class has."""
    return prototypes.at[members].get(mode="fill", fill_value=0)


def generate(layers: Sequence[jax.Array], prototypes: jax.Array) -> jax.Array:
    """The heads, [task, slot, feature], of the prototypes `by_task`."""
    x = prototypes.reshape(len(prototypes), -1)
    for weights in layers[:-1]:
        x = jax.nn.leaky_relu(x @ weights, 0.01)
    return (x @ layers[-1]).reshape(*prototypes.shape[:2], -1)


def slots_of(params: Params) -> int:
    return len(params["hypernetwork"][0]) // params["prototypes"][0].size


def _shape(inputs: PyTree, size: int) -> tuple[int, ...]:
    if not hasattr(inputs, "shape") or not jnp.issubdtype(inputs.dtype, jnp.floating):
        raise InputError(f"pah needs images or vectors of floats as inputs, got {inputs}.")
    return (size, size, 1) if len(inputs.shape) == 3 else inputs.shape
