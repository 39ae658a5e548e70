"""The one training step."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax

from cljax._arrays import floats_as, length, same_form, take, waiting_for
from cljax._devices import (
    as_varying,
    example_keys,
    example_positions,
    mean_over_devices,
    shard_batch,
)
from cljax._errors import InputError
from cljax._types import Params, PyTree
from cljax.data import Batch
from cljax.methods._core.context import Step
from cljax.methods._core.hooks import having, subkey, view
from cljax.methods._core.interface import Mechanism, State
from cljax.methods._core.moments import reset_moments


def training_step(
    mechanisms: Sequence[Mechanism], state: State, step: Step
) -> tuple[State, dict[str, jax.Array]]:
    """Moves the parameters once, and calls each hook in the order that `Mechanism` lists."""
    states, optimizer = dict(state.mechanisms), step.optimizer
    step = dataclasses.replace(step, batch=_augmented(step, "", step.batch))
    sampled = {
        name: _augmented(step, name, hook(states.get(name), view(step, name, "sample")))
        for name, hook in having(mechanisms, "sample")
    }
    gradients, objective_gradient, info, outputs, model_state = _differentiate(
        mechanisms, states, step, sampled
    )

    def seen_by(name: str, hook: str, **fields: Any) -> Step:
        return _step_for_hook(step, name, hook, sampled, outputs, **fields)

    def if_trainable(new: PyTree, old: PyTree) -> PyTree:
        for name, hook in having(mechanisms, "trainable"):
            new = jax.tree.map(_where, hook(states.get(name), old, step), new, old)
        return new

    def unfrozen(gradient: Params) -> Params:
        return if_trainable(gradient, optax.tree.zeros_like(gradient))

    step = dataclasses.replace(step, gradient=objective_gradient, unfrozen=unfrozen)
    gradients = unfrozen(gradients)
    for name, hook in having(mechanisms, "gradients"):
        gradients = hook(states.get(name), gradients, seen_by(name, "gradients"))
    step = dataclasses.replace(step, whole_gradient=gradients)
    probe = step.batch
    for name, hook in having(mechanisms, "probe"):
        probe = hook(states.get(name), seen_by(name, "probe"))
    updates, opt_state = optax.with_extra_args_support(optimizer).update(
        gradients,
        state.opt_state,
        state.params,
        value=info["loss"],
        grad=gradients,
        task=step.task,
        outputs=lambda params: step.probabilities(probe, if_trainable(params, state.params)),
        outputs_mask=probe.mask,
        axis_name=step.axis_name,
    )
    # A gradient of 0 does not freeze a weight: momentum and weight decay would still move it.
    params = if_trainable(optax.apply_updates(state.params, updates), state.params)
    for name, hook in having(mechanisms, "correct"):
        moved = seen_by(name, "correct", params=params, update=optax.tree.sub(params, state.params))
        old = states.get(name), params
        states[name], params = same_form(hook(old[0], moved), old, f"{name}.correct")
        params = if_trainable(params, state.params)

    step = dataclasses.replace(step, params=params, update=optax.tree.sub(params, state.params))
    for name, hook in having(mechanisms, "reset"):
        mask = hook(states.get(name), seen_by(name, "reset"))
        opt_state = reset_moments(opt_state, optimizer.init(params), params, mask)
    original = step.original._replace(mask=waiting_for(info["loss"], step.original.mask))
    for name, hook in having(mechanisms, "observe"):
        new = hook(states.get(name), seen_by(name, "observe", original=original))
        states[name] = same_form(new, states.get(name), f"The state of {name}")
    for name, hook in having(mechanisms, "report"):
        scalars = _checked_report(name, hook(states.get(name), seen_by(name, "report")), info)
        info |= mean_over_devices(scalars, step.axis_name)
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


def _differentiate(
    mechanisms: Sequence[Mechanism],
    states: dict[str, PyTree],
    step: Step,
    sampled: dict[str, Any],
) -> tuple[Params, Params, dict[str, jax.Array], dict[str, Any], PyTree]:
    """The whole gradient, the objective's alone, the report, the outputs and the model's state."""
    rules = list(having(mechanisms, "rule"))
    objectives = list(having(mechanisms, "objective"))
    terms = list(having(mechanisms, "loss"))

    def on_data(params: Params, whole: bool) -> tuple[jax.Array, Any]:
        outputs, model_state = _shared_forward(step, params, sampled)

        def call(name: str, hook: Any) -> jax.Array:
            return hook(
                states.get(name),
                _step_for_hook(step, name, "loss", sampled, outputs, params=params),
            )

        values = [call(*pair) for pair in objectives + (terms if whole else [])]
        if not rules and not objectives:
            values.append(step.mean(step.loss(outputs[""].logits, step.batch), step.batch.mask))
        return sum(values, jnp.zeros((), outputs[""].logits.dtype)), (outputs, model_state)

    # The compiler drops whichever of these passes no hook reads.
    local = as_varying(step.params, step.axis_name)
    differentiate = jax.value_and_grad(on_data, has_aux=True)
    (loss, (outputs, model_state)), gradients = differentiate(local, True)
    alone = differentiate(local, False)[1] if terms and not rules else None
    info = {"loss": loss}
    for name, hook in rules:
        alone, report = hook(states.get(name), view(step, name, "rule", params=local))
        gradients = optax.tree.add(gradients, alone) if terms else alone
        info = {**report, "loss": loss + report["loss"]}
    gradients, alone, info, model_state = mean_over_devices(
        (gradients, alone, info, model_state), step.axis_name
    )
    alone = gradients if alone is None else alone

    for name, hook in having(mechanisms, "penalty"):
        value, gradient = jax.value_and_grad(hook, 1)(states.get(name), step.params)
        gradients, info["loss"] = optax.tree.add(gradients, gradient), info["loss"] + value
    model_state = same_form(model_state, step.model_state, "The model's state")
    return gradients, alone, info, outputs, model_state


def _each(name: str, batches: Any, fn: Callable[[str, Batch], Any]) -> Any:
    """`fn` of one batch or of each in a list, with a name to fold its keys by."""
    if isinstance(batches, list):
        return [fn(f"{name}.{i}", batch) for i, batch in enumerate(batches)]
    return fn(name, batches)


def _augmented(step: Step, name: str, batches: Any) -> Any:
    return _each(name, batches, lambda n, b: step.augmented(b, subkey(step.key, f"{n}.augment")))


def _shared_forward(
    step: Step, params: Params, sampled: dict[str, Any]
) -> tuple[dict[str, Any], PyTree]:
    """One training-mode pass over the new examples, which are keyed "", and the sampled ones."""
    parts: list[tuple[PyTree, jax.Array, jax.Array]] = []

    def join(name: str, batch: Batch) -> slice:
        start, size = sum(length(part) for part in parts), length(batch.inputs)
        places = example_positions(size, step.axis_name)
        keys = example_keys(subkey(step.key, f"{name}.dropout"), places)
        parts.append((batch.inputs, jnp.where(step.classes.task_given, batch.task, 0), keys))
        return slice(start, start + size)

    slices = {name: _each(name, own, join) for name, own in {"": step.batch, **sampled}.items()}
    joined = shard_batch(jax.tree.map(lambda *xs: jnp.concatenate(xs), *parts))
    if step._bfloat16_model is None:
        output, model_state = step.model.apply(params, step.model_state, *joined)
    else:
        params, joined = floats_as(jnp.bfloat16, (params, joined))
        output, model_state = step._bfloat16_model.apply(params, step.model_state, *joined)
        output = floats_as(jnp.float32, output)
    return jax.tree.map(lambda part: take(output, part), slices), model_state


def _step_for_hook(
    step: Step,
    name: str,
    hook: str,
    sampled: dict[str, Any],
    outputs: dict[str, Any],
    **fields: Any,
) -> Step:
    own = {"sampled": sampled.get(name), "sampled_output": outputs.get(name)}
    return view(step, name, hook, output=outputs[""], **own, **fields)


def _where(mask: Any, new: PyTree, old: PyTree) -> PyTree:
    if isinstance(mask, bool):
        return new if mask else old
    return jnp.where(jnp.broadcast_to(mask, new.shape), new, old)
