"""Equilibrium Fisher Control (de Haan et al., arXiv:2602.04542), as a mechanism."""

import jax
import jax.numpy as jnp
import optax

from cljax import _checks
from cljax._types import Params, Scalar
from cljax.curvature._examples import KINDS
from cljax.data import Task
from cljax.methods._circuit import GAINS
from cljax.methods._context import Context, Step
from cljax.methods._controllers import CONTROLLERS
from cljax.methods._equilibrium import Equilibrium, efc_equilibrium, efc_gradient, nudged
from cljax.methods._ewc import Anchored, unanchored, unit
from cljax.methods._interface import Mechanism


def efc(
    beta: Scalar = 1.0,
    target_rate: Scalar = 0.01,
    *,
    gain: str = "bounded",
    controller: str = "proportional",
    proportional: Scalar = 2.0,
    leak: Scalar = 0.0017,
    update: str = "local",
    fisher: str = "empirical",
    tol: Scalar = 1e-4,
    max_steps: int = 500,
    damping: Scalar = 0.0,
    anderson: int = 0,
    quorum: Scalar = 0.99,
) -> Mechanism:
    """Replaces backpropagation by learning at `efc_equilibrium`, which has the arguments.

    The "local" `update` is `efc_gradient`, as in the authors' code. The "implicit" one is the
    gradient of the mean ‖ψ‖² through the equilibrium, with the target held still. An example whose
    derivative is not found within `max_steps` adds nothing to it.

    The anchor is the latest task's end. Each task's diagonal Fisher, of the kind `fisher`, is
    scaled to the norm of the sum so far and added to it. A step reports the share of its examples
    that "converged" and their mean number of "sweeps".

    The paper's results rest on a head that is fitted and never trained. That method is

    >>> from cljax import methods, models
    >>> head = methods.least_squares_head(), methods.freeze_head()
    >>> method = methods.learner(
    ...     models.mlp(10, (1000, 1000)), optax.adam(3e-5), efc(), *head, restart_optimizer=True
    ... )
    """
    _checks.number("beta", beta)
    _checks.number("target_rate", target_rate, positive=True, most=1)
    _checks.choice("gain", gain, GAINS)
    _checks.choice("controller", controller, CONTROLLERS)
    _checks.number("proportional", proportional, positive=True)
    _checks.number("leak", leak, positive=True)
    _checks.choice("update", update, ("local", "implicit"))
    _checks.choice("fisher", fisher, KINDS)
    _checks.number("tol", tol)
    _checks.count("max_steps", max_steps)
    _checks.number("damping", damping, most=0.999)
    _checks.count("anderson", anderson, least=0)
    _checks.number("quorum", quorum, positive=True, most=1)

    def rule(state: Anchored, step: Step) -> tuple[Params, dict[str, jax.Array]]:
        batch, active = step.batch, step.active(step.batch.task)
        shared = {"mask": batch.mask, "model_state": step.model_state, "axis_name": step.axis_name}

        def settle(params: Params, target: jax.Array | None) -> tuple[jax.Array, Equilibrium]:
            found = efc_equilibrium(
                step.model,
                params,
                batch.inputs,
                batch.labels,
                fisher=state.fisher,
                anchor=state.anchor,
                beta=beta,
                target_rate=target_rate,
                target=target,
                gain=gain,
                controller=controller,
                proportional=proportional,
                leak=leak,
                active=active,
                tol=tol,
                max_steps=max_steps,
                damping=damping,
                anderson=anderson,
                quorum=quorum,
                strict=update == "local",
                **shared,
            )
            return step.mean(found.effort, batch.mask), found

        if update == "local":
            _, found = settle(step.params, None)
            gradient = efc_gradient(step.model, step.params, batch.inputs, found, **shared)
        else:
            # A stop_gradient on the target would hide it from a hypergradient too.
            with jax.default_matmul_precision("highest"):
                logits = step.forward(batch.inputs, batch.task).logits
            target = nudged(logits, batch.labels, target_rate, active)
            gradient, found = jax.grad(settle, has_aux=True)(step.params, target)
        loss = step.loss(found.logits, batch)
        report = {"loss": loss, "converged": found.converged, "sweeps": found.steps}
        return gradient, {k: step.mean(x.astype(loss.dtype), batch.mask) for k, x in report.items()}

    def end_task(state: Anchored, task: Task, context: Context) -> tuple[Anchored, Params]:
        direction, size = unit(context.fisher(task, fisher))
        old_size = unit(state.fisher)[1]
        size = jnp.where(old_size > 0, old_size, size)
        total = optax.tree.add_scale(state.fisher, size, direction)
        return Anchored(total, context.params), context.params

    return Mechanism("efc", init=unanchored, rule=rule, end_task=end_task, needs_classes=True)
