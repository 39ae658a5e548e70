"""Fixed points of functions on pytrees, with implicit derivatives."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import _checks, _devices
from cljax._arrays import leading, select
from cljax._types import PyTree, Scalar

__all__ = ["Solution", "fixed_point"]


class Solution(NamedTuple):
    """What `fixed_point` found. With `per_example`, the last three have one entry an example."""

    value: PyTree
    converged: jax.Array
    steps: jax.Array  # evaluations of f
    residual: jax.Array  # ‖f(x) − x‖ / max(1, ‖x‖) at the last of them


def fixed_point(
    f: Callable[..., PyTree],
    x0: PyTree,
    *args: Any,
    tol: Scalar | None = None,
    max_steps: int = 1000,
    damping: Scalar = 0.0,
    anderson: int = 0,
    per_example: bool = False,
    quorum: Scalar = 1.0,
    mask: jax.Array | None = None,
    watch: Callable[[PyTree], PyTree] | None = None,
    axis_name: str | None = None,
) -> Solution:
    """Solves x = f(x, *args), starting from `x0`.

    Derivatives with respect to `args`, and to anything `f` closes over, come from the implicit
    function theorem: (I − ∂f/∂x) dx = ∂f/∂θ dθ. They work in both modes and to any order, in memory
    that does not depend on the number of steps. The linear system is solved by the same iteration;
    where that fails, the derivative is NaN. Matrix products in `f` default to full precision.

    >>> solution = fixed_point(lambda x, a: a * jnp.cos(x), 0.0, 1.0)
    >>> round(float(solution.value), 4), bool(solution.converged)
    (0.7391, True)

    Args:
      f: Returns a pytree with the structure and shapes of `x0`.
      x0: The first guess. No derivative flows to it.
      *args: Passed on to `f`.
      tol: Stop once ‖f(x) − x‖ ≤ tol · max(1, ‖x‖). The default is ε^¾ for the type of x: 6e-6 in
        float32, 2e-12 in float64.
      max_steps: The most evaluations of `f`. Reaching it is no error: read `converged`.
      damping: The share of the old iterate to keep, x ← f(x) + damping · (x − f(x)). It tames an
        iteration that overshoots.
      anderson: How many past steps Anderson acceleration mixes. 0 is plain iteration.
      per_example: The leading axis of every leaf counts examples that `f` treats independently.
        Each stops on its own, and one that does not converge gets a derivative of 0.
      quorum: With `per_example`, stop once this share of the examples has converged or overflowed.
      mask: With `per_example`, the examples that count. The others stay at `x0`, unconverged.
      watch: Picks the part of x on which convergence is judged. By default, all of it.
      axis_name: A mapped axis over which the examples are spread, for counting the quorum.
    """
    _checks.count("max_steps", max_steps)
    _checks.count("anderson", anderson, least=0)
    _checks.number("damping", damping, most=0.999)
    _checks.number("quorum", quorum, positive=True, most=1)
    if mask is not None and not per_example:
        raise _checks.InputError("mask picks examples, so it needs per_example=True.")

    def apply(x: PyTree) -> PyTree:
        with jax.default_matmul_precision("highest"):
            return f(x, *args)

    x0 = _start(apply, jax.lax.stop_gradient(x0), per_example)
    eps = max(float(jnp.finfo(leaf.dtype).eps) for leaf in jax.tree.leaves(x0))
    tol = eps**0.75 if tol is None else tol
    _checks.number("tol", tol)
    iterate = functools.partial(
        _iterate,
        tol=tol,
        max_steps=max_steps,
        damping=damping if isinstance(damping, float | int) else jax.lax.stop_gradient(damping),
        anderson=anderson,
        lanes=int(per_example),
        axis_name=axis_name,
    )
    found = iterate(
        lambda x: jax.lax.stop_gradient(apply(x)), x0, quorum=quorum, mask=mask, watch=watch
    )

    # An example that is left out is linearised at x0, since f may overflow where it ended.
    solved = found.converged if per_example else jnp.array(True)
    point = select(solved, found.value, x0)

    def error(x: PyTree) -> PyTree:
        return jax.tree.map(jnp.subtract, select(solved, apply(x), point), x)

    def linear_solve(matvec: Callable[[PyTree], PyTree], b: PyTree) -> PyTree:
        # Scaling b to length 1 makes the tolerance relative, however small the cotangent is.
        size = _norm(b, int(per_example))
        unit = jax.tree.map(lambda x: x / leading(jnp.where(size > 0, size, 1), x), b)
        unit = jax.tree.map(lambda x, old: x.astype(old.dtype), unit, b)
        result = iterate(
            lambda t: jax.tree.map(lambda t, at, b: t + at - b, t, matvec(t), unit),
            jax.tree.map(jnp.negative, unit),
            tol=jnp.maximum(tol, 4 * eps),
        )
        size = jnp.where(result.residual <= jnp.sqrt(jnp.maximum(tol, eps)), size, jnp.nan)
        return jax.tree.map(lambda x: (x * leading(size, x)).astype(x.dtype), result.value)

    def tangent_solve(matvec: Callable[[PyTree], PyTree], b: PyTree) -> PyTree:
        return jax.lax.custom_linear_solve(matvec, b, linear_solve, linear_solve)

    root = jax.lax.custom_root(error, point, lambda _, x: x, tangent_solve)
    return found._replace(value=select(solved, root, found.value))


def _start(f: Callable[[PyTree], PyTree], x0: PyTree, per_example: bool) -> PyTree:
    """Checks `x0` against f(x0), and gives it that value's types."""
    x0 = jax.tree.map(lambda x: jnp.asarray(x) * 1.0, x0)
    first = f(x0)
    came, went = (jax.tree.map(lambda x: str(jnp.shape(x)), tree) for tree in (x0, first))
    if came != went:
        raise _checks.InputError(f"f must keep the shapes of x0: it took {came} and gave {went}.")
    sizes = {leaf.shape[:1] for leaf in jax.tree.leaves(x0)}
    if per_example and (len(sizes) > 1 or () in sizes):
        raise _checks.InputError(f"per_example needs one leading axis on every leaf, got {came}.")
    start = jax.tree.map(lambda x, y: x + jnp.zeros_like(y), x0, first)
    return jax.tree.map(lambda x: x.astype(x.dtype), start)  # drops weak types


