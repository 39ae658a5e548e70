"""Two cheap ways to a better start, before any gradient goes through a learner's steps."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cljax import data, losses, models
from experiments.meta_learning.learner import HEAD, HIDDEN

_TRAIN, _TEST = 24, 8  # examples of each class in an episode


def head_alone_loss(settings: dict[str, Any], model: models.Model, stream: data.Stream) -> Any:
    """The test loss with no step at all, and every task's rows fitted, the first's too.

    The rows are those of `least_squares_head`, from its dual form, which is smaller here.
    """

    def features(tasks: data.Tasks) -> tuple[jax.Array, jax.Array]:
        def one(i: jax.Array) -> tuple[jax.Array, jax.Array]:
            batch = tasks[i].batch(jnp.arange(max(tasks.sizes)))
            z = model.apply(settings["weights"], {}, batch.inputs, batch.task, None)[0].features
            return jnp.pad(z, ((0, 0), (0, 1)), constant_values=1), batch.labels

        return jax.vmap(one)(jnp.arange(len(tasks)))

    def rows(z: jax.Array, labels: jax.Array) -> jax.Array:
        gram = z @ z.T + jnp.exp(settings["logs"]["ridge"]) * len(z) * jnp.eye(len(z))
        return z.T @ jnp.linalg.solve(gram, jax.nn.one_hot(labels, stream.num_classes))

    head = jnp.exp(settings["logs"]["scale"]) * jax.vmap(rows)(*features(stream.train)).sum(0)
    z, labels = features(stream.test)
    logits, labels = (z @ head).reshape(labels.size, -1), labels.ravel()
    return losses.cross_entropy(logits, labels).mean()


def through_head_alone(
    settings: dict[str, Any], model: models.Model, images: jax.Array, steps: int
) -> dict[str, Any]:
    """Learns the weights, ridge and scale by `head_alone_loss`, on up to ten tasks at a time."""
    by_part = {"weights": optax.adamw(1e-3, weight_decay=1.0), "logs": optax.adam(0.02)}
    outer = outer_optimizer(by_part, steps)

    @jax.jit
    def step(settings: Any, state: Any, images: jax.Array, number: int) -> tuple[Any, Any]:
        key, tasks = jax.random.fold_in(jax.random.key(1), number), min(10, len(images) // 2)
        stream = data.sample(key, images, tasks, train=_TRAIN, test=_TEST)
        gradient = jax.grad(head_alone_loss)(settings, model, stream)
        updates, state = outer.update(gradient, state, settings)
        return optax.apply_updates(settings, updates), state

    state = outer.init(settings)
    for number in range(steps):
        settings, state = step(settings, state, images, number)
    return settings


def outer_optimizer(by_part: dict[str, Any], steps: int) -> optax.GradientTransformation:
    """Clipped, with a cosine decay. A gradient that is not finite is passed over."""
    parts = optax.partition(by_part, {name: name for name in by_part})
    decay = optax.scale_by_schedule(optax.cosine_decay_schedule(1.0, steps))
    return optax.apply_if_finite(optax.chain(optax.clip_by_global_norm(1.0), parts, decay), steps)


def with_spare_units(weights: Any, activity: float = 0.2, strength: float = 4.0) -> Any:
    """Gives each class of the first task, whose rows are never fitted, a unit of its own.

    The unit starts with no inputs and a small activity, and its class's row reads it alone. So the
    first task can be learnt without moving the features that the later tasks' rows are fitted to.
    """
    weights = jax.tree.map(np.array, weights)
    last, head = weights[HIDDEN[-1]], weights[HEAD]
    last["kernel"][:, :2], last["bias"][:2] = 0, activity
    head["kernel"][:], head["bias"][:] = 0, -strength * activity
    head["kernel"][:2, :2] = strength * np.eye(2)
    return jax.tree.map(jnp.asarray, weights)
