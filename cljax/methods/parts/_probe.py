"""A linear classifier on fixed features."""

import jax
import jax.numpy as jnp
import optax

from cljax import losses
from cljax._arrays import sizes_of_groups


def fit_probe(
    z: jax.Array,
    labels: jax.Array,
    active: jax.Array,
    mask: jax.Array,
    steps: int,
    tasks: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Fits a linear head to fixed features: a softmax regression in which classes weigh the same.

    It gives the kernel and the bias. `z` and `active` are [example, feature] and [example, class].
    It takes `steps` of Nesterov's method from 0. Features are centred and scaled to a mean square
    norm of 1, which bounds the curvature by ½, so that one rate suits any features. With each
    example's task, `tasks` weigh the same within a class.
    """
    groups = labels if tasks is None else labels + active.shape[1] * tasks
    weights = mask.astype(z.dtype) / sizes_of_groups(jnp.where(mask, groups, -1))
    totals = jnp.zeros(active.shape[1], z.dtype).at[labels].add(weights)
    weights = jnp.where(mask, weights / jnp.maximum(totals[labels], 1), 0)
    weights, z = weights / weights.sum(), jnp.where(mask[:, None], z, 0)
    mean = weights @ z
    variance = weights @ jnp.sum((z - mean[None]) ** 2, 1)
    scale = jax.lax.rsqrt(jnp.where(variance > 0, variance, 1))
    z = jnp.pad((z - mean[None]) * scale, ((0, 0), (0, 1)), constant_values=1)
    optimizer = optax.sgd(2.0, 0.9, nesterov=True)

    def loss(rows: jax.Array) -> jax.Array:
        return weights @ jnp.where(mask, losses.cross_entropy(z @ rows, labels, active), 0)

    def step(state: tuple[jax.Array, optax.OptState], _: None) -> tuple[tuple, None]:
        update, opt_state = optimizer.update(jax.grad(loss)(state[0]), state[1])
        return (state[0] + update, opt_state), None

    start = jnp.zeros((z.shape[1], active.shape[1]), z.dtype)
    rows = jax.lax.scan(step, (start, optimizer.init(start)), length=steps)[0][0]
    kernel = scale * rows[:-1]
    return kernel, rows[-1] - mean @ kernel
