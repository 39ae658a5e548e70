"""A step's gradient, from one pass over the new and the sampled examples, or by microbatch."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax._arrays import floats_as, length, same_form, take
from cljax._devices import shard_batch
from cljax._errors import InputError
from cljax._factored_logits import FactoredLogits
from cljax.data import Batch
from cljax.methods._core.classes import visible_task_ids
from cljax.methods._core.context import Step
from cljax.methods._core.hooks import for_hook, subkey, with_hook
from cljax.methods._core.interface import Mechanism
from cljax.methods._core.microbatches import joined, microbatch, stackable
from cljax.models._model import Output, lean_logits, with_factors
from cljax.typing import Params, PyTree

NEW = ""  # the new examples' name, beside those of the mechanisms that sample


class Gradients(NamedTuple):
    whole: Params
    objective: Params  # without any mechanism's terms
    info: dict[str, jax.Array]
    outputs: dict[str, Any]  # the model's, by name
    model_state: PyTree


def differentiate(
    mechanisms: Sequence[Mechanism], states: dict[str, PyTree], step: Step, sampled: dict[str, Any]
) -> Gradients:
    """Takes the gradient of the objective, and of every mechanism's loss and penalty."""

    def dropout_keys(name: str, batch: Batch) -> jax.Array:
        return step.example_keys(subkey(step.key, f"{name}.dropout"), length(batch.inputs))

    batches = {NEW: step.batch, **sampled}
    keys = {name: each_batch(name, own, dropout_keys) for name, own in batches.items()}
    on_data = _in_one_pass if step._accumulate == 1 else _accumulate_gradients
    found = on_data(mechanisms, states, step, batches, keys)
    for name, hook in with_hook(mechanisms, "penalty"):
        value, gradient = jax.value_and_grad(hook, 1)(states.get(name), step.params)
        info = found.info | {"loss": found.info["loss"] + value}
        found = found._replace(whole=optax.tree.add(found.whole, gradient), info=info)
    return found


def each_batch(name: str, batches: Any, fn: Callable[[str, Batch], Any]) -> Any:
    """Applies `fn` to one batch or to each in a list, with a name to fold its keys by."""
    if isinstance(batches, list):
        return [fn(f"{name}.{i}", batch) for i, batch in enumerate(batches)]
    return fn(name, batches)


def step_for_hook(
    step: Step,
    name: str,
    hook: str,
    sampled: dict[str, Any],
    outputs: dict[str, Any],
    **fields: Any,
) -> Step:
    own = {"sampled": sampled.get(name), "sampled_output": outputs.get(name)}
    return for_hook(step, name, hook, output=outputs[NEW], **own, **fields)


def _in_one_pass(
    mechanisms: Sequence[Mechanism],
    states: dict[str, PyTree],
    step: Step,
    batches: dict[str, Any],
    keys: dict[str, Any],
    shares: dict[str, jax.Array] | None = None,
) -> Gradients:
    """`shares` say how much of each whole batch these are. A term takes that of its own batch."""
    rules = list(with_hook(mechanisms, "rule"))
    objectives = list(with_hook(mechanisms, "objective"))
    terms = list(with_hook(mechanisms, "loss"))

    def on_data(params: Params, whole: bool) -> tuple[jax.Array, Any]:
        outputs, model_state = _shared_forward(step, params, batches, keys)

        def call(name: str, hook: Any) -> jax.Array:
            own = step_for_hook(step, name, "loss", batches, outputs, params=params)
            return hook(states.get(name), own)

        values = [(name, call(name, hook)) for name, hook in objectives + (terms if whole else [])]
        if not rules and not objectives:
            losses = step.loss(lean_logits(outputs[NEW]), step.batch)
            values.append((NEW, step.mean(losses, step.batch.mask)))
        scaled = (x * shares.get(name, shares[NEW]) if shares else x for name, x in values)
        total = sum(scaled, jnp.zeros((), outputs[NEW].logits.dtype))
        return total, (outputs, _each_output(lean_logits, outputs), model_state)

    # The compiler drops whichever of these passes no hook reads.
    local = step.varying(step.params)
    with_gradient = jax.value_and_grad(on_data, has_aux=True)
    (loss, (outputs, logits, model_state)), gradients = with_gradient(local, True)
    outputs = _each_output(with_factors, outputs, logits)  # which a transform leaves behind
    alone = with_gradient(local, False)[1] if terms and not rules else None
    info = {"loss": loss}
    for name, hook in rules:
        alone, report = hook(states.get(name), for_hook(step, name, "rule", params=local))
        gradients = optax.tree.add(gradients, alone) if terms else alone
        info = {**report, "loss": loss + report["loss"]}
    gradients, alone, info, model_state = step.average((gradients, alone, info, model_state))
    model_state = same_form(model_state, step.model_state, "The model's state")
    return Gradients(gradients, gradients if alone is None else alone, info, outputs, model_state)


