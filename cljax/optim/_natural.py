"""The natural gradient (Amari, 1998): HCGD's problem with the KL divergence, solved outright."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from cljax import checks
from cljax._arrays import select
from cljax._devices import as_varying, sum_over_devices
from cljax._errors import InputError
from cljax.typing import Params, Scalar


def natural_gradient(
    damping: Scalar = 0.1, steps: int = 10
) -> optax.GradientTransformationExtraArgs:
    """Begins a chain, and turns the gradient g into (F + damping · I)⁻¹ g.

    F is the exact Fisher, the mean of Jᵀ diag(1/p) J, of the probabilities p that `outputs` gives.
    `update` takes the arguments that `hcgd`'s does, but for `grad`.

    >>> optimizer = optax.chain(natural_gradient(0.1), optax.sgd(0.05))

    Args:
      damping: Added to F's diagonal.
      steps: Of conjugate gradients. Each is a pass forward and back.
    """
    checks.number("damping", damping, positive=True)
    checks.count("steps", steps)

    def update(
        updates: Params,
        state: optax.EmptyState,
        params: Params = None,
        *,
        outputs: Callable[[Params], jax.Array] | None = None,
        outputs_mask: jax.Array | None = None,
        axis_name: str | None = None,
        **extra: Any,
    ) -> tuple[Params, optax.EmptyState]:
        if params is None or outputs is None:
            raise InputError(
                "natural_gradient needs update(gradients, state, params, outputs=lambda p: ...)."
            )
        if not jax.tree.leaves(params):
            return updates, state
        local = as_varying(params, axis_name)
        p, push = jax.linearize(outputs, local)
        pull = jax.linear_transpose(push, local)
        mask = jnp.ones(len(p), bool) if outputs_mask is None else outputs_mask
        count = jnp.maximum(sum_over_devices(mask.sum(), axis_name), 1)
        # A class's share of F vanishes with its probability, so those near underflow are left out.
        possible = p > jnp.finfo(p.dtype).eps ** 2
        weights = select(mask, jnp.where(possible, 1 / jnp.where(possible, p, 1), 0), 0) / count

        def product(v: Params) -> Params:
            (own,) = pull((weights * push(as_varying(v, axis_name))).astype(p.dtype))
            return optax.tree.add_scale(sum_over_devices(own, axis_name), damping, v)

        return _solve(product, optax.tree.cast_like(updates, params), steps), state

    return optax.GradientTransformationExtraArgs(optax.init_empty_state, update)


def _solve(product: Callable[[Params], Params], b: Params, steps: int) -> Params:
    """Conjugate gradients from 0, stopped early.

    `jax.scipy`'s would be differentiated as if it had converged, and `shard_map` could not tell
    that its result is replicated.
    """
    first = optax.tree.vdot(b, b)
    enough = (10 * jnp.finfo(first.dtype).eps) ** 2 * first

    def step(carry: Any, _: None) -> tuple[Any, None]:
        x, residual, direction, size = carry
        image, done = product(direction), size <= enough
        length = jnp.where(done, 0, size / jnp.where(done, 1, optax.tree.vdot(direction, image)))
        x = optax.tree.add_scale(x, length, direction)
        residual = optax.tree.add_scale(residual, -length, image)
        new = optax.tree.vdot(residual, residual)
        turn = jnp.where(done, 0, new / jnp.where(done, 1, size))
        return (x, residual, optax.tree.add_scale(residual, turn, direction), new), None

    return jax.lax.scan(step, (optax.tree.zeros_like(b), b, b, first), length=steps)[0][0]
