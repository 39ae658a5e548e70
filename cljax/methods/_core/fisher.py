"""A task's Fisher under the learner's model, for each kind of problem."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax import curvature
from cljax._arrays import chunked_sum
from cljax._batch import completed
from cljax._devices import example_keys, example_positions, sum_over_devices
from cljax._errors import InputError
from cljax.data import Batch, Task
from cljax.typing import Params


class Network(NamedTuple):
    """What a Fisher needs of a learner."""

    params: Params
    logits: Callable[[Params, Batch], jax.Array]
    mask_inactive: Callable[[jax.Array, Batch], jax.Array]
    loss: Callable[[jax.Array, Batch], jax.Array]  # each example's mean over its targets


def task_fisher(
    network: Network, task: Task, kind: str, full: bool, key: jax.Array, axis_name: str | None
) -> Params:
    """Carries out `Context.fisher`."""

    def logits(params: Params, places: jax.Array) -> jax.Array:
        batch = task.batch(places)
        return network.mask_inactive(network.logits(params, batch), batch)

    if full and not task.problem.has_classes:
        raise InputError(f"The full Fisher needs classes, and {task.problem.name} has none.")
    gaussian = task.problem.likelihood == "gaussian"
    if not gaussian and not task.problem.has_classes:
        return _squared_gradients(network, task, kind, key, axis_name)
    diagonal = functools.partial(curvature.diagonal_fisher, regression=gaussian)
    return (curvature.full_fisher if full else diagonal)(
        logits,
        network.params,
        jnp.arange(task.capacity),
        task.labels,
        kind=kind,
        key=key,
        mask=task.mask,
        weights=task.weights,
        axis_name=axis_name,
    )


def _squared_gradients(
    network: Network, task: Task, kind: str, key: jax.Array, axis_name: str | None
) -> Params:
    """A loss's empirical Fisher is the exact one of a Gaussian whose mean is that loss."""
    problem = task.problem
    kinds = ["empirical", "sampled"] if problem.likelihood == "categorical" else ["empirical"]
    if kind not in kinds:
        known = " or ".join(kinds)
        raise InputError(f"The only Fisher of {problem.name} is {known}, not {kind}.")

    def loss(params: Params, places: jax.Array) -> jax.Array:
        batch = task.batch(places)
        logits = network.logits(params, batch)
        if kind == "sampled":
            keys = example_keys(key, example_positions(task.capacity, axis_name)[places])
            drawn = jax.vmap(jax.random.categorical)(keys, logits)
            batch = batch._replace(labels=jnp.where(batch.labels < 0, batch.labels, drawn))
        return (network.loss(logits, batch) * problem.count_targets(batch))[:, None]

    def count(places: jax.Array, valid: jax.Array) -> jax.Array:
        """Weighs the examples, and their real targets."""
        batch = completed(task.batch(places))
        counts = jnp.stack([batch.mask, problem.count_targets(batch)])
        return jnp.sum(counts * batch.weight[None], 1, float, where=valid[None])

    per_example = curvature.diagonal_fisher(
        loss,
        network.params,
        jnp.arange(task.capacity),
        kind="exact",
        regression=True,
        mask=task.mask,
        weights=task.weights,
        axis_name=axis_name,
    )
    if problem.count is None:
        return per_example
    examples, targets = sum_over_devices(chunked_sum(count, task.capacity, 1024), axis_name)
    per_target = optax.tree.scale(examples / jnp.where(targets == 0, 1, targets), per_example)
    return optax.tree.cast_like(per_target, per_example)
