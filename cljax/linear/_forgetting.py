"""Continual linear regression by projections."""

import functools
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from cljax import checks
from cljax._arrays import is_traced
from cljax._errors import InputError
from cljax.linear._numerics import as_cycles, power, precise, rank_cutoff, squared_norm
from cljax.linear._tasks import checked


def forgetting(
    xs: Any,
    ys: Any,
    cycles: int,
    *,
    weights: ArrayLike | None = None,
    rtol: float | None = None,
    check: bool = True,
) -> jax.Array:
    """F after each of so many cycles through the tasks in order: F(T), F(2T), …

    >>> xs, ys = [[[1.0, 0.0]], [[1.0, 1.0]]], [[0.0], [2.0]]
    >>> [round(f, 5) for f in forgetting(xs, ys, 3).tolist()]
    [0.5, 0.125, 0.03125]

    It works under `jit`, `vmap` and `grad`. The gradient is that along which each task keeps its
    rank. With fewer rows in all than d, it follows the residuals and builds no d × d matrix.

    Args:
      xs, ys: The tasks.
      cycles: How many.
      weights: W, one for each task. By default 1.
      rtol: A task's singular values under this share of its largest count as 0. By default it is
        10 √max(rows, d) times the rounding unit, and warns if it keeps what may be rounding.
      check: Whether tasks with no common solution are refused. Traced ones cannot be.
    """
    checks.count("cycles", cycles, least=0)
    xs, ys = checked(xs, ys, check, rtol)
    return _each_cycle(xs, ys, _weights(weights, xs), int(cycles), rtol)


def forgetting_after(
    xs: Any,
    ys: Any,
    cycles: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    rtol: float | None = None,
    check: bool = True,
) -> jax.Array:
    """F after exactly m cycles, for each m of `cycles`, by log₂ m products of matrices.

    Their side is d or the number of all rows, whichever is less. The relative error grows as m
    times the rounding unit. The other arguments are those of `forgetting`.
    """
    cycles, digits = as_cycles(cycles)
    xs, ys = checked(xs, ys, check, rtol)
    return _after(xs, ys, _weights(weights, xs), cycles, digits, rtol)


def forgetting_in_order(
    xs: Any,
    ys: Any,
    order: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    rtol: float | None = None,
    check: bool = True,
) -> jax.Array:
    """The forgetting after each task of any `order`. Each counts as often as it has come.

    The other arguments are those of `forgetting`.
    """
    xs, ys = checked(xs, ys, check, rtol)
    return _in_order(xs, ys, _weights(weights, xs), _order(order, len(xs)), rtol)


def iterates(
    xs: Any, ys: Any, order: ArrayLike, *, rtol: float | None = None, check: bool = True
) -> jax.Array:
    """The weights w after each task of `order`, as [step, d]."""
    xs, ys = checked(xs, ys, check, rtol)
    return _iterates(xs, ys, _order(order, len(xs)), rtol)


def task_order(
    num_tasks: int, cycles: int, key: jax.Array | None = None, *, replace: bool = True
) -> jax.Array:
    """`cycles` × `num_tasks` indices: cyclic, or random with a key.

    Random ones are drawn independently, or without `replace` as a new permutation for each cycle.
    """
    checks.count("num_tasks", num_tasks)
    checks.count("cycles", cycles)
    table = jnp.tile(jnp.arange(num_tasks), (cycles, 1))
    if key is None:
        return table.ravel()
    if replace:
        return jax.random.randint(key, (table.size,), 0, num_tasks)
    return jax.random.permutation(key, table, 1, independent=True).ravel()


