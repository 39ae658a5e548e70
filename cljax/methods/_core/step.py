"""The one training step."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax

from cljax._arrays import same_form, with_dependency
from cljax._errors import InputError
from cljax.methods._core.context import Step
from cljax.methods._core.gradients import differentiate, each_batch, step_for_hook
from cljax.methods._core.hooks import for_hook, hook_result, subkey, with_hook
from cljax.methods._core.interface import Mechanism, State
from cljax.methods._core.moments import reset_moments
from cljax.optim._ages import with_ages
from cljax.typing import Params, PyTree


def training_step(
    mechanisms: Sequence[Mechanism], state: State, step: Step
) -> tuple[State, dict[str, jax.Array]]:
    """Moves the parameters once, and calls each hook in the order that `Mechanism` lists."""
    states, optimizer = dict(state.mechanisms), step.optimizer
    step = dataclasses.replace(step, batch=_augmented(step, "", step.batch))
    sampled = {
        name: _augmented(step, name, hook(states.get(name), for_hook(step, name, "sample")))
        for name, hook in with_hook(mechanisms, "sample")
    }
    gradients, objective_gradient, info, outputs, model_state = differentiate(
        mechanisms, states, step, sampled
    )

    def seen_by(name: str, hook: str, **fields: Any) -> Step:
        return step_for_hook(step, name, hook, sampled, outputs, **fields)

    def if_trainable(new: PyTree, old: PyTree) -> PyTree:
        for name, hook in with_hook(mechanisms, "trainable"):
            new = jax.tree.map(_where, hook(states.get(name), old, step), new, old)
        return new

    def unfrozen(gradient: Params) -> Params:
        return if_trainable(gradient, optax.tree.zeros_like(gradient))

    step = dataclasses.replace(step, gradient=objective_gradient, unfrozen=unfrozen)
    gradients = unfrozen(gradients)
    for name, hook in with_hook(mechanisms, "gradients"):
        gradients = hook(states.get(name), gradients, seen_by(name, "gradients"))
    step = dataclasses.replace(step, whole_gradient=gradients)
    probe = step.batch
    for name, hook in with_hook(mechanisms, "probe"):
        probe = hook(states.get(name), seen_by(name, "probe"))

    def probed(params: Params) -> jax.Array:
        return step.layout.rows(step.probabilities(probe, if_trainable(params, state.params)))

    ages = []
    for name, hook in with_hook(mechanisms, "ages"):
        ages += hook(states.get(name), seen_by(name, "ages"))
    updates, opt_state = with_ages(optimizer, ages).update(
        gradients,
        state.opt_state,
        state.params,
        value=info["loss"],
        grad=gradients,
        task=step.task,
        outputs=probed,
        outputs_mask=step.layout.real_rows(probe),
        axis_name=step.axis_name,
    )
    # A gradient of 0 does not freeze a weight: momentum and weight decay would still move it.
    params = if_trainable(optax.apply_updates(state.params, updates), state.params)
    for name, hook in with_hook(mechanisms, "correct"):
        moved = seen_by(name, "correct", params=params, update=optax.tree.sub(params, state.params))
        old = states.get(name), params
        states[name], params = hook_result(hook(old[0], moved), old, f"{name}.correct")
        params = if_trainable(params, state.params)

    step = dataclasses.replace(step, params=params, update=optax.tree.sub(params, state.params))
    for name, hook in with_hook(mechanisms, "reset"):
        mask = hook(states.get(name), seen_by(name, "reset"))
        opt_state = reset_moments(opt_state, optimizer.init(params), params, mask)
    for name, hook in with_hook(mechanisms, "statistics"):
        new = hook(states.get(name), model_state, seen_by(name, "statistics"))
        model_state = same_form(new, model_state, f"{name}.statistics")
    original = step.original._replace(mask=with_dependency(info["loss"], step.original.mask))
    for name, hook in with_hook(mechanisms, "observe"):
        new = hook(states.get(name), seen_by(name, "observe", original=original))
        states[name] = same_form(new, states.get(name), f"The state of {name}")
    for name, hook in with_hook(mechanisms, "report"):
        scalars = _checked_report(name, hook(states.get(name), seen_by(name, "report")), info)
        info |= step.average(scalars)
    return state._replace(
        params=params,
        model_state=if_trainable(model_state, state.model_state),
        opt_state=same_form(opt_state, state.opt_state, "The optimiser's state"),
        mechanisms={name: states[name] for name in state.mechanisms},
    ), info


def _checked_report(name: str, report: Any, so_far: dict[str, jax.Array]) -> dict[str, jax.Array]:
    if not isinstance(report, dict) or any(jnp.ndim(x) for x in report.values()):
        raise InputError(f"{name}.report must give a dict of scalars, got {report!r}.")
    if taken := report.keys() & so_far.keys():
        raise InputError(f"{name} reports {min(taken)!r}, which the step reports already.")
    return {key: jnp.asarray(x, so_far["loss"].dtype) for key, x in report.items()}


def _augmented(step: Step, name: str, batches: Any) -> Any:
    return each_batch(
        name, batches, lambda n, b: step.augmented(b, subkey(step.key, f"{n}.augment"))
    )


def _where(mask: Any, new: PyTree, old: PyTree) -> PyTree:
    if isinstance(mask, bool):
        return new if mask else old
    return jnp.where(jnp.broadcast_to(mask, new.shape), new, old)
