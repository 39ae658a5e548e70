"""Three ways for EFC to choose its learning signals ψ."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import losses
from cljax._arrays import expand_like
from cljax.methods._efc.circuit import GAINS, Activity, Arrays, Circuit, Response, pull_back
from cljax.solvers import Solution
from cljax.typing import Scalar

CONTROLLERS = ("proportional", "newton", "one-shot")
_MOST_MOVE = 1.0  # of any ψ in one Newton step, since exp is not linear for long
_PATIENCE = 5  # full Newton steps, after which a slope that jumps is held

Solve = Callable[..., Solution]  # `solvers.fixed_point`, with the caller's options


class Goal(NamedTuple):
    """Both are [example, class]."""

    target: jax.Array
    active: jax.Array

    def softmax(self, logits: jax.Array) -> jax.Array:
        return jax.nn.softmax(losses.mask_logits(logits, self.active))


class Control(NamedTuple):
    r: Arrays
    v: Arrays
    signals: Arrays
    u: jax.Array
    converged: jax.Array
    steps: jax.Array


def proportional(circuit: Circuit, goal: Goal, solve: Solve, strength: Scalar) -> Control:
    blocks, free = circuit.blocks, circuit.free

    def signals(u: jax.Array, rs: Arrays, vs: Arrays) -> Arrays:
        psis = [pull_back(blocks[-1].activation, vs[-1], u)]
        for i in reversed(range(len(blocks) - 1)):
            on_r = pull_back(functools.partial(blocks[i + 1].layer, circuit.params), rs[i], psis[0])
            psis.insert(0, pull_back(blocks[i].activation, vs[i], on_r))
        return tuple(psis)

    def sweep(x: tuple[Any, ...], first: Response, goal: Goal) -> tuple[Any, ...]:
        new = circuit.sweep(signals(x[0], x[1], (first[0], *x[2])), first)
        return _failed(new, strength * (goal.target - goal.softmax(new.r[-1]))), new.r, new.v[1:]

    start = strength * (goal.target - goal.softmax(free.r[-1])), free.r, free.v[1:]
    found = solve(sweep, start, circuit.first, goal, watch=lambda x: x[0])
    u, rs, vs = found.value[0], found.value[1], (circuit.first[0], *found.value[2])
    return Control(rs, vs, signals(u, rs, vs), u, found.converged, found.steps)


class _Iterate(NamedTuple):
    signals: Arrays
    u: jax.Array
    slopes: Arrays  # σ′, as the last sweep used it
    full_steps: jax.Array


def newton(circuit: Circuit, goal: Goal, solve: Solve, leak: Scalar) -> Control:
    """Solves ψ = Jᵀu and leak · u = target − softmax(r_L), with J = ∂r_L/∂ψ."""

    def sweep(x: _Iterate, first: Response, goal: Goal) -> _Iterate:
        activity = circuit.sweep(x.signals, first)
        late = x.full_steps >= _PATIENCE
        layers = zip(circuit.blocks, activity.v, x.slopes, strict=True)
        held = [_hold_slope(block.activation, v, slope, late) for block, v, slope in layers]
        activations, slopes = zip(*held, strict=True)
        z, pull = jax.vjp(lambda psi: circuit.sweep(psi, first, activations).r[-1], x.signals)
        p, psi = goal.softmax(z), _join(x.signals)
        # The sum of u is 0 at the solution. A leak of 1 on it keeps rounding from driving it.
        leaks = _outer(goal.active.astype(z.dtype)) + leak * _identity(z)
        errors = _join(pull(x.u)[0]) - psi, goal.target - p - _times(leaks, x.u)
        # The step is a linear map of the errors. Which map affects neither the solution nor any
        # derivative of it, so the map is held fixed.
        exponents = _join(circuit.all_signed(activity.r, x.signals))
        fixed = _jacobian(pull, z), exponents, _softmax_secant(p, goal.target), leaks
        move, du = _gauss_newton(*errors, *jax.lax.stop_gradient(fixed))
        size = jax.lax.stop_gradient(abs(move).max(1))
        share = (_MOST_MOVE / jnp.maximum(size, _MOST_MOVE))[:, None]
        signals = _split(_failed(activity, psi + share * move), x.signals)
        full_steps = jax.lax.stop_gradient(x.full_steps + (~late & (size <= _MOST_MOVE)))
        return _Iterate(signals, x.u + share * du, slopes, full_steps)

    zeros = circuit.silence()
    start = _Iterate(zeros, zeros[-1], zeros, zeros[-1][:, 0])
    found = solve(sweep, start, circuit.first, goal, watch=lambda x: x.signals)
    signals, u = found.value[:2]
    activity = circuit.sweep(signals, circuit.first)
    return Control(activity.r, activity.v, signals, u, found.converged, found.steps)


def one_shot(circuit: Circuit, goal: Goal, leak: Scalar, mask: jax.Array | None) -> Control:
    """Linearises about the free activity, so that the logits move by target − p − leak · u."""
    blocks, free = circuit.blocks, circuit.free

    def logits(nudges: Arrays) -> jax.Array:
        r = free.r[0] + nudges[0]
        for block, nudge in zip(blocks[1:], nudges[1:], strict=True):
            r = block.activation(block.layer(circuit.params, r)) + nudge
        return r

    z, pull = jax.vjp(logits, circuit.silence())
    jacobian = jnp.where(goal.active[:, :, None], _jacobian(pull, z), 0)
    gammas = circuit.first[1], *(circuit.respond(i + 1, r)[1] for i, r in enumerate(free.r[:-1]))
    reach = jacobian * GAINS[circuit.gain] * _join(circuit.all_signed(free.r, free.r))[:, None]
    # A negative logit's gain works against u, and can make the system indefinite, so its signal
    # is turned round.
    signs = _join((*map(jnp.ones_like, free.r[:-1]), jnp.where(z < 0, -1, 1).astype(z.dtype)))
    routes = jacobian * signs[:, None]
    system = jnp.einsum("bcn,bdn->bcd", reach, routes) + leak * _identity(z)
    aim = goal.target - goal.softmax(z) - _times(reach, _join(gammas))
    u = jnp.linalg.solve(system, aim[..., None])[..., 0]
    signals = _split(jnp.einsum("bcn,bc->bn", routes, u), free.r)
    activity = circuit.sweep(signals, circuit.first)
    counted = jnp.ones(len(u), bool) if mask is None else jnp.asarray(mask, bool)
    solved = counted & jnp.isfinite(u).all(1) & ~activity.overflow
    return Control(activity.r, activity.v, signals, u, solved, counted.astype(jnp.int32))


def _gauss_newton(
    signal_error: jax.Array,
    output_error: jax.Array,
    jacobian: jax.Array,
    exponents: jax.Array,
    softmax_slope: jax.Array,
    leaks: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The changes of ψ and u, from one small system in the output space."""
    inverse = 1 / (1 + jax.nn.relu(-exponents))  # of the Lagrangian's curvature, if that exceeds 1
    reach = jacobian * inverse[:, None]
    system = leaks + softmax_slope @ jnp.einsum("bcn,bdn->bcd", reach, jacobian)
    aim = output_error - _times(softmax_slope, _times(reach, signal_error))
    du = _times(jnp.linalg.inv(system), aim)
    return inverse * signal_error + jnp.einsum("bcn,bc->bn", reach, du), du


