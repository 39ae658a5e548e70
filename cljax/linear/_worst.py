"""Tasks that forget as much as can be found, within the bounds' assumptions."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.linalg import solve_triangular

from cljax import checks
from cljax.linear._numerics import argmax, cycle_matrix, power, precise, squared_norm


def fan_out(num_tasks: int, cycles: int, *, first: int = 0) -> tuple[jax.Array, jax.Array]:
    """`xs` and `ys` of lines in a plane that fan out and back, at the θ that forgets most.

    Task k lies at the angle min(k, T − k) · θ, with k counted from `first`. Counted from 1,
    each cycle ends at the fan's edge, which forgets more and reaches `lower_bound`.
    """
    checks.count("num_tasks", num_tasks)
    checks.count("cycles", cycles)
    checks.count("first", first, least=0)
    k = (np.arange(num_tasks) + first) % num_tasks
    places = np.minimum(k, num_tasks - k)

    def forgets(theta: jax.Array) -> jax.Array:
        """The error starts along the first line, and each turn shrinks it by a cosine."""
        moves = np.abs(places - np.roll(places, 1))
        turns = cycles * int(moves.sum()) - int(moves[0])
        away = jnp.sin(theta[:, None] * (places - places[-1])[None]) ** 2
        return jnp.exp(turns * jnp.log1p(-(jnp.sin(theta) ** 2))) * away.mean(1)

    angles = argmax(forgets, 0.01 / math.sqrt(cycles) / num_tasks, 1.5) * places
    xs = jnp.stack([-jnp.sin(angles), jnp.cos(angles)], -1)[:, None]
    return xs, jnp.sin(angles[0] - angles)[:, None]


def worst_tasks(
    key: jax.Array,
    num_tasks: int,
    cycles: int,
    *,
    dimension: int = 4,
    rank: int = 2,
    starts: int = 8,
    steps: int = 2000,
) -> tuple[jax.Array, jax.Array]:
    """The `xs` and `ys` with the most forgetting that gradient ascent finds from random real tasks.

    Adam climbs log F through the projections, over the tasks and a solution of norm 1. Each X_t has
    orthonormal rows, which is the worst that ‖X_t‖ ≤ 1 allows. Random tasks forget next to nothing
    after many cycles, so their number grows from 1 during the first half of the steps.

    Args:
      dimension, rank: d, and that of each task.
      starts: How many random starts to take the best of.
      steps: Of ascent.
    """
    checks.count("num_tasks", num_tasks, least=2)
    for name, value in {"cycles": cycles, "rank": rank, "starts": starts, "steps": steps}.items():
        checks.count(name, value)
    checks.count("dimension", dimension, least=rank + 1)
    shapes = (starts, num_tasks, rank, dimension), (starts, dimension)
    start = tuple(map(jax.random.normal, jax.random.split(key), shapes))
    growth = np.clip(2.5 * np.linspace(1, 0, steps, endpoint=False)[::-1] - 0.25, 0, 1)
    return _ascend(start, np.round(float(cycles) ** growth).astype(int), int(cycles).bit_length())


def _tasks(params: Any) -> tuple[jax.Array, jax.Array]:
    xs, w = params
    lower = jnp.linalg.cholesky(xs @ xs.swapaxes(1, 2))
    return solve_triangular(lower, xs, lower=True), w / jnp.linalg.norm(w)


@functools.partial(jax.jit, static_argnames="digits")
@precise
def _ascend(starts: Any, schedule: jax.Array, digits: int) -> tuple[jax.Array, jax.Array]:
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, len(schedule), exponent=2), b2=0.99)

    def cost(params: Any, cycles: jax.Array) -> jax.Array:
        xs, w = _tasks(params)
        value = squared_norm(xs @ power(cycle_matrix(xs), w, cycles, digits)).mean()
        return -jnp.log(value + jnp.finfo(value.dtype).tiny)

    def step(carry: Any, cycles: jax.Array) -> tuple[Any, None]:
        params, state = carry
        updates, state = optimizer.update(jax.grad(cost)(params, cycles), state)
        return (_tasks(optax.apply_updates(params, updates)), state), None

    def climb(params: Any) -> tuple[jax.Array, Any]:
        (params, _), _ = jax.lax.scan(step, (_tasks(params), optimizer.init(params)), schedule)
        return cost(params, schedule[-1]), params

    costs, found = jax.vmap(climb)(starts)
    xs, w = jax.tree.map(lambda x: x[jnp.nanargmin(costs)], found)
    return xs, xs @ w
