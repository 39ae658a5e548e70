"""A network's hidden units, a convolution's channels among them, and their renewal."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax._batching import when
from cljax._errors import InputError
from cljax._types import Params
from cljax.methods._core import Context, Step
from cljax.methods.parts import sum_over_devices
from cljax.methods.parts._layers import fresh_weights, layer_inputs, weighted_layers


class Hidden(NamedTuple):
    """A layer of units, between the weights that feed it and those that read it."""

    feeder: Any  # its name in the parameters
    reader: Any
    place: int  # the reader's, in the sequence
    width: int

    def outgoing(self, params: Params) -> jax.Array:
        """[position, unit, output]. Only an image has several positions."""
        kernel = params[self.reader]["kernel"]
        return kernel.reshape(-1, self.width, kernel.shape[-1])


def hidden_layers(name: str, context: Context) -> list[Hidden]:
    """`name` is the method's."""
    params, weighted = context.params, weighted_layers(context.model, context.params)
    if len(weighted) < 2 or len(weighted) < sum(x.ndim > 1 for x in jax.tree.leaves(params)):
        raise InputError(
            f"{name} needs a flax Sequential of dense or convolutional layers, with a hidden one."
        )
    pairs = itertools.pairwise(weighted.items())
    return [Hidden(a, b, place, params[a]["kernel"].shape[-1]) for (_, a), (place, b) in pairs]


def activities(layers: list[Hidden], step: Step) -> list[jax.Array]:
    """Each unit's mean |h| on the step's batch, in evaluation mode."""
    batch, found = step.batch, []
    inputs = layer_inputs(step, batch.inputs, batch.task)
    for layer in layers:
        sizes = abs(inputs[layer.place]).reshape(len(batch.mask), -1, layer.width).mean(1)
        found.append(jnp.sum(sizes, 0, where=batch.mask[:, None]))
    found, count = sum_over_devices((found, batch.mask.sum()), step.axis_name)
    return [x / jnp.maximum(count, 1) for x in found]


def renewed(layers: list[Hidden], chosen: list[jax.Array], step: Step) -> Params:
    """The parameters, with the chosen units fed by fresh weights, no bias, and read by none."""

    def renew() -> Params:
        fresh = fresh_weights(step, step.batch.inputs, step.key)[0]
        incoming, outgoing = _masks(layers, chosen, step.params)

        def one(path: Any, old: jax.Array, new: jax.Array, fed: Any, read: Any) -> jax.Array:
            return jnp.where(read, 0, jnp.where(fed, new if path[-1].key == "kernel" else 0, old))

        return jax.tree.map_with_path(one, step.params, fresh, incoming, outgoing)

    return when(jnp.concatenate(chosen).any(), renew, step.params)


def touched(layers: list[Hidden], chosen: list[jax.Array], params: Params) -> Params:
    """A mask of the weights that `renewed` changes."""
    return jax.tree.map(jnp.logical_or, *_masks(layers, chosen, params))


def _masks(layers: list[Hidden], chosen: list[jax.Array], params: Params) -> tuple[Params, Params]:
    incoming, outgoing = (jax.tree.map(lambda _: False, params) for _ in range(2))
    for layer, units in zip(layers, chosen, strict=True):
        own = params[layer.feeder]
        incoming[layer.feeder] = {k: jnp.broadcast_to(units, x.shape) for k, x in own.items()}
        rows = jnp.broadcast_to(units[:, None], layer.outgoing(params).shape)
        outgoing[layer.reader]["kernel"] = rows.reshape(params[layer.reader]["kernel"].shape)
    return incoming, outgoing
