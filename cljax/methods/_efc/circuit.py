"""A sequence of layers in which a gain scales each unit's activity, as in EFC."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import checks
from cljax._arrays import select
from cljax._errors import InputError
from cljax.methods.parts._layers import apply_layers, by_layer
from cljax.models import Layer
from cljax.models._frozen import trained_part
from cljax.models._nnx import by_layers
from cljax.typing import Params, PyTree, Scalar

GAINS = {"bounded": 0.1, "exp": 1.0}  # each one's slope at 0
_MOST_DRIVE = 20.0  # an exp gain beyond e²⁰ counts as an overflow

Arrays = tuple[jax.Array, ...]  # one for each layer that has parameters
Response = tuple[jax.Array, jax.Array]  # a layer's v and γ


class Block(NamedTuple):
    name: Any
    layer: Callable[[Params, jax.Array], jax.Array]  # from r below to v, pools and reshapes too
    activation: Callable[[jax.Array], jax.Array]  # σ


class Activity(NamedTuple):
    r: Arrays
    v: Arrays
    overflow: jax.Array  # by example


class Circuit:
    """The network on one batch, with all that is the same in every sweep.

    Attributes:
      free: The activity without any gain.
      first: The first layer's response, which no signal changes.
    """

    def __init__(
        self,
        model: Any,
        params: Params,
        model_state: PyTree,
        inputs: jax.Array,
        fisher: Params,
        anchor: Params,
        beta: Scalar,
        gain: str,
    ) -> None:
        checks.choice("gain", gain, GAINS)
        if (fisher is None) != (anchor is None):
            raise InputError("Give both fisher and anchor, or neither.")
        params, fisher, anchor = map(by_layers, (params, fisher, anchor))
        self.blocks = blocks(model, params, model_state, inputs)
        self.params, self.gain = params, gain
        vs, rs = [], [inputs]
        for block in self.blocks:
            vs.append(block.layer(params, rs[-1]))
            rs.append(block.activation(vs[-1]))
        self.free = Activity(tuple(rs[1:]), tuple(vs), jnp.zeros(len(inputs), bool))
        self._pull = None
        if fisher is not None:
            self._pull = jax.tree.map(
                lambda f, p, a: (f * (p - a)).astype(p.dtype), fisher, params, anchor
            )
            layers = zip(self.blocks, vs, by_layer("beta", beta, len(vs)), strict=True)
            self._scales = [-own / _unit_norms(fisher[b.name], v.shape[-1]) for b, v, own in layers]
        self.first = self.respond(0, inputs)

    def respond(self, i: int, below: jax.Array) -> Response:
        layer = self.blocks[i].layer
        if self._pull is None:
            v = layer(self.params, below)
            return v, jnp.zeros_like(v)
        v, push = jax.jvp(lambda p: layer(p, below), (self.params,), (self._pull,))
        return v, (push * jnp.broadcast_to(self._scales[i], v.shape)).astype(v.dtype)

    def sweep(
        self,
        signals: Sequence[jax.Array],
        first: Response,
        activations: Sequence[Callable[[jax.Array], jax.Array]] | None = None,
    ) -> Activity:
        """Runs bottom to top, under the learning signals ψ. `first` may hold only some rows."""
        activations = activations or [block.activation for block in self.blocks]
        rs: list[jax.Array] = []
        vs, overflow = [], jnp.zeros(len(signals[0]), bool)
        for i, activation in enumerate(activations):
            v, gamma = self.respond(i, rs[-1]) if i else first
            free = activation(v)
            drive = self.signed(i, free, signals[i] + gamma)
            if self.gain == "exp":
                # An infinity here would turn the whole batch's derivative into NaN.
                overflow |= (drive > _MOST_DRIVE).reshape(len(drive), -1).any(1)
                factor = jnp.exp(select(overflow, jnp.zeros_like(drive), drive))
            else:
                factor = 1 + GAINS["bounded"] * jnp.tanh(drive)
            vs.append(v)
            rs.append(factor * free)
        return Activity(tuple(rs), tuple(vs), overflow)

    def signed(self, i: int, activity: jax.Array, drive: jax.Array) -> jax.Array:
        """Turns a hidden unit's drive round where its activity is negative, so that it still lifts.

        The logits keep the authors' gain, whatever their signs.
        """
        return drive if i == len(self.blocks) - 1 else jnp.where(activity < 0, -drive, drive)

    def all_signed(self, activities: Arrays, drives: Arrays) -> Arrays:
        return tuple(map(self.signed, range(len(drives)), activities, drives))

    def silence(self) -> Arrays:
        """Learning signals of 0."""
        return jax.tree.map(jnp.zeros_like, self.free.r)


def blocks(model: Any, params: Params, state: PyTree, inputs: jax.Array) -> list[Block]:
    layers = trained_part(model).layers
    if not layers or not any(layer.name in params for layer in layers):
        raise InputError(
            "EFC needs a model that is a sequence of layers with parameters, such as nn.Sequential."
        )
    state = {} if state is None else state

    groups: list[tuple[list[Layer], list[Layer]]] = []
    waiting: list[Layer] = []
    x = inputs
    for layer in layers:
        shape, x = x.shape, jax.eval_shape(layer.apply, params, state, x, None)[0]
        if layer.name in params:
            groups.append(([*waiting, layer], []))
            waiting = []
        elif groups and not waiting and x.shape == shape:
            groups[-1][1].append(layer)
        else:
            waiting.append(layer)
    if waiting:  # a pool after the last layer: the gain acts on the logits
        groups[-1] = [*groups[-1][0], *groups[-1][1], *waiting], []

    def block(before: list[Layer], after: list[Layer]) -> Block:
        name = next(layer.name for layer in before if layer.name in params)
        return Block(
            name,
            lambda p, r: apply_layers(before, p, state, r),
            lambda v: apply_layers(after, params, state, v),
        )

    return [block(*group) for group in groups]


def pull_back(f: Callable[[PyTree], PyTree], x: PyTree, cotangent: PyTree) -> PyTree:
    return jax.vjp(f, x)[1](cotangent)[0]


def _unit_norms(fisher: Params, units: int) -> jax.Array:
    """√(Σ F² + 1e-8) by unit. Weights that are no one unit's, inside a block, are shared out."""
    squares = [
        jnp.sum(f.reshape(-1, units) ** 2, 0) if f.shape[-1:] == (units,) else jnp.sum(f**2) / units
        for f in jax.tree.leaves(fisher)
    ]
    return jnp.sqrt(sum(squares) + 1e-8)
