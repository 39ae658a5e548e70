"""Shrink and perturb (Ash and Adams, 2020, arXiv:1910.08475), for optax."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax import checks
from cljax._arrays import widened_copy
from cljax._batching import when
from cljax._trees import leaves_like
from cljax.optim._penalty import require_params
from cljax.typing import Params, Scalar


class ShrinkPerturbState(NamedTuple):
    steps: jax.Array
    moments: jax.Array  # of the first parameters


def shrink_perturb(
    shrink: Scalar = 1e-4,
    perturb: Scalar = 1e-3,
    every: int = 1,
    *,
    initializer: Callable[[jax.Array], Params] | None = None,
    key: jax.Array | None = None,
) -> optax.GradientTransformation:
    """After `every` steps, changes the update so that it ends at (1 − shrink) θ + perturb · ξ.

    It goes after the optimiser in a chain, and keeps a network able to learn. It knows no tasks.

    Args:
      initializer: `initializer(key)` gives ξ: fresh parameters. By default ξ is normal, and each
        array has the mean and the deviation that it had in `init`.
      key: Each step's is folded from it. By default it is that of seed 0.
    """
    checks.number("shrink", shrink, most=1)
    checks.number("perturb", perturb)
    if not isinstance(every, jax.Array):  # as `optax.inject_hyperparams` makes it
        checks.count("every", every)

    def init(params: Params) -> ShrinkPerturbState:
        return ShrinkPerturbState(jnp.int32(0), moments_of(params))

    def update(
        updates: Params, state: ShrinkPerturbState, params: Params = None
    ) -> tuple[Params, ShrinkPerturbState]:
        require_params("shrink_perturb", params)
        steps = jnp.asarray(optax.safe_increment(state.steps))

        def changed() -> Params:
            own = jax.random.fold_in(jax.random.key(0) if key is None else key, steps)
            if initializer is None:
                fresh = normal_like(own, params, state.moments)
            else:
                fresh = leaves_like(params, initializer(own), "The initializer's result")
            moved = optax.tree.add(widened_copy(params), updates)
            return optax.tree.sub(shrunk_and_perturbed(moved, fresh, shrink, perturb), params)

        return when(steps % every == 0, changed, updates, masked=True), state._replace(steps=steps)

    return optax.GradientTransformation(init, update)


def shrunk_and_perturbed(params: Params, fresh: Params, shrink: Scalar, perturb: Scalar) -> Params:
    """(1 − shrink) θ + perturb · `fresh`. The paper applies it once, between two tasks."""
    return optax.tree.add_scale(optax.tree.scale(1 - shrink, params), perturb, fresh)


def moments_of(params: Params) -> jax.Array:
    """[leaf, 2]: each array's mean and deviation. One of 0 has a derivative of 0."""
    leaves = jax.tree.leaves(widened_copy(params))
    means, squares = (jnp.array([fn(x) for x in leaves], float) for fn in (jnp.mean, jnp.var))
    deviations = jnp.where(squares > 0, jnp.sqrt(jnp.where(squares > 0, squares, 1)), 0)
    return jnp.stack([means, deviations], 1)


def normal_like(key: jax.Array, params: Params, moments: jax.Array) -> Params:
    """Stands in for an initialiser that is not known, with a normal draw of these moments."""
    leaves, structure = jax.tree.flatten(params)

    def drawn(i: int, x: jax.Array) -> jax.Array:
        noise = jax.random.normal(jax.random.fold_in(key, i), jnp.shape(x), jnp.float32)
        return (moments[i, 0] + moments[i, 1] * noise).astype(jnp.result_type(x))

    return jax.tree.unflatten(structure, [drawn(i, x) for i, x in enumerate(leaves)])