def _norm(tree: PyTree, lanes: int) -> jax.Array:
    """The Euclidean norm over all but the first `lanes` axes."""
    squares = [jnp.sum(abs(x) ** 2, tuple(range(lanes, x.ndim))) for x in jax.tree.leaves(tree)]
    return jnp.sqrt(sum(squares))


class _Loop(NamedTuple):
    solution: Solution
    active: jax.Array
    go_on: jax.Array
    history: PyTree


def _iterate(
    f: Callable[[PyTree], PyTree],
    x0: PyTree,
    *,
    tol: Scalar,
    max_steps: int,
    damping: Scalar,
    anderson: int,
    lanes: int,
    axis_name: str | None,
    quorum: Scalar = 1.0,
    mask: jax.Array | None = None,
    watch: Callable[[PyTree], PyTree] | None = None,
) -> Solution:
    """The loop. An example that has stopped keeps its value, so others do not affect it."""
    watched = watch or (lambda x: x)
    zero = jnp.zeros_like(_norm(x0, lanes))
    counted = (zero == 0) if mask is None else (zero == 0) & jnp.asarray(mask, bool)
    examples = _devices.total(counted.sum(), axis_name)
    plain = anderson == 0 and isinstance(damping, float | int) and damping == 0

    def short_of_quorum(active: jax.Array, steps: jax.Array) -> jax.Array:
        left, late = _devices.total((active.sum(), jnp.sum(steps >= max_steps)), axis_name)
        return (left > (1 - quorum) * examples) & (late == 0)

    def body(loop: _Loop) -> _Loop:
        old, history = loop.solution, loop.history
        x = old.value
        fx = jax.tree.map(lambda y, x: jnp.asarray(y, x.dtype), f(x), x)
        change = jax.tree.map(jnp.subtract, fx, x)
        residual = _norm(watched(change), lanes) / jnp.maximum(1, _norm(watched(x), lanes))
        finite = jnp.isfinite(residual) & jnp.isfinite(_norm(watched(fx), lanes))
        residual = jnp.where(finite, residual, jnp.inf).astype(zero.dtype)
        close = residual <= tol
        if not plain:
            step = jax.tree.map(lambda y, d: (y - damping * d).astype(y.dtype), fx, change)
            if anderson:
                step, history = _anderson(step, change, history, old.steps > 0)
            fx = select(close, fx, step)
        new = Solution(
            value=select(loop.active & finite, fx, x),
            converged=old.converged | (loop.active & close),
            steps=old.steps + loop.active,
            residual=jnp.where(loop.active, residual, old.residual),
        )
        active = loop.active & finite & ~close
        return _Loop(new, active, short_of_quorum(active, new.steps), history)

    start = Solution(x0, zero != 0, zero.astype(jnp.int32), zero + jnp.inf)
    history = _empty_history(x0, anderson, lanes) if anderson else ()
    loop = _Loop(start, counted, short_of_quorum(counted, start.steps), history)
    return jax.lax.while_loop(lambda loop: loop.go_on, body, loop).solution


