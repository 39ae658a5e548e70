"""Scores of one example's logits."""

import jax
import jax.numpy as jnp

from cljax import checks, losses


def top_k_accuracy(logits: jax.Array, labels: jax.Array, k: int = 5) -> jax.Array:
    """1 for each example whose label is among its `k` largest logits, and otherwise 0.

    A tie goes to the lower class, as in `argmax`. A class that is masked is never among them. A
    logit that is NaN gives NaN.

    >>> top_k_accuracy(jnp.array([[3.0, 2, 1], [3, 2, 1]]), jnp.array([1, 2]), k=2).tolist()
    [1.0, 0.0]
    """
    checks.count("k", k)
    if logits.ndim > 2:  # a sequence's, by position
        return jax.vmap(lambda z, y: top_k_accuracy(z, y, k))(logits, labels)
    own = jnp.take_along_axis(logits, labels[:, None], 1)
    earlier = jnp.arange(logits.shape[1])[None] < labels[:, None]
    ahead = jnp.sum((logits > own) | ((logits == own) & earlier), 1)
    masked = own[:, 0] <= losses.mask_logits(logits[:, 0], jnp.array(False))
    return jnp.where(jnp.isfinite(logits.max(1)), (ahead < k) & ~masked, jnp.nan)
