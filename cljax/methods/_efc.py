"""Equilibrium Fisher Control (de Haan et al., arXiv:2602.04542), as a mechanism."""

import jax
import jax.numpy as jnp
import optax

from cljax import _checks, curvature
from cljax._types import Params, Scalar
from cljax.data import Task
from cljax.methods._context import Context, Step
from cljax.methods._equilibrium import GAINS, efc_equilibrium, efc_gradient
from cljax.methods._ewc import Anchored, unanchored, unit
from cljax.methods._interface import Mechanism


def efc(
    beta: Scalar = 1.0,
    target_rate: Scalar = 0.01,
    *,
    gain: str = "bounded",
    proportional: Scalar = 2.0,
    fisher: str = "empirical",
    tol: Scalar = 1e-4,
    max_steps: int = 500,
    damping: Scalar = 0.0,
    anderson: int = 0,
    quorum: Scalar = 0.99,
) -> Mechanism:
    """Replaces backpropagation by `efc_gradient` at `efc_equilibrium`, which has the arguments.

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
    _checks.number("proportional", proportional, positive=True)
    _checks.choice("fisher", fisher, curvature._KINDS)
    _checks.number("tol", tol)
    _checks.count("max_steps", max_steps)
    _checks.number("damping", damping, most=0.999)
    _checks.count("anderson", anderson, least=0)
    _checks.number("quorum", quorum, positive=True, most=1)

    def rule(state: Anchored, step: Step) -> tuple[Params, dict[str, jax.Array]]:
        batch = step.batch
        network = step.model, step.params, batch.inputs
        shared = {"mask": batch.mask, "model_state": step.model_state, "axis_name": step.axis_name}
        equilibrium = efc_equilibrium(
            *network,
            batch.labels,
            fisher=state.fisher,
            anchor=state.anchor,
            beta=beta,
            target_rate=target_rate,
            gain=gain,
            proportional=proportional,
            active=step.active(batch.task),
            tol=tol,
            max_steps=max_steps,
            damping=damping,
            anderson=anderson,
            quorum=quorum,
            **shared,
        )
        loss = step.loss(equilibrium.logits, batch)
        report = {"loss": loss, "converged": equilibrium.converged, "sweeps": equilibrium.steps}
        means = {name: step.mean(x.astype(loss.dtype), batch.mask) for name, x in report.items()}
        return efc_gradient(*network, equilibrium, **shared), means

    def end_task(state: Anchored, task: Task, context: Context) -> tuple[Anchored, Params]:
        direction, size = unit(context.fisher(task, fisher))
        old_size = unit(state.fisher)[1]
        size = jnp.where(old_size > 0, old_size, size)
        total = optax.tree.add_scale(state.fisher, size, direction)
        return Anchored(total, context.params), context.params

    return Mechanism("efc", init=unanchored, rule=rule, end_task=end_task)
