"""Equilibrium Fisher Control (de Haan et al., arXiv:2602.04542), as a mechanism."""

import jax
import jax.numpy as jnp
import optax

from cljax import checks, curvature
from cljax.data import Task
from cljax.methods import (
    Context,
    Entry,
    Equilibrium,
    Mechanism,
    Step,
    conditions,
    efc_equilibrium,
    efc_gradient,
    efc_target,
)
from cljax.methods.parts import Anchor, direction_and_norm, is_by_layer
from cljax.typing import Params, Scalar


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
    derivative is not found adds nothing to it, and counts as not converged.

    The anchor is the latest task's end. Each task's diagonal Fisher, of the kind `fisher`, is
    scaled to the norm of the sum so far and added to it. A step reports the share of its examples
    that "converged" and their mean number of "sweeps". If few converge, try damping, more
    `max_steps`, or a lower `beta` or `proportional`.

    The paper's results rest on a head that is fitted and never trained. That method is

    >>> from cljax import methods, models
    >>> head = methods.least_squares_head(), methods.freeze_head()
    >>> method = methods.learner(
    ...     models.mlp(10, (1000, 1000)), optax.adam(3e-5), efc(), *head, restart_optimizer=True
    ... )
    """
    for one in beta if is_by_layer(beta) else [beta]:
        checks.number("beta", one)
    checks.number("target_rate", target_rate, positive=True, most=1)
    checks.choice("gain", gain, ("bounded", "exp"))
    checks.choice("controller", controller, ("proportional", "newton", "one-shot"))
    checks.number("proportional", proportional, positive=True)
    checks.number("leak", leak, positive=True)
    checks.choice("update", update, ("local", "implicit"))
    checks.choice("fisher", fisher, curvature.FISHER_KINDS)
    checks.number("tol", tol)
    checks.count("max_steps", max_steps)
    checks.number("damping", damping, most=0.999)
    checks.count("anderson", anderson, least=0)
    checks.number("quorum", quorum, positive=True, most=1)

    def rule(state: Anchor, step: Step) -> tuple[Params, dict[str, jax.Array]]:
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
            target = efc_target(logits, batch.labels, target_rate, active)
            (gradient, pull), found = jax.grad(settle, (0, 1), has_aux=True)(step.params, target)
            # The effort depends on the target only through the solve, so a lost one leaves 0.
            lost = (found.effort > 0) & (pull == 0).all(1)
            found = found._replace(converged=found.converged & ~lost)
        loss = step.loss(found.logits, batch)
        report = {"loss": loss, "converged": found.converged, "sweeps": found.steps}
        return gradient, {k: step.mean(x.astype(loss.dtype), batch.mask) for k, x in report.items()}

    def end_task(state: Anchor, task: Task, context: Context) -> Anchor:
        direction, size = direction_and_norm(context.fisher(task, fisher))
        old_size = direction_and_norm(state.fisher)[1]
        size = jnp.where(old_size > 0, old_size, size)
        total = optax.tree.add_scale(state.fisher, size, direction)
        return Anchor(total, context.params)

    return Mechanism(
        "efc",
        init=lambda spec, context: Anchor.empty(context),
        rule=rule,
        end_task=end_task,
        needs_classes=True,
    )


_ITERATES = conditions.one_of("controller", "proportional", "newton")
_HAS_A_PLAIN_PASS = (
    "a step with a backward pass or batch statistics",
    lambda config: config["model"] not in ("mlp", "convnet"),
)

ENTRIES = [
    Entry(
        "efc",
        "equilibrium Fisher control",
        efc,
        defaults={"head": "frozen", "head_init": "least-squares"},
        hyperparameter="beta",
        applies={
            "beta": conditions.stages(2),
            "fisher": [conditions.stages(2), conditions.nonzero("beta")],
            "proportional": conditions.one_of("controller", "proportional"),
            "leak": conditions.one_of("controller", "newton", "one-shot"),
            **dict.fromkeys(("tol", "max_steps", "damping", "anderson", "quorum"), _ITERATES),
            "bfloat16": _HAS_A_PLAIN_PASS,
        },
        # With ten classes in a task, more examples circle than the quorum allows, and every step
        # would take all of max_steps.
        untuned={"learning_rate": 5e-4, "beta": 0.1, "max_steps": 20},
        small={"tol": 1e-13, "quorum": 1.0, "target_rate": 0.3},
    )
]
