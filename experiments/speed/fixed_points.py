"""A dozen equations x = f(x, a), each to be solved and differentiated at a = 1."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Equation(NamedTuple):
    f: Callable[[Any, Any], Any]
    start: np.ndarray
    hard: bool = False  # whether plain iteration is too slow for it, or diverges


def equations() -> dict[str, Equation]:
    rng = np.random.default_rng(0)

    def matrix(size: int, radius: float) -> np.ndarray:
        drawn = rng.normal(size=(size, size))
        return radius * drawn / abs(np.linalg.eigvals(drawn)).max()

    def linear(size: int, radius: float, hard: bool = False) -> Equation:
        weights, shift = matrix(size, radius), rng.normal(size=size)
        return Equation(lambda x, a: a * (weights @ x) + shift, np.zeros(size), hard)

    links = rng.dirichlet(np.full(300, 0.02), 300)
    moves, rewards = rng.dirichlet(np.full(100, 0.1), (100, 4)), rng.normal(size=(100, 4))
    costs = rng.uniform(size=(100, 100))
    weights, inputs = matrix(64, 0.9), rng.normal(size=(32, 64))
    plant, control = matrix(8, 1.1), rng.normal(size=(8, 3))
    nodes = (np.arange(100) + 0.5) / 100
    scatter = nodes[:, None] / np.add.outer(nodes, nodes) / 200

    def bellman(values: jax.Array, a: jax.Array) -> jax.Array:
        return jax.nn.logsumexp(a * rewards + 0.95 * moves @ values, 1)

    def sinkhorn(rows: jax.Array, a: jax.Array) -> jax.Array:
        """Unbalanced, so that the solution is unique."""
        columns = -0.95 * jax.nn.logsumexp(rows[:, None] - 20 * a * costs, 0)
        return -0.95 * jax.nn.logsumexp(columns[None] - 20 * a * costs, 1)

    def riccati(p: jax.Array, a: jax.Array) -> jax.Array:
        gain = jnp.linalg.solve(a * np.eye(3) + control.T @ p @ control, control.T @ p @ plant)
        new = np.eye(8) + plant.T @ p @ (plant - control @ gain)
        return (new + new.T) / 2

    def bratu(u: jax.Array, a: jax.Array) -> jax.Array:
        """A Jacobi sweep for u″ + a eᵘ = 0."""
        padded = jnp.pad(u, 1)
        return (padded[2:] + padded[:-2] + a * jnp.exp(u) / (len(u) + 1) ** 2) / 2

    return {
        "cosine": Equation(lambda x, a: a * jnp.cos(x), np.zeros(())),
        "Kepler, e = 0.9": Equation(lambda x, a: 0.1 * a + 0.9 * jnp.sin(x), np.zeros(())),
        "linear, radius 0.5": linear(100, 0.5),
        "linear, radius 0.99": linear(100, 0.99),
        "PageRank": Equation(lambda x, a: 0.85 * a * x @ links + 0.15, np.ones(300)),
        "soft Bellman": Equation(bellman, np.zeros(100)),
        "Sinkhorn": Equation(sinkhorn, np.zeros(100)),
        "Riccati": Equation(riccati, np.eye(8)),
        "tanh layer": Equation(lambda x, a: jnp.tanh(a * x @ weights + inputs), 0 * inputs),
        "Chandrasekhar": Equation(
            lambda h, a: 1 / (1 - 0.999 * a * scatter @ h), 0 * nodes + 1, True
        ),
        "Bratu": Equation(bratu, np.zeros(30), True),
        "linear, radius 3": linear(10, 3.0, True),
    }
