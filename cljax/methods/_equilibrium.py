"""The neural dynamics of Equilibrium Fisher Control, and its learning rule, as plain functions.

De Haan, Taoudi-Benchekroun, Vilimelis Aceituno and Grewe, arXiv:2602.04542.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import _checks, _devices, losses, solvers
from cljax._arrays import select
from cljax._types import Params, PyTree, Scalar
from cljax.models import Layer
from cljax.models._adapters import as_model

GAINS = ("bounded", "exp")
_MOST_DRIVE = 20.0  # an exp gain beyond e²⁰ counts as an overflow


class Equilibrium(NamedTuple):
    """Tuples hold one array for each layer that has parameters."""

    activities: tuple[jax.Array, ...]  # r; the last is the controlled logits
    preactivations: tuple[jax.Array, ...]  # v, from the controlled activity below
    control: jax.Array  # u
    logits: jax.Array  # of the network without control
    converged: jax.Array  # by example
    steps: jax.Array  # sweeps, by example


def efc_equilibrium(
    model: Any,
    params: Params,
    inputs: jax.Array,
    labels: jax.Array,
    *,
    fisher: Params = None,
    anchor: Params = None,
    beta: Scalar = 1.0,
    target_rate: Scalar = 0.01,
    gain: str = "bounded",
    proportional: Scalar = 2.0,
    active: jax.Array | None = None,
    mask: jax.Array | None = None,
    model_state: PyTree = None,
    tol: Scalar = 1e-4,
    max_steps: int = 500,
    damping: Scalar = 0.0,
    anderson: int = 0,
    quorum: Scalar = 1.0,
    axis_name: str | None = None,
) -> Equilibrium:
    """The activities at which learning and preservation balance. It can be differentiated.

    With v_l a layer's output, σ the activation after it and p the uncontrolled softmax, it solves

        u   = proportional · (p + target_rate · (y − p) − softmax(r_L))
        ψ_L = u,    ψ_l = σ′(v_l) ⊙ (∂v_{l+1}/∂r_l)ᵀ ψ_{l+1}
        γ_l = −β · (∂v_l/∂θ)(F ⊙ (θ − anchor)) / √(Σ F² + 1e-8),  Σ over a unit's own weights
        r_l = gain(ψ_l + γ_l) ⊙ σ(v_l)

    A unit is an entry of the last axis: a neuron, or a convolution's channel. σ is every layer
    without parameters that follows, up to the first that changes the shape, such as a pool. Layers
    run in evaluation mode.

    Args:
      model: A sequence of layers: a linen `nn.Sequential`, or a `Model` that has `layers`.
      params: θ.
      inputs: A batch.
      labels: Its classes.
      fisher: F. Without it, γ is 0.
      anchor: The parameters to preserve.
      beta: The strength of preservation.
      target_rate: How far the target lies from p toward the label, from 0 to 1.
      gain: "bounded" is the authors' code, 1 + 0.1 · tanh(ψ + γ). "exp" is the poster's.
      proportional: The controller's gain.
      active: The classes in the softmax, for the batch or for each example.
      mask: The examples that count.
      model_state: Running statistics, if the model has any.
      tol: An example has converged once a sweep changes its u by no more than this.
      max_steps: This and the rest go to `solvers.fixed_point`.
    """
    _checks.choice("gain", gain, GAINS)
    if (fisher is None) != (anchor is None):
        raise _checks.InputError("Give both fisher and anchor, or neither.")
    blocks = _blocks(model, params, model_state, inputs)
    if fisher is not None:
        pull = jax.tree.map(lambda f, p, a: (f * (p - a)).astype(p.dtype), fisher, params, anchor)

    with jax.default_matmul_precision("highest"):
        v0, r0 = [], [inputs]
        for block in blocks:
            v0.append(block.layer(params, r0[-1]))
            r0.append(block.activation(v0[-1]))

        def respond(i: int, below: jax.Array) -> tuple[jax.Array, jax.Array]:
            """v and γ."""
            if fisher is None:
                v = blocks[i].layer(params, below)
                return v, jnp.zeros_like(v)
            v, push = jax.jvp(lambda p: blocks[i].layer(p, below), (params,), (pull,))
            return v, (push * jnp.broadcast_to(scales[i], v.shape)).astype(v.dtype)

        # These, and the first layer's response, are the same in every sweep.
        if fisher is not None:
            pairs = zip(blocks, v0, strict=True)
            scales = [-beta / _unit_norms(fisher[block.name], v.shape[-1]) for block, v in pairs]
        first = respond(0, inputs)

    p = jax.nn.softmax(losses.mask_logits(r0[-1], active))
    target = p + target_rate * (jax.nn.one_hot(labels, p.shape[-1], dtype=p.dtype) - p)

    active = jnp.broadcast_to(True if active is None else active, p.shape)

    def control(logits: jax.Array, target: jax.Array, active: jax.Array) -> jax.Array:
        return proportional * (target - jax.nn.softmax(losses.mask_logits(logits, active)))

    def sweep(x: tuple[Any, ...], first: Any, *goal: jax.Array) -> tuple[Any, ...]:
        u, rs, vs = x[0], x[1], (first[0], *x[2])
        psis = [_pull_back(blocks[-1].activation, vs[-1], u)]
        for i in reversed(range(len(blocks) - 1)):
            on_r = _pull_back(functools.partial(blocks[i + 1].layer, params), rs[i], psis[0])
            psis.insert(0, _pull_back(blocks[i].activation, vs[i], on_r))
        new_r: list[jax.Array] = []
        new_v, overflow = [], jnp.zeros(len(u), bool)
        for i, block in enumerate(blocks):
            v, gamma = respond(i, new_r[-1]) if i else first
            new_v.append(v)
            drive = psis[i] + gamma
            if gain == "exp":
                # An infinity here would turn the whole batch's derivative into NaN.
                overflow |= (drive > _MOST_DRIVE).reshape(len(u), -1).any(1)
                factor = jnp.exp(select(overflow, jnp.zeros_like(drive), drive))
            else:
                factor = 1 + 0.1 * jnp.tanh(drive)
            new_r.append(factor * block.activation(v))
        u = jnp.where(overflow[:, None], jnp.nan, control(new_r[-1], *goal))
        return u, tuple(new_r), tuple(new_v[1:])

    solution = solvers.fixed_point(
        sweep,
        (control(r0[-1], target, active), tuple(r0[1:]), tuple(v0[1:])),
        first,
        target,
        active,
        tol=tol,
        max_steps=max_steps,
        damping=damping,
        anderson=anderson,
        per_example=True,
        quorum=quorum,
        mask=mask,
        # Most examples settle in a sweep or two. A small batch would not repay the second loop.
        stragglers=len(p) // 4 if len(p) >= 64 else 0,
        watch=lambda x: x[0],
        axis_name=axis_name,
    )
    u, rs, vs = solution.value
    return Equilibrium(rs, (first[0], *vs), u, r0[-1], solution.converged, solution.steps)


def efc_gradient(
    model: Any,
    params: Params,
    inputs: jax.Array,
    equilibrium: Equilibrium,
    *,
    mask: jax.Array | None = None,
    model_state: PyTree = None,
    axis_name: str | None = None,
) -> Params:
    """What EFC hands the optimiser in place of a gradient: −2 · mean (∂v_l/∂θ)ᵀ (r_l − σ(v_l)).

    It moves each layer toward its activity at equilibrium. An example that has not converged adds
    nothing, though it counts in the mean. The head gets its share too: the authors' code leaves it
    at 0, as `freeze_head` does. With `axis_name`, the average over devices is that mean.
    """
    blocks = _blocks(model, params, model_state, inputs)
    mask = jnp.ones(len(inputs), bool) if mask is None else jnp.asarray(mask, bool)
    settled = equilibrium.activities, equilibrium.preactivations
    rs, vs = select(equilibrium.converged & mask, settled, jax.tree.map(jnp.zeros_like, settled))
    errors = [r - block.activation(v) for block, r, v in zip(blocks, rs, vs, strict=True)]
    errors = select(equilibrium.converged & mask, errors, [jnp.zeros_like(e) for e in errors])
    weight = -2 * _devices.count(axis_name) / jnp.maximum(_devices.total(mask.sum(), axis_name), 1)

    def responses(params: Params) -> list[jax.Array]:
        return [block.layer(params, r) for block, r in zip(blocks, (inputs, *rs), strict=False)]

    errors = [(weight * error).astype(error.dtype) for error in errors]
    return _pull_back(responses, _devices.vary(params, axis_name), errors)


class _Block(NamedTuple):
    name: Any
    layer: Callable[[Params, jax.Array], jax.Array]  # from r below to v, pools and reshapes too
    activation: Callable[[jax.Array], jax.Array]  # σ


def _blocks(model: Any, params: Params, state: PyTree, inputs: jax.Array) -> list[_Block]:
    layers = as_model(model).layers
    if not layers or not any(layer.name in params for layer in layers):
        raise _checks.InputError(
            "EFC needs a model that is a sequence of layers with parameters, such as nn.Sequential."
        )
    state = {} if state is None else state

    def run(layers: Sequence[Layer], params: Params, x: jax.Array) -> jax.Array:
        for layer in layers:
            x, _ = layer.apply(params, state, x, None)
        return x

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

    def block(before: list[Layer], after: list[Layer]) -> _Block:
        name = next(layer.name for layer in before if layer.name in params)
        return _Block(name, lambda p, r: run(before, p, r), lambda v: run(after, params, v))

    return [block(*group) for group in groups]


def _unit_norms(fisher: Params, units: int) -> jax.Array:
    """√(Σ F² + 1e-8) by unit. Weights that are no one unit's, inside a block, are shared out."""
    squares = [
        jnp.sum(f.reshape(-1, units) ** 2, 0) if f.shape[-1:] == (units,) else jnp.sum(f**2) / units
        for f in jax.tree.leaves(fisher)
    ]
    return jnp.sqrt(sum(squares) + 1e-8)


def _pull_back(f: Callable[[PyTree], PyTree], x: PyTree, cotangent: PyTree) -> PyTree:
    return jax.vjp(f, x)[1](cotangent)[0]
