"""Equilibrium Fisher Control (de Haan et al., arXiv:2602.04542), as a mechanism."""

import jax

from cljax import checks, curvature
from cljax.data import Task
from cljax.methods import (
    Context,
    Entry,
    Mechanism,
    Step,
    conditions,
    efc_consolidate,
    efc_rule,
)
from cljax.methods.parts import Anchor, is_by_layer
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
    """Replaces backpropagation by `efc_rule`. That and `efc_equilibrium` have the arguments.

    The anchor is the latest task's end. Each task's diagonal Fisher, of the kind `fisher`, is
    scaled to the norm of the sum so far and added to it. A step reports the share of its examples
    that "converged" and their mean number of "sweeps". If few converge, try damping, more
    `max_steps`, or a lower `beta` or `proportional`.

    The paper's results rest on a head that is fitted and never trained. That method is

    >>> import optax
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
        batch = step.batch
        gradient, found = efc_rule(
            step.model,
            step.params,
            batch,
            state,
            update=update,
            beta=beta,
            target_rate=target_rate,
            gain=gain,
            controller=controller,
            proportional=proportional,
            leak=leak,
            active=step.active(batch.task),
            tol=tol,
            max_steps=max_steps,
            damping=damping,
            anderson=anderson,
            quorum=quorum,
            model_state=step.model_state,
            axis_name=step.axis_name,
        )
        loss = step.loss(found.logits, batch)
        report = {"loss": loss, "converged": found.converged, "sweeps": found.steps}
        return gradient, {k: step.mean(x.astype(loss.dtype), batch.mask) for k, x in report.items()}

    def end_task(state: Anchor, task: Task, context: Context) -> Anchor:
        return efc_consolidate(state, context.params, context.fisher(task, fisher))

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