def _hold_slope(
    activation: Callable[[jax.Array], jax.Array], v: jax.Array, old: jax.Array, late: jax.Array
) -> tuple[Callable[[jax.Array], jax.Array], jax.Array]:
    """A function with the activation's value at v, and its slope there.

    The least ψ can put a ReLU exactly on its kink, where Newton's method would circle for ever. So
    in a `late` example, a unit with no curvature keeps its old slope. Smooth units are unaffected.
    """

    def slope_at(v: jax.Array) -> jax.Array:
        return jax.jvp(activation, (v,), (jnp.ones_like(v),))[1]

    true, curvature = jax.jvp(slope_at, (jax.lax.stop_gradient(v),), (jnp.ones_like(v),))
    slope = jax.lax.stop_gradient(jnp.where(expand_like(late, v) & (curvature == 0), old, true))
    return lambda near: activation(near) + (slope - true) * (near - v), slope


def _softmax_secant(p: jax.Array, q: jax.Array) -> jax.Array:
    """The matrix that takes log q − log p to q − p, and a constant to 0.

    At q = p it is the softmax's Jacobian. That Jacobian would overshoot by far for a class that
    the network thinks impossible.
    """
    p, q = (jnp.maximum(x, jnp.finfo(x.dtype).tiny ** 0.5) for x in (p, q))
    apart = jnp.log(q) - jnp.log(p)
    means = jnp.where(abs(apart) < 0.01, (p + q) / 2, (q - p) / apart)
    return jax.vmap(jnp.diag)(means) - _outer(means)


def _outer(weights: jax.Array) -> jax.Array:
    """w wᵀ / Σ w, by example."""
    return weights[:, :, None] * (weights / weights.sum(1, keepdims=True))[:, None]


def _jacobian(pull: Callable[[jax.Array], Any], logits: jax.Array) -> jax.Array:
    """[example, class, unit]. Examples are independent, so one pass serves a class of them all."""

    def row(one_hot: jax.Array) -> jax.Array:
        return _join(pull(jnp.zeros_like(logits) + one_hot[None])[0])

    return jax.vmap(row, out_axes=1)(_identity(logits)[0])


def _identity(logits: jax.Array) -> jax.Array:
    return jnp.eye(logits.shape[-1], dtype=logits.dtype)[None]


def _times(matrices: jax.Array, vectors: jax.Array) -> jax.Array:
    return jnp.einsum("bij,bj->bi", matrices, vectors)


def _join(arrays: Arrays) -> jax.Array:
    return jnp.concatenate([x.reshape(len(x), -1) for x in arrays], 1)


def _split(joined: jax.Array, like: Arrays) -> Arrays:
    parts, start = [], 0
    for x in like:
        parts.append(joined[:, start : start + x[0].size].reshape(x.shape))
        start += x[0].size
    return tuple(parts)


def _failed(activity: Activity, x: jax.Array) -> jax.Array:
    """NaN for an example that overflowed, which makes the solver give it up."""
    return jnp.where(expand_like(activity.overflow, x), jnp.nan, x)
