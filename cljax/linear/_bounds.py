"""Bounds on F after m whole cycles of T tasks.

Each assumes a common solution of norm at most 1, every ‖X_t‖ ≤ 1, weights of 1, and a start at 0.
`cycles` may be an array.
"""

import bisect
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from cljax import checks
from cljax._errors import InputError
from cljax.linear._numerics import as_cycles, power, precise
from cljax.linear._range import CROUZEIX
from cljax.linear._spiral import spiral_supremum


def trivial_bound(num_tasks: int, cycles: ArrayLike) -> jax.Array:
    """1, since no projection moves w away from the solution."""
    return jnp.ones_like(_cycles(num_tasks, cycles))


def lower_bound(num_tasks: int, cycles: ArrayLike) -> jax.Array:
    """T / (24 e m): some tasks in a plane forget this much. Given tasks may forget less.

    It needs T ≥ 3 and m ≥ T, and is NaN otherwise. The order is from Evron et al. The constant is
    checked against `fan_out`, whose tasks reach it.
    """
    m = _cycles(num_tasks, cycles)
    return jnp.where((num_tasks >= 3) & (m >= num_tasks), num_tasks / (24 * math.e * m), jnp.nan)


def old_bound(num_tasks: int, cycles: ArrayLike, nullity: ArrayLike | None = None) -> jax.Array:
    """Evron et al.'s min(T² / √(mT), T² (d − r_max) / (2mT)), for real tasks.

    `nullity` is d − r_max, the dimension less the largest rank of a task, and counts twice for
    complex tasks. Without it, only the first term is left.
    """
    steps = _cycles(num_tasks, cycles) * num_tasks
    free = num_tasks**2 / jnp.sqrt(steps)
    return free if nullity is None else jnp.minimum(free, num_tasks**2 * nullity / (2 * steps))


def new_bound(num_tasks: int, cycles: ArrayLike) -> jax.Array:
    """Jeong et al.'s (T − 1)/2 · (1 + √2) · `spiral_supremum`, in any dimension, real or complex.

    It is under (T − 1)(1 + √2) / (2 e m sin(π/(T + 1))), which for large T is 0.1414 T² / m.
    """
    return (num_tasks - 1) / 2 * CROUZEIX * spiral_supremum(num_tasks, _cycles(num_tasks, cycles))


@precise
def norm_bound(num_tasks: int, cycles: ArrayLike, cycle: ArrayLike) -> jax.Array:
    """(T − 1)/2 · ‖Aᵐ (I − A)‖, for the matrix A = P_T ⋯ P_1 of one `cycle`.

    Jeong et al. bound F by the maximum of this over all A. That it holds for the tasks' own A too
    is tested here, and not proved.
    """
    checks.count("num_tasks", num_tasks)
    (exponents, digits), a = as_cycles(cycles, least=1), jnp.asarray(cycle) * 1.0
    moved = jax.vmap(lambda column: power(a, column, exponents, digits), 1, -1)
    change = moved(jnp.eye(len(a), dtype=a.dtype) - a)
    return (num_tasks - 1) / 2 * jnp.linalg.norm(change, 2, (-2, -1))


def cycles_needed(num_tasks: int, level: float, nullity: int | None = None) -> dict[str, int]:
    """The fewest cycles from which the "old" bound and the "new" one each guarantee F ≤ `level`."""
    checks.count("num_tasks", num_tasks)
    checks.number("level", level, positive=True)
    old = num_tasks**3 / level**2
    if nullity is not None:
        checks.count("nullity", nullity, least=0)
        old = min(old, num_tasks * nullity / (2 * level))
    limit = (num_tasks - 1) * CROUZEIX / (2 * math.e * math.sin(math.pi / (num_tasks + 1)))
    candidates = range(1, min(math.ceil(limit / level) + 2, 2**62))
    first = bisect.bisect(
        candidates, False, key=lambda m: bool(new_bound(num_tasks, float(m)) <= level)
    )
    return {
        "old": max(1, math.ceil(old)),
        "new": first + 1 if first < len(candidates) else math.ceil(limit / level),
    }


def _cycles(num_tasks: int, cycles: ArrayLike) -> jax.Array:
    checks.count("num_tasks", num_tasks)
    if not isinstance(cycles, jax.core.Tracer) and not (np.asarray(cycles) >= 1).all():
        raise InputError(f"A bound needs at least 1 cycle, got {cycles!r}.")
    return jnp.asarray(cycles, float)
