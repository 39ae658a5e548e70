"""A network's hidden units, a convolution's channels among them, and their renewal."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax._arrays import MAX_INT32
from cljax._batching import when
from cljax._errors import InputError
from cljax.methods._core import Context, Step
from cljax.methods.parts._layers import fresh_weights, layer_inputs, random_params, weighted_layers
from cljax.typing import Params, PyTree

__all__ = ["Hidden", "activities", "hidden_layers", "renewal_hooks", "renewed"]


class Hidden(NamedTuple):
    """A layer of units, between the weights that feed it and those that read it.

    Attributes:
      feeder: The name of the layer that feeds it, in the parameters.
      between: The layers from there to the reader, such as a normalisation.
      reader: The layer that reads it.
      place: The reader's, in the sequence.
      width: How many units it has.
    """

    feeder: Any
    between: tuple[Any, ...]
    reader: Any
    place: int
    width: int

    def outgoing(self, params: Params) -> jax.Array:
        """Gives the reader's kernel as [position, unit, output]. Only images have positions."""
        kernel = params[self.reader]["kernel"]
        return kernel.reshape(-1, self.width, kernel.shape[-1])


def hidden_layers(name: str, context: Context) -> list[Hidden]:
    """Finds a sequence's hidden layers. `name` is the method's, for errors."""
    params, weighted = context.params, weighted_layers(context.model, context.params)
    if len(weighted) < 2 or len(weighted) < sum(x.ndim > 1 for x in jax.tree.leaves(params)):
        raise InputError(
            f"{name} needs a flax Sequential of dense or convolutional layers, with a hidden one."
        )
    names = [layer.name for layer in context.model.layers or ()]
    return [
        Hidden(a, tuple(names[start + 1 : place]), b, place, params[a]["kernel"].shape[-1])
        for (start, a), (place, b) in itertools.pairwise(weighted.items())
    ]


def activities(layers: list[Hidden], step: Step) -> tuple[list[jax.Array], list[jax.Array]]:
    """Computes each unit's mean `|h|` and its mean h, on the step's batch, in evaluation mode."""
    batch = step.batch
    inputs = layer_inputs(step, batch.inputs, batch.task)
    units = [inputs[x.place].reshape(len(batch.mask), -1, x.width) for x in layers]
    sums = jax.tree.map(
        lambda h: jnp.sum(h.mean(1), 0, where=batch.mask[:, None]), (list(map(abs, units)), units)
    )
    sums, count = step.sum((sums, batch.mask.sum()))
    return jax.tree.map(lambda x: x / jnp.maximum(count, 1), sums)


def renewed(
    layers: list[Hidden], chosen: list[jax.Array], step: Step, means: list[jax.Array] | None = None
) -> Params:
    """Gives the chosen units fresh incoming weights, no bias, and outgoing weights of 0.

    With their `means`, what they gave the next layer on average joins its bias.
    """

    def renew() -> Params:
        params, fresh = dict(step.params), random_params(step, step.batch.inputs, step.key)
        for i, layer in enumerate(layers):
            fresh[layer.feeder] = {k: x * (k == "kernel") for k, x in fresh[layer.feeder].items()}
            if means is not None and "bias" in (reader := params[layer.reader]):
                lost = jnp.where(chosen[i], means[i], 0)
                given = jnp.einsum("u,puo->o", lost, layer.outgoing(params), precision="highest")
                params[layer.reader] = {**reader, "bias": reader["bias"] + given}

        def one(old: jax.Array, new: jax.Array, fed: Any, read: Any) -> jax.Array:
            fed, read = (jnp.broadcast_to(mask, old.shape) for mask in (fed, read))
            return jnp.where(read, 0, jnp.where(fed, new, old))

        return jax.tree.map(one, params, fresh, *by_weight(layers, chosen, params, False))

    return when(jnp.concatenate(chosen).any(), renew, step.params, masked=True)


def renewal_hooks(name: str, ages_in: Callable[[Any], list[jax.Array]]) -> dict[str, Any]:
    """Makes the hooks by which the optimiser and the running statistics forget a renewed unit.

    `ages_in(state)` gives each layer's, in steps. An age of 0 marks a unit that was just renewed.
    """

    def ages(state: Any, step: Step) -> list[PyTree]:
        return by_weight(hidden_layers(name, step), ages_in(state), step.params, MAX_INT32)

    def reset(state: Any, step: Step) -> Params:
        return jax.tree.map(lambda fed, read: (fed == 0) | (read == 0), *ages(state, step))

    def statistics(state: Any, old: PyTree, step: Step) -> PyTree:
        chosen = [age == 0 for age in ages_in(state)]

        def renew() -> PyTree:
            masks = by_weight(hidden_layers(name, step), chosen, old, False)[0]
            fresh = fresh_weights(step, step.batch.inputs, step.key)[1]
            return jax.tree.map(jnp.where, masks, fresh, old)

        due = jnp.concatenate(chosen).any()
        return when(due, renew, old, masked=True) if jax.tree.leaves(old) else old

    return {"ages": ages, "reset": reset, "statistics": statistics}


def by_weight(layers: list[Hidden], values: list[jax.Array], tree: PyTree, other: Any) -> list[Any]:
    """Two trees that broadcast to `tree`, with each unit's value, and elsewhere `other`.

    One has it at the unit's own weights and statistics, and one at the weights that read it.
    """

    def own(path: tuple[Any, ...], x: jax.Array) -> Any:
        names = {getattr(key, "key", None) for key in path}
        for layer, units in zip(layers, values, strict=True):
            by_unit = x.ndim and x.shape[-1] % layer.width == 0
            if by_unit and names & {layer.feeder, *layer.between}:
                return jnp.resize(units, x.shape[-1:]).reshape(*[1] * (x.ndim - 1), -1)
        return other

    def read(path: tuple[Any, ...], x: jax.Array) -> Any:
        names = [getattr(key, "key", None) for key in path]
        for layer, units in zip(layers, values, strict=True):
            if names == [layer.reader, "kernel"]:
                return jnp.resize(units, x.shape[-2:-1]).reshape(*[1] * (x.ndim - 2), -1, 1)
        return other

    return [jax.tree.map_with_path(fn, tree) for fn in (own, read)]
