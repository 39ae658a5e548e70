"""The neural dynamics of Equilibrium Fisher Control, and its learning rule, as plain functions.

De Haan, Taoudi-Benchekroun, Vilimelis Aceituno and Grewe, arXiv:2602.04542.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import checks, losses, solvers
from cljax._arrays import expand_like, select
from cljax._devices import relative_weights
from cljax._errors import InputError
from cljax.methods._efc import controllers
from cljax.methods._efc.circuit import Circuit, blocks, pull_back
from cljax.methods.parts import as_varying, count_devices, sum_over_devices
from cljax.models._nnx import by_layers
from cljax.typing import Params, PyTree, Scalar


class Equilibrium(NamedTuple):
    """What `efc_equilibrium` found. Tuples hold one array for each layer that has parameters.

    Attributes:
      activities: r. The last is the controlled logits.
      preactivations: v, from the controlled activity below.
      signals: ψ, the learning signals.
      control: u, [example, class].
      target: t, [example, class].
      logits: Those of the network without control.
      converged: [example]: whether it has settled.
      steps: [example]: how many sweeps it took.
    """

    activities: tuple[jax.Array, ...]
    preactivations: tuple[jax.Array, ...]
    signals: tuple[jax.Array, ...]
    control: jax.Array
    target: jax.Array
    logits: jax.Array
    converged: jax.Array
    steps: jax.Array

    @property
    def effort(self) -> jax.Array:
        """‖ψ‖² by example, and 0 for one that has not converged."""
        signals = [select(self.converged, x, jnp.zeros_like(x)) for x in self.signals]
        return jnp.asarray(sum(jnp.sum(x.reshape(len(x), -1) ** 2, 1) for x in signals))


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
    target: jax.Array | None = None,
    gain: str = "bounded",
    controller: str = "proportional",
    proportional: Scalar = 2.0,
    leak: Scalar = 0.0017,
    active: jax.Array | None = None,
    mask: jax.Array | None = None,
    model_state: PyTree = None,
    tol: Scalar = 1e-4,
    max_steps: int = 500,
    damping: Scalar = 0.0,
    anderson: int = 0,
    quorum: Scalar = 1.0,
    strict: bool = True,
    axis_name: str | None = None,
) -> Equilibrium:
    """The activities at which learning and preservation balance. It can be differentiated.

    With v_l a layer's output, σ the activation after it and p the uncontrolled softmax,

        t   = p + target_rate · (y − p)
        γ_l = −β · (∂v_l/∂θ)(F ⊙ (θ − anchor)) / √(Σ F² + 1e-8),  Σ over a unit's own weights
        r_l = gain(s_l ⊙ (ψ_l + γ_l)) ⊙ σ(v_l)

    where s is −1 for a hidden unit whose σ(v) is negative, and else 1. The controller chooses ψ:

    - "proportional", as in the authors' table: u = proportional · (t − softmax(r_L)), ψ_L = u, and
      ψ_l = σ′(v_l) ⊙ (∂v_{l+1}/∂r_l)ᵀ ψ_{l+1}. It does not reach the target.
    - "newton", as in their theory: ψ minimises ‖ψ‖² + 2 · KL(t ‖ softmax(r_L)) / leak. So
      ψ = (∂r_L/∂ψ)ᵀ u and leak · u = t − softmax(r_L), which is where a leaky integral controller
      comes to rest. As the leak goes to 0, ψ is the least signal that reaches the target. A sweep
      is a Gauss–Newton step, and takes a backward pass for each class.
    - "one-shot", with no loop: ψ_l = J_lᵀ u, where J_l = ∂r_L/∂r_l without control, k is the gain's
      slope at 0, and (k Σ J_l diag(s_l r_l) J_lᵀ + leak · I) u = t − p − k Σ J_l (γ_l s_l r_l).
      Unlike in the authors' code, a negative logit's ψ is −u, and its left-hand r is `|r|`.

    A unit is an entry of the last axis: a neuron, or a convolution's channel. σ is every layer
    without parameters that follows, up to the first that changes the shape, such as a pool. Layers
    run in evaluation mode.

    Args:
      model: A sequence of layers: a `Sequential` of linen or NNX, or a `Model` that has `layers`.
      params: θ. For NNX, this, `fisher` and `anchor` may be like `nnx.state(model, nnx.Param)`.
      inputs: A batch.
      labels: Its classes.
      fisher: F. Without it, γ is 0.
      anchor: The parameters to preserve.
      beta: The strength of preservation, or a list of one for each layer that has parameters.
      target_rate: How far the target lies from p toward the label, from 0 to 1.
      target: t itself, [example, class], in place of `labels` and `target_rate`.
      gain: "bounded" is the authors' code, 1 + 0.1 · tanh(ψ + γ). "exp" is their theory's.
      controller: One of the three above.
      proportional: The gain of the first.
      leak: Of the other two.
      active: The classes in the softmax, for the batch or for each example.
      mask: The examples that count.
      model_state: Running statistics, if the model has any.
      tol: An example has converged once a sweep changes its u by no more than this, or with
        "newton" its ψ.
      max_steps: This and the rest go to `solvers.fixed_point`.
    """
    checks.choice("controller", controller, controllers.CONTROLLERS)
    checks.number("leak", leak, positive=True)
    solve = functools.partial(
        solvers.fixed_point,
        tol=tol,
        max_steps=max_steps,
        damping=damping,
        anderson=anderson,
        per_example=True,
        quorum=quorum,
        strict=strict,
        mask=mask,
        # Most examples settle in a sweep or two. A small batch would not repay the second loop.
        stragglers=len(inputs) // 4 if len(inputs) >= 64 else 0,
        axis_name=axis_name,
    )
    with jax.default_matmul_precision("highest"):
        circuit = Circuit(model, params, model_state, inputs, fisher, anchor, beta, gain)
        logits = circuit.free.r[-1]
        if target is None:
            target = efc_target(logits, labels, target_rate, active)
        elif jnp.shape(target) != logits.shape:
            raise InputError(
                f"target must have the logits' shape {logits.shape}, got {jnp.shape(target)}."
            )
        active = jnp.broadcast_to(True if active is None else active, logits.shape)
        goal = controllers.Goal(jnp.asarray(target), active)
        if controller == "proportional":
            found = controllers.proportional(circuit, goal, solve, proportional)
        elif controller == "newton":
            found = controllers.newton(circuit, goal, solve, leak)
        else:
            found = controllers.one_shot(circuit, goal, leak, mask)
    r, v, signals, u, converged, steps = found
    return Equilibrium(r, v, signals, u, goal.target, logits, converged, steps)


def efc_logits(
    model: Any,
    params: Params,
    inputs: jax.Array,
    *,
    fisher: Params,
    anchor: Params,
    beta: Scalar = 1.0,
    gain: str = "bounded",
    model_state: PyTree = None,
) -> jax.Array:
    """The logits under preservation alone: r_L at ψ = 0, and NaN where the gain overflows.

    Their Fisher is what the authors call EFC's implicit curvature.
    """
    circuit = Circuit(model, params, model_state, inputs, fisher, anchor, beta, gain)
    activity = circuit.sweep(circuit.silence(), circuit.first)
    return jnp.where(activity.overflow[:, None], jnp.nan, activity.r[-1])


def efc_target(
    logits: jax.Array, labels: jax.Array, rate: Scalar, active: jax.Array | None
) -> jax.Array:
    """Gives EFC's target p + rate · (y − p), where p is the softmax over the `active` classes."""
    p = jax.nn.softmax(losses.mask_logits(logits, active))
    return p + rate * (jax.nn.one_hot(labels, p.shape[-1], dtype=p.dtype) - p)


