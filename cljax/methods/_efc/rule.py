"""All that EFC does in a step and at a task's end, as plain functions."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax

from cljax import checks
from cljax._batch import completed
from cljax._devices import count_devices, relative_weights, sum_over_devices
from cljax._meshes import with_auto_axes_like
from cljax._trees import leaves_like
from cljax.data import Batch
from cljax.methods._efc.circuit import Circuit
from cljax.methods._efc.equilibrium import Equilibrium, efc_equilibrium, efc_gradient, efc_target
from cljax.models._nnx import arrays_of, is_nnx
from cljax.optim import Quadratic
from cljax.optim._quadratic import direction_and_norm
from cljax.typing import Params, Scalar

Q = TypeVar("Q", bound=Quadratic)


def efc_rule(
    model: Any,
    params: Params,
    batch: Batch,
    memory: Quadratic,
    *,
    update: str = "local",
    target_rate: Scalar = 0.01,
    **options: Any,
) -> tuple[Params, Equilibrium]:
    """Gives what EFC hands the optimiser in place of a gradient, and the equilibrium behind it.

    >>> from flax import nnx
    >>> from cljax import data, optim
    >>> rngs = nnx.Rngs(0)
    >>> model = nnx.Sequential(nnx.Linear(4, 8, rngs=rngs), nnx.relu, nnx.Linear(8, 2, rngs=rngs))
    >>> params, batch = nnx.state(model, nnx.Param), data.Batch(jnp.eye(4), jnp.arange(4) % 2)
    >>> gradient, found = efc_rule(model, params, batch, optim.Quadratic.zeros(params))
    >>> gradient["layers"][0]["kernel"].shape, bool(found.converged.all())
    ((4, 8), True)

    Args:
      model: As in `efc_equilibrium`, as are `params` and `target_rate`.
      batch: Its inputs and labels, with any mask and weights.
      memory: `optim.Quadratic.zeros(params)` at first, and then what `efc_consolidate` gives.
      update: "local" is `efc_gradient`, as in the authors' code. "implicit" is the gradient of the
        mean ‖ψ‖² through the equilibrium, with the target held still. An example whose derivative
        is not found adds nothing to it, and counts as not converged.
      **options: The others of `efc_equilibrium`.
    """
    checks.choice("update", update, ("local", "implicit"))
    options |= {"target_rate": target_rate}
    if is_nnx(model):
        options = {"model_state": arrays_of(model)[1]} | options
    arrays = {  # which must not reach an explicit mesh by a closure
        name: x
        for name, x in options.items()
        if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(x))
    }

    def rule(params: Params, batch: Batch, memory: Quadratic, arrays: dict[str, Any]) -> Any:
        given = options | arrays | memory._asdict() | {"mask": batch.mask}
        return {"local": _local, "implicit": _implicit}[update](model, params, batch, given)

    return with_auto_axes_like(params, rule, params, completed(batch), memory, arrays)


def efc_consolidate(memory: Q, params: Params, fisher: Params) -> Q:
    """Ends a task: anchors at `params`, and adds its Fisher, scaled to the norm of the old sum."""
    direction, size = direction_and_norm(leaves_like(memory.fisher, fisher, "fisher"))
    old_size = direction_and_norm(memory.fisher)[1]
    scaled = optax.tree.scale(jnp.where(old_size > 0, old_size, size), direction)
    return memory.move(leaves_like(memory.anchor, params, "params"), scaled)


def _local(
    model: Any, params: Params, batch: Batch, options: dict[str, Any]
) -> tuple[Params, Equilibrium]:
    found = efc_equilibrium(model, params, batch.inputs, batch.labels, **options)
    shared = {name: options.get(name) for name in ("mask", "model_state", "axis_name")}
    return efc_gradient(model, params, batch.inputs, found, weights=batch.weight, **shared), found


def _implicit(
    model: Any, params: Params, batch: Batch, options: dict[str, Any]
) -> tuple[Params, Equilibrium]:
    axis_name = options.get("axis_name")
    count = jnp.maximum(sum_over_devices(batch.mask.sum(), axis_name), 1)

    def effort(params: Params, target: jax.Array) -> tuple[jax.Array, Equilibrium]:
        given: Any = options | {"target": target, "strict": False}
        found = efc_equilibrium(model, params, batch.inputs, batch.labels, **given)
        weights = relative_weights(batch.weight, batch.mask, axis_name, found.effort.dtype)
        return jnp.sum(weights * found.effort) * count_devices(axis_name) / count, found

    # A stop_gradient on the target would hide it from a hypergradient too.
    with jax.default_matmul_precision("highest"):
        state = options.get("model_state")
        logits = Circuit(model, params, state, batch.inputs, None, None, 0, "exp").free.r[-1]
    target = efc_target(logits, batch.labels, options["target_rate"], options.get("active"))
    (gradient, pull), found = jax.grad(effort, (0, 1), has_aux=True)(params, target)
    # The effort depends on the target only through the solve, so a lost one leaves 0.
    lost = (found.effort > 0) & (batch.weight > 0) & (pull == 0).all(1)
    return gradient, found._replace(converged=found.converged & ~lost)