class _System(NamedTuple):
    """Task t moves a state s by −moves[t] · reads[t] · s, and reads[t] · s is its residual.

    With many rows s is (w, 1). With few it is all the tasks' residuals, so that d appears nowhere.
    """

    moves: jax.Array  # [T, n, rows]
    reads: jax.Array  # [T, rows, n]
    start: jax.Array

    @classmethod
    def of(cls, xs: jax.Array, ys: jax.Array, rtol: float | None, few: bool | None = None) -> Any:
        tasks, rows, d = xs.shape
        inverses = jnp.linalg.pinv(xs, rank_cutoff(xs, rtol))
        if tasks * rows <= d if few is None else few:
            reads = jnp.eye(ys.size, dtype=xs.dtype).reshape(tasks, rows, -1)
            return cls(jnp.einsum("nd,tdr->tnr", xs.reshape(-1, d), inverses), reads, -ys.ravel())
        moves = jnp.pad(inverses, ((0, 0), (0, 1), (0, 0)))
        reads = jnp.concatenate([xs, -ys[..., None]], -1)
        return cls(moves, reads, jnp.zeros(d + 1, xs.dtype).at[d].set(1))

    def step(self, state: jax.Array, task: jax.Array) -> jax.Array:
        return state - self.moves[task] @ (self.reads[task] @ state)

    def cycle(self, state: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, len(self.reads), lambda t, s: self.step(s, t), state)

    def loss(self, states: jax.Array, weights: jax.Array) -> jax.Array:
        return squared_norm(jnp.einsum("trn,...n->...tr", self.reads, states)) @ weights


@functools.partial(jax.jit, static_argnames=("cycles", "rtol"))
@precise
def _each_cycle(xs: Any, ys: Any, weights: Any, cycles: int, rtol: float | None) -> jax.Array:
    system = _System.of(xs, ys, rtol)

    def cycle(state: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        state = system.cycle(state)
        return state, system.loss(state, weights / len(xs))

    return jax.lax.scan(cycle, system.start, length=cycles)[1]


@functools.partial(jax.jit, static_argnames=("digits", "rtol"))
@precise
def _after(xs: Any, ys: Any, weights: Any, cycles: Any, digits: int, rtol: float | None) -> Any:
    system = _System.of(xs, ys, rtol)
    matrix = system.cycle(jnp.eye(len(system.start), dtype=xs.dtype))
    return system.loss(power(matrix, system.start, cycles, digits), weights / len(xs))


@functools.partial(jax.jit, static_argnames="rtol")
@precise
def _in_order(xs: Any, ys: Any, weights: Any, order: jax.Array, rtol: float | None) -> jax.Array:
    system = _System.of(xs, ys, rtol)

    def step(carry: Any, task: jax.Array) -> tuple[Any, jax.Array]:
        state, visits = system.step(carry[0], task), carry[1].at[task].add(1)
        return (state, visits), system.loss(state, weights * visits / visits.sum())

    return jax.lax.scan(step, (system.start, jnp.zeros(len(xs), jnp.int32)), order)[1]


@functools.partial(jax.jit, static_argnames="rtol")
@precise
def _iterates(xs: Any, ys: Any, order: jax.Array, rtol: float | None) -> jax.Array:
    system = _System.of(xs, ys, rtol, few=False)
    return jax.lax.scan(lambda s, t: (new := system.step(s, t), new[:-1]), system.start, order)[1]


def _weights(weights: ArrayLike | None, xs: jax.Array) -> jax.Array:
    if weights is not None and not is_traced(weights) and not (np.asarray(weights) >= 0).all():
        warnings.warn(
            "Some weights are negative or NaN, so F is no measure of error.", stacklevel=3
        )
    weights = jnp.asarray(
        np.ones(len(xs)) if weights is None else weights, jnp.finfo(xs.dtype).dtype
    )
    if weights.shape != (len(xs),):
        raise InputError(f"{len(xs)} tasks need as many weights, got {weights.shape}.")
    return weights


def _order(order: Any, tasks: int) -> jax.Array:
    traced = isinstance(order, jax.core.Tracer)
    order = order if traced else np.asarray(order)
    whole = order.ndim == 1 and jnp.issubdtype(order.dtype, jnp.integer)
    if not whole or not (traced or ((order >= 0) & (order < tasks)).all()):
        raise InputError(f"order must list tasks from 0 to {tasks - 1}, got {order!r}.")
    return jnp.asarray(order)