def efc_gradient(
    model: Any,
    params: Params,
    inputs: jax.Array,
    equilibrium: Equilibrium,
    *,
    mask: jax.Array | None = None,
    weights: jax.Array | None = None,
    model_state: PyTree = None,
    axis_name: str | None = None,
) -> Params:
    """What EFC hands the optimiser in place of a gradient: −2 · mean (∂v_l/∂θ)ᵀ (r_l − σ(v_l)).

    It moves each layer toward its activity at equilibrium. An example that has not converged adds
    nothing, though it counts in the mean. The head gets its share too: the authors' code leaves it
    at 0, as `freeze_head` does. With `axis_name`, the average over devices is that mean. `weights`
    are the examples' in it.
    """
    given, params = params, by_layers(params)
    layers = blocks(model, params, model_state, inputs)
    mask = jnp.ones(len(inputs), bool) if mask is None else jnp.asarray(mask, bool)
    settled = equilibrium.activities, equilibrium.preactivations
    rs, vs = select(equilibrium.converged & mask, settled, jax.tree.map(jnp.zeros_like, settled))
    errors = [r - block.activation(v) for block, r, v in zip(layers, rs, vs, strict=True)]
    errors = select(equilibrium.converged & mask, errors, [jnp.zeros_like(e) for e in errors])
    weight = -2 * count_devices(axis_name) / jnp.maximum(sum_over_devices(mask.sum(), axis_name), 1)

    def responses(params: Params) -> list[jax.Array]:
        return [block.layer(params, r) for block, r in zip(layers, (inputs, *rs), strict=False)]

    if weights is not None:
        weight *= relative_weights(weights, mask, axis_name, weight.dtype)
    errors = [(expand_like(weight, error) * error).astype(error.dtype) for error in errors]
    gradient = pull_back(responses, as_varying(params, axis_name), errors)
    return jax.tree.unflatten(jax.tree.structure(given), jax.tree.leaves(gradient))
