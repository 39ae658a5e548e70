"""How many directions a layer's activations really use."""

import jax
import jax.numpy as jnp
from jax.scipy.special import entr
from jax.typing import ArrayLike


def effective_rank(activations: ArrayLike) -> jax.Array:
    """exp(−Σ p ln p), with p the singular values over their sum (Roy and Vetterli, 2007).

    `activations` are [..., example, unit], and are not centred. If all are 0, so is the rank.

    >>> round(float(effective_rank(jnp.diag(jnp.array([2, 1, 1])))), 3)
    2.828
    """
    values = jnp.linalg.svd(jnp.asarray(activations) * 1.0, compute_uv=False)
    total = values.sum(-1, keepdims=True)
    return jnp.where(total[..., 0] == 0, 0, jnp.exp(entr(values / total).sum(-1)))