class _History(NamedTuple):
    step: jax.Array  # the last damped step, flattened
    change: jax.Array  # the last f(x) − x
    steps: jax.Array  # differences of successive steps, newest first
    changes: jax.Array


def _flatten(tree: PyTree, lanes: int) -> jax.Array:
    return jnp.concatenate([x.reshape(*x.shape[:lanes], -1) for x in jax.tree.leaves(tree)], -1)


def _empty_history(x0: PyTree, size: int, lanes: int) -> _History:
    zeros = jnp.zeros_like(_flatten(x0, lanes))
    return _History(zeros, zeros, jnp.stack([zeros] * size, -2), jnp.stack([zeros] * size, -2))


def _anderson(
    step: PyTree, change: PyTree, history: _History, started: jax.Array
) -> tuple[PyTree, _History]:
    """Mixes past steps with the weights that make the mixed residual least (Walker & Ni, 2011)."""
    y, g = _flatten(step, started.ndim), _flatten(change, started.ndim)
    length = jnp.linalg.norm(g - history.change, axis=-1, keepdims=True)
    usable = started[..., None] & (length > 0)

    def push(rows: jax.Array, difference: jax.Array) -> jax.Array:
        row = jnp.where(usable, difference / jnp.where(usable, length, 1), 0)
        return jnp.concatenate([row[..., None, :], rows[..., :-1, :]], -2)

    ys, gs = push(history.steps, y - history.step), push(history.changes, g - history.change)
    einsum = functools.partial(jnp.einsum, precision="highest")
    gram = einsum("...in,...jn->...ij", gs.conj(), gs)
    # The ridge grows with a row's age: where rows are dependent, the newest secant decides.
    size = gram.shape[-1]
    ridge = jnp.diag(10 * size * jnp.finfo(g.dtype).eps * jnp.geomspace(1, 1e3, size))
    gram += jnp.broadcast_to(ridge.astype(gram.dtype), gram.shape)
    weights = jnp.linalg.solve(gram, einsum("...in,...n->...i", gs.conj(), g)[..., None])[..., 0]
    mixed = y - einsum("...i,...in->...n", weights, ys)

    leaves, structure = jax.tree.flatten(step)
    parts = jax.lax.split(mixed, [x.size // started.size for x in leaves], axis=mixed.ndim - 1)
    leaves = [part.reshape(x.shape).astype(x.dtype) for part, x in zip(parts, leaves, strict=True)]
    return jax.tree.unflatten(structure, leaves), _History(y, g, ys, gs)
