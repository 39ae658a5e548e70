"""Chooses weighted examples whose gradients add up to those of all."""

from typing import Any

import jax
import jax.numpy as jnp

from cljax._arrays import ranks_within

_RIDGE = 0.5


def match_gradients(
    gram: jax.Array, weights: jax.Array, groups: jax.Array, quota: jax.Array
) -> jax.Array:
    """Non-negative orthogonal matching pursuit, in every group at once.

    It seeks the v ≥ 0 that minimises ‖Σ_i weights_i g_i − Σ_i v_i g_i‖² + ½ ‖v‖² in each group,
    with at most the group's quota of entries above 0.

    Args:
      gram: The inner products of the g_i.
      weights: One an example, and 0 for padding.
      groups: Each example's group.
      quota: For each example, its group's.
    """
    together = (groups[:, None] == groups[None]) & jnp.outer(weights > 0, weights > 0)
    gram = jnp.where(together, gram, 0)
    target = jnp.matmul(gram, weights, precision="highest")
    # The choice has no derivative. The weights of the chosen ones have.
    chosen = _pursue(*jax.lax.stop_gradient((gram, target)), groups, quota)
    return _fit(gram, target, chosen)


def _fit(gram: jax.Array, target: jax.Array, chosen: jax.Array) -> jax.Array:
    system = jnp.where(jnp.outer(chosen, chosen), gram, 0)
    system += _RIDGE * jnp.eye(len(gram), dtype=gram.dtype)
    return jnp.where(chosen, jnp.linalg.solve(system, jnp.where(chosen, target, 0)), 0)


def _pursue(gram: jax.Array, target: jax.Array, groups: jax.Array, quota: jax.Array) -> jax.Array:
    def next_choice(chosen: jax.Array, tried: jax.Array, v: jax.Array) -> jax.Array:
        """In each group, the most negative weight goes. With none, the best new example comes."""
        together = groups[:, None] == groups[None]
        leaves = (v < 0) & (ranks_within(groups, v) == 0)
        gain = jnp.where(tried, 0, target - jnp.matmul(gram, v, precision="highest"))
        has_room = jnp.sum(together & chosen[None], 1) < quota
        comes = has_room & (gain > 0) & (ranks_within(groups, -gain) == 0)
        return (chosen & ~leaves) | (comes & ~(together & leaves[None]).any(1))

    def advance(state: Any) -> Any:
        _, chosen, tried = state
        tried |= chosen  # each may come once, so the loop ends
        return chosen, next_choice(chosen, tried, _fit(gram, target, chosen)), tried

    none = jnp.zeros_like(target, bool)
    return jax.lax.while_loop(lambda s: (s[0] != s[1]).any(), advance, (~none, none, none))[1]
