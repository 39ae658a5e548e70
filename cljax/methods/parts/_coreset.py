"""Chooses weighted examples whose gradients add up to those of all."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

_RIDGE = 0.5
_DELAY = 64  # so many updates of rank one are applied to the matrix as one product


def match_gradients(
    gram: jax.Array, weights: jax.Array, groups: jax.Array, quota: jax.Array, most: int
) -> jax.Array:
    """Non-negative orthogonal matching pursuit, in every group at once.

    It seeks the v ≥ 0 that minimises ‖Σ_i weights_i g_i − Σ_i v_i g_i‖² + ½ ‖v‖² in each group,
    with at most the group's quota of entries above 0.

    Args:
      gram: The inner products of the g_i.
      weights: One an example, and 0 for padding.
      groups: Each example's group.
      quota: For each example, its group's.
      most: A bound on the sum of the groups' quotas.
    """
    together = (groups[:, None] == groups[None]) & jnp.outer(weights > 0, weights > 0)
    gram = jnp.where(together, gram, 0)
    target = jnp.matmul(gram, weights, precision="highest")
    # The choice has no derivative. The weights of the chosen ones have.
    chosen = _pursue(*jax.lax.stop_gradient((gram, target)), groups, quota)
    rows = jnp.argsort(~chosen, stable=True)[:most]
    system = jnp.where(jnp.outer(chosen[rows], chosen[rows]), gram[rows[:, None], rows[None]], 0)
    fitted = jnp.linalg.solve(_with_ridge(system), jnp.where(chosen, target, 0)[rows])
    return jnp.where(chosen, jnp.zeros_like(target).at[rows].set(fitted), 0)


def _with_ridge(gram: jax.Array) -> jax.Array:
    return gram + _RIDGE * jnp.eye(len(gram), dtype=gram.dtype)


class _Pursuit(NamedTuple):
    values: jax.Array  # a chosen example's weight, and for another the gain of choosing it
    chosen: jax.Array
    tried: jax.Array  # each may come once, so the pursuit ends
    moved: jax.Array  # whether the last step changed anything


def _pursue(gram: jax.Array, target: jax.Array, groups: jax.Array, quota: jax.Array) -> jax.Array:
    """Which examples are chosen.

    No step solves the system anew. An example comes or goes by a pivot on its diagonal entry (the
    sweep operator: Goodnight, 1979), which clears its row and column and subtracts a matrix of
    rank one. All groups share that product, since no entry between two groups is ever used.
    """
    size = len(groups)
    places, groups = jnp.arange(size), jnp.searchsorted(jnp.sort(groups), groups)

    def first_largest(scores: jax.Array, among: jax.Array) -> jax.Array:
        """Gives each example the index of its group's best, or `size` where there is none."""
        best = jax.ops.segment_max(jnp.where(among, scores, -jnp.inf), groups, size)[groups]
        found = jnp.where(among & (scores == best), places, size)
        return jax.ops.segment_min(found, groups, size)[groups]

    def next_pivots(state: _Pursuit) -> jax.Array:
        """Drops each group's most negative weight, or with none adds its best new example."""
        goes = first_largest(-state.values, state.chosen & (state.values < 0))
        has_room = jax.ops.segment_sum(state.chosen * 1, groups, size)[groups] < quota
        comes = first_largest(state.values, has_room & ~state.tried & (state.values > 0))
        return jnp.where(goes < size, goes, comes)

    def advance(carry: tuple[_Pursuit, jax.Array]) -> tuple[_Pursuit, jax.Array]:
        state, matrix = carry

        def step(i: jax.Array, now: Any) -> Any:
            """The present matrix is `matrix`, where it is `kept`, less `left` `right`ᵀ."""
            state, kept, left, right = now
            pivots = next_pivots(state)
            moves, own, k = pivots < size, pivots == places, jnp.minimum(pivots, size - 1)
            column = jnp.where(kept & kept[k], matrix[k, places], 0) - jnp.sum(left * right[k], 1)
            # But for rounding, the entry of one that comes is at least the ridge.
            pivot = jnp.where(state.chosen[k], column[k], jnp.maximum(column[k], _RIDGE))
            column = jnp.where(own, jnp.where(state.chosen, 1, -1), column * moves)
            scaled = column / jnp.where(moves, pivot, 1)
            values = jnp.where(own, 0, state.values) - scaled * state.values[k]
            left, right = (
                x.at[jnp.where(own, places, size)].set(0, mode="drop").at[:, i].set(new)
                for x, new in ((left, column), (right, scaled))
            )
            state = _Pursuit(values, state.chosen ^ own, state.tried | own, own.any())
            return state, kept & ~own, left, right

        none = jnp.zeros_like(target, shape=(size, _DELAY))
        start = state, jnp.ones_like(state.chosen), none, none
        state, kept, left, right = jax.lax.fori_loop(0, _DELAY, step, start)
        update = jnp.matmul(left, right.T, precision="highest")
        return state, jnp.where(jnp.outer(kept, kept), matrix, 0) - update

    nobody = jnp.zeros_like(target, bool)
    start = _Pursuit(target, nobody, nobody, ~nobody.any()), _with_ridge(gram)
    return jax.lax.while_loop(lambda carry: carry[0].moved, advance, start)[0].chosen
