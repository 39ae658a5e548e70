"""A task's Fisher under the learner's model, for each kind of problem."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax import curvature
from cljax._arrays import chunked_sum
from cljax._batch import completed
from cljax._devices import as_varying, example_keys, example_positions, sum_over_devices
from cljax._errors import InputError
from cljax._factored_logits import Logits
from cljax.curvature._examples import Examples, chunk_for
from cljax.curvature._kronecker import factors_of
from cljax.data import Batch, Task
from cljax.models import Output
from cljax.models._model import lean_logits
from cljax.typing import Params


class Network(NamedTuple):
    """What a Fisher needs of a learner."""

    params: Params
    forward: Callable[[Params, Batch], Output]
    mask_inactive: Callable[[jax.Array, Batch], jax.Array]
    loss: Callable[[Logits, Batch], jax.Array]  # each example's mean over its targets


_FORMS: dict[str, Callable[..., Any]] = {
    "diagonal": curvature.diagonal_fisher,
    "kronecker": curvature.kronecker_fisher,
    "full": curvature.full_fisher,
}


def task_fisher(
    network: Network, task: Task, kind: str, form: str, key: jax.Array, axis_name: str | None
) -> Any:
    """Carries out `Context.fisher` and `Context.kronecker_fisher`."""

    def logits(params: Params, places: jax.Array) -> jax.Array:
        batch = task.batch(places)
        return network.mask_inactive(network.forward(params, batch).logits, batch)

    gaussian = task.problem.likelihood == "gaussian"
    if not gaussian and not task.problem.has_classes:
        return _of_loss(network, task, kind, form, key, axis_name)
    return _FORMS[form](
        logits,
        network.params,
        jnp.arange(task.capacity),
        task.labels,
        kind=kind,
        key=key,
        mask=task.mask,
        weights=task.weights,
        axis_name=axis_name,
        **{"regression": True} if gaussian else {},
    )


def task_moments(network: Network, task: Task, axis_name: str | None) -> curvature.KroneckerFactors:
    """Carries out `Context.input_moments`."""
    return factors_of(
        lambda params, places: network.forward(params, task.batch(places)).logits,
        as_varying(network.params, axis_name),
        Examples(task.mask, None, "exact", None, task.mask, axis_name, weights=task.weights),
        inputs_only=True,
    )


def _of_loss(
    network: Network, task: Task, kind: str, form: str, key: jax.Array, axis_name: str | None
) -> Any:
    """A loss's empirical Fisher is the exact one of a Gaussian whose mean is that loss."""
    problem = task.problem
    kinds = ["empirical", "sampled"] if problem.likelihood == "categorical" else ["empirical"]
    if kind not in kinds:
        known = " or ".join(kinds)
        raise InputError(f"The only Fisher of {problem.name} is {known}, not {kind}.")

    def loss(params: Params, places: jax.Array) -> jax.Array:
        batch = task.batch(places)
        output = network.forward(params, batch)
        if kind == "sampled":
            keys = example_keys(key, example_positions(task.capacity, axis_name)[places])
            drawn = jax.vmap(jax.random.categorical)(keys, output.logits)
            batch = batch._replace(labels=jnp.where(batch.labels < 0, batch.labels, drawn))
        # Kronecker factors need the head's gradient as one product.
        logits = output.logits if form == "kronecker" else lean_logits(output)
        return (network.loss(logits, batch) * problem.count_targets(batch))[:, None]

    def count(places: jax.Array, valid: jax.Array) -> jax.Array:
        """Weighs the examples, and their real targets."""
        batch = completed(task.batch(places))
        counts = jnp.stack([batch.mask, problem.count_targets(batch)])
        return jnp.sum(counts * batch.weight[None], 1, float, where=valid[None])

    chunk = None
    if problem.is_sequence and form == "diagonal":  # its activations count too, not only gradients
        chunk = problem.layout.examples_at_once(chunk_for(optax.tree.size(network.params)))
    per_example = _FORMS[form](
        loss,
        network.params,
        jnp.arange(task.capacity),
        kind="exact",
        regression=True,
        mask=task.mask,
        weights=task.weights,
        chunk_size=chunk,
        axis_name=axis_name,
    )
    if problem.count is None:
        return per_example
    examples, targets = sum_over_devices(chunked_sum(count, task.capacity, 1024), axis_name)
    per_target = optax.tree.scale(examples / jnp.where(targets == 0, 1, targets), per_example)
    if form == "kronecker":  # the scale is G's alone
        per_target = per_target._replace(inputs=per_example.inputs)
    return optax.tree.cast_like(per_target, per_example)