def _accumulate_gradients(
    mechanisms: Sequence[Mechanism],
    states: dict[str, PyTree],
    step: Step,
    batches: dict[str, Any],
    keys: dict[str, Any],
) -> Gradients:
    """A term that makes its own pass is taken once, and that pass is divided instead."""
    if listed := [name for name, own in batches.items() if isinstance(own, list)]:
        raise InputError(f"{listed[0]} samples several batches, so accumulate must be 1.")
    count = min(step._accumulate, max(map(length, batches.values())))  # more would be empty

    sharing = [m._replace(loss=None) if m.own_pass else m for m in mechanisms]

    def targets(batch: Batch) -> jax.Array:
        weights = step._count_targets(batch) * (1 if batch.weight is None else batch.weight)
        return step.sum(jnp.sum(weights, dtype=float, where=batch.mask))

    def part(name: str, number: jax.Array) -> tuple[Any, ...]:
        """Gives the examples, their keys, and their share of the real targets."""
        (batch, own_keys), real = microbatch((batches[name], keys[name]), number, count)
        batch = batch._replace(mask=batch.mask & real)
        whole = targets(batches[name])
        return batch, own_keys, targets(batch) / jnp.where(whole == 0, 1, whole)

    def add(carry: Any, number: jax.Array) -> tuple[Any, dict[str, Any]]:
        totals, model_state = carry
        cut = {name: part(name, number) for name in batches}
        own, own_keys, shares = ({name: x[i] for name, x in cut.items()} for i in range(3))
        now = dataclasses.replace(step, batch=own[NEW], model_state=model_state)
        found = _in_one_pass(sharing, states, now, own, own_keys, shares)
        added = optax.tree.add(totals, (found.whole, found.objective, found.info))
        outputs = {name: stackable(output) for name, output in found.outputs.items()}
        return (optax.tree.cast_like(added, totals), found.model_state), outputs

    def other() -> Output:
        return _shared_forward(step, step.params, batches, keys)[0][NEW]

    # The compiler drops the outputs, which are large, unless a later hook reads them.
    zeros = optax.tree.zeros_like(step.params)
    start = (zeros, zeros, {"loss": jnp.zeros(())}), step.model_state
    ((whole, alone, info), model_state), outputs = jax.lax.scan(add, start, jnp.arange(count))
    outputs = {name: joined(own, length(batches[name]), other) for name, own in outputs.items()}
    for name, hook in with_hook([m for m in mechanisms if m.own_pass], "loss"):

        def term(params: Params, name: str = name, hook: Any = hook) -> jax.Array:
            return hook(states.get(name), for_hook(step, name, "loss", params=params))

        value, gradient = step.average(jax.value_and_grad(term)(step.varying(step.params)))
        whole, info = optax.tree.add(whole, gradient), info | {"loss": info["loss"] + value}
    return Gradients(whole, alone, info, outputs, model_state)


def _each_output(fn: Callable[..., Any], outputs: dict[str, Any], *more: Any) -> Any:
    return jax.tree.map(fn, outputs, *more, is_leaf=lambda x: hasattr(x, "logits"))


def _shared_forward(
    step: Step, params: Params, batches: dict[str, Any], keys: dict[str, Any]
) -> tuple[dict[str, Any], PyTree]:
    """One training-mode pass over the new examples and the sampled ones."""
    parts: list[tuple[PyTree, jax.Array, jax.Array]] = []

    def join(own_keys: jax.Array, batch: Batch) -> slice:
        start = sum(length(part) for part in parts)
        parts.append((batch.inputs, visible_task_ids(step.classes, batch.task), own_keys))
        return slice(start, start + length(batch.inputs))

    slices = {name: jax.tree.map(join, keys[name], own) for name, own in batches.items()}
    examples = shard_batch(jax.tree.map(lambda *xs: jnp.concatenate(xs), *parts))
    if step._bfloat16_model is None:
        output, model_state = step.model.apply(params, step.model_state, *examples)
    else:
        params, examples = floats_as(jnp.bfloat16, (params, examples))
        output, model_state = step._bfloat16_model.apply(params, step.model_state, *examples)

    def cut(part: slice) -> Output:
        wide = output if step._bfloat16_model is None else floats_as(jnp.float32, output)
        own = shard_batch(take(wide, part))
        if isinstance(logits := lean_logits(output), FactoredLogits):
            logits = logits._replace(features=shard_batch(logits.features[part]))
        return with_factors(own, logits)

    return jax.tree.map(cut, slices), model_state
