"""Hilbert-constrained gradient descent (Benjamin, Rolnick & Kording, 2019, arXiv:1805.08289)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax import checks
from cljax._devices import as_varying, mean_over_devices
from cljax._errors import InputError
from cljax.function_space._distance import KINDS, MEASURES, beyond_rounding, size
from cljax.typing import Params, Scalar

Outputs = Callable[[Params], jax.Array]


class HCGDState(NamedTuple):
    steps: jax.Array
    velocity: Params  # what earlier corrections add to the next step; None without momentum


class _Correction(NamedTuple):
    step: Params
    first: Params  # Σ c_i
    second: Params  # Σ c_i²


def hcgd(
    strength: Scalar = 0.5,
    rate: optax.ScalarOrSchedule = 0.01,
    corrections: int = 1,
    *,
    momentum: Scalar | None = None,
    measure: str = "jvp",
    distance: str = "mean",
    accumulate: bool = False,
) -> optax.GradientTransformationExtraArgs:
    """Ends a chain, and corrects its proposal Δθ so that the network's outputs move less.

    With D the distance from the outputs before the step, c_i = ∇D(θ + Δθ) and g the gradient,

        Δθ ← Δθ − rate · δ_i,     δ_1 = strength · c_1,     δ_i = g + strength · c_i after that,

    which descends gᵀΔθ + strength · D. `update` needs the parameters and these, as a learner gives:

      outputs: `outputs(params)` gives [example, ...] on some batch, for the paper as probabilities.
      grad: g, if there is more than one correction.
      outputs_mask, axis_name: Optional, as `mask` and `axis_name` in `function_space.distance`.

    >>> optimizer = optax.chain(optax.sgd(0.1), hcgd(0.5, 0.02))
    >>> w, g, x = jnp.zeros(()), jnp.ones(()), jnp.ones(1)
    >>> step, _ = optimizer.update(g, optimizer.init(w), w, outputs=lambda w: w * x)
    >>> round(float(step), 4)
    -0.09

    Args:
      strength: The penalty's weight, which papers call λ.
      rate: η, or its schedule. The gradient of an unsquared distance does not shrink with the
        proposal, so let η decay with the learning rate. The authors advise a tenth of that.
      corrections: How many. Each is one more pass forward and back.
      momentum: The optimiser's μ, to feed the corrections back into its momentum. That is linear,
        so their share of it is kept here. For Adam's moments, see `hcadam`.
      measure: "jvp" linearises the outputs at θ, and "exact" computes them at θ + Δθ.
      distance: "mean", "l2" or "squared", as in `cljax.function_space`.
      accumulate: Whether δ_i = g + strength · (c_2 + … + c_i), as the authors' code has it.
    """
    correct = _corrector(strength, rate, corrections, measure, distance, accumulate)
    if momentum is not None:
        checks.number("momentum", momentum, most=1)

    def init(params: Params) -> HCGDState:
        velocity = None if momentum is None else optax.tree.zeros_like(params)
        return HCGDState(jnp.int32(0), velocity)

    def update(
        updates: Params, state: HCGDState, params: Params = None, **extra: Any
    ) -> tuple[Params, HCGDState]:
        count = optax.safe_increment(state.steps)
        if momentum is None:
            return correct(updates, params, state.steps, **extra).step, HCGDState(count, None)
        proposal = optax.tree.add_scale(updates, momentum, state.velocity)
        step = correct(proposal, params, state.steps, **extra).step
        velocity = optax.tree.cast_like(optax.tree.sub(step, updates), state.velocity)
        return step, HCGDState(count, velocity)

    return optax.GradientTransformationExtraArgs(init, update)


def hcadam(
    adam: optax.GradientTransformation,
    strength: Scalar = 0.5,
    rate: optax.ScalarOrSchedule = 0.01,
    corrections: int = 1,
    *,
    b1: Scalar = 0.9,
    b2: Scalar = 0.999,
    measure: str = "jvp",
    distance: str = "mean",
    accumulate: bool = False,
) -> optax.GradientTransformationExtraArgs:
    """`hcgd` after `adam`, whose moments then take each c_i: m += (1 − b1) c, s += (1 − b2) c².

    The end of a chain cannot write to an earlier state, so this wraps the optimiser instead. It is
    any transformation that holds one `optax.scale_by_adam`, and `b1` and `b2` must be that one's.
    `grad` is by default the gradient that it is given.
    """
    correct = _corrector(strength, rate, corrections, measure, distance, accumulate)
    checks.number("b1", b1, most=1)
    checks.number("b2", b2, most=1)
    adam = optax.with_extra_args_support(adam)

    def init(params: Params) -> optax.OptState:
        _moments(state := adam.init(params))
        return state

    def update(
        updates: Params, state: optax.OptState, params: Params = None, **extra: Any
    ) -> tuple[Params, optax.OptState]:
        count = _moments(state).count
        proposal, state = adam.update(updates, state, params, **extra)
        if extra.get("moments_only"):  # for `with_ages`
            return proposal, state
        step, first, second = correct(proposal, params, count, **{"grad": updates, **extra})
        old = _moments(state)
        new = old._replace(
            mu=optax.tree.add_scale(old.mu, 1 - b1, first),
            nu=optax.tree.add_scale(old.nu, 1 - b2, second),
        )
        new = optax.tree.cast_like(new, old)
        return step, jax.tree.map(lambda x: new if _is_adam(x) else x, state, is_leaf=_is_adam)

    return optax.GradientTransformationExtraArgs(init, update)


def _corrector(
    strength: Scalar,
    rate: optax.ScalarOrSchedule,
    corrections: int,
    measure: str,
    distance: str,
    accumulate: bool,
) -> Callable[..., _Correction]:
    checks.number("HCGD's strength", strength)
    checks.number("HCGD's rate", 0 if callable(rate) else rate)
    checks.count("corrections", corrections, least=0)
    checks.choice("measure", measure, MEASURES)
    checks.choice("distance", distance, KINDS)
    checks.flag("accumulate", accumulate)

    def correct(
        proposal: Params,
        params: Params,
        count: jax.Array,
        *,
        outputs: Outputs | None = None,
        grad: Params = None,
        outputs_mask: jax.Array | None = None,
        axis_name: str | None = None,
        **extra: Any,
    ) -> _Correction:
        if params is None or outputs is None or (grad is None and corrections > 1):
            raise InputError(
                "HCGD needs update(gradients, state, params, outputs=lambda params: ...), "
                "and grad=gradients too if there is more than one correction."
            )
        zeros, eta = optax.tree.zeros_like(proposal), rate(count) if callable(rate) else rate
        if not corrections:
            return _Correction(proposal, zeros, zeros)
        slope = _slope(outputs, params, measure, distance, outputs_mask, axis_name)

        def move(now: _Correction, c: Params, delta: Params) -> _Correction:
            second = jax.tree.map(lambda total, c: total + c**2, now.second, c)
            step = optax.tree.add_scale(now.step, -eta, delta)
            return optax.tree.cast_like(
                _Correction(step, optax.tree.add(now.first, c), second), now
            )

        def later(carry: Any, _: None) -> tuple[Any, None]:
            now, base = carry
            c = slope(now.step)
            delta = optax.tree.cast_like(optax.tree.add_scale(base, strength, c), base)
            return (move(now, c, delta), delta if accumulate else base), None

        c = slope(proposal)
        now = move(_Correction(proposal, zeros, zeros), c, optax.tree.scale(strength, c))
        if corrections > 1:
            (now, _), _ = jax.lax.scan(later, (now, grad), length=corrections - 1)
        return now

    return correct


def _slope(
    outputs: Outputs,
    params: Params,
    measure: str,
    kind: str,
    mask: jax.Array | None,
    axis_name: str | None,
) -> Callable[[Params], Params]:
    """Gives ∇D as a function of the step. The pass at θ is made only once."""
    local = as_varying(params, axis_name)
    if measure == "jvp":
        _, change = jax.linearize(outputs, local)
    else:
        # One step moves the outputs by less than a default product on an accelerator resolves.
        precise = jax.default_matmul_precision("highest")(outputs)
        before = precise(local)

        def change(step: Params) -> jax.Array:
            moved = precise(optax.apply_updates(local, step)) - before
            return beyond_rounding(moved, before, kind)

    def moved_by(step: Params) -> jax.Array:
        return as_varying(size(change(step), kind, mask, axis_name).value, axis_name)

    def slope(step: Params) -> Params:
        step = as_varying(optax.tree.cast_like(step, params), axis_name)
        return mean_over_devices(jax.grad(moved_by)(step), axis_name)

    return slope


def _is_adam(state: Any) -> bool:
    return isinstance(state, optax.ScaleByAdamState)


def _moments(state: optax.OptState) -> Any:
    found = list(filter(_is_adam, jax.tree.leaves(state, is_leaf=_is_adam)))
    if len(found) != 1:
        raise InputError(
            f"hcadam needs an optimiser with one set of Adam's moments, and this has {len(found)}. "
            "Any other can be chained with hcgd."
        )
    return found[0]
