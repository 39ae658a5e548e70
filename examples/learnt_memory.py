"""Learns ten synthetic images, and their weights, that replace a replay buffer.

The first task is the digits, and the second has the same digits with shuffled pixels. One stored
image of each class joins every batch of the second. The images are learnt before it comes, by
gradients through whole runs in which other shuffles stand in for it.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cljax import data, losses, methods, models

STEPS, BATCH, UPDATES = 100, 32, 600  # of a task, and of the memory
STREAM = data.split(data.load("digits"), num_tasks=1, validation=0.2)
METHOD = methods.learner(models.mlp(10, (32,), activation="tanh"), optax.sgd(0.5))


def examples(tasks: Any) -> data.Batch:
    return tasks[0].batch(jnp.arange(tasks.sizes[0]))


TRAIN, VALIDATION, TEST = map(examples, (STREAM.train, STREAM.validation, STREAM.test))


def shuffled(key: jax.Array, x: jax.Array) -> jax.Array:
    return jax.random.permutation(key, x.reshape(len(x), -1), 1).reshape(x.shape)


def both_tasks(memory: Any, key: jax.Array, scored: data.Batch) -> jax.Array:
    """Trains on both, and gives [task, example, class]: the logits of the `scored` examples."""
    for_weights, for_pixels, for_rows = jax.random.split(key, 3)
    rows = jax.random.randint(for_rows, (2, STEPS, BATCH), 0, len(TRAIN.labels))
    images, log_weights = memory

    def first(state: Any, rows: jax.Array) -> Any:
        return METHOD.step(state, data.Batch(TRAIN.inputs[rows], TRAIN.labels[rows]), key)

    def second(state: Any, rows: jax.Array) -> Any:
        batch = data.Batch(
            jnp.concatenate([shuffled(for_pixels, TRAIN.inputs[rows]), images]),
            jnp.concatenate([TRAIN.labels[rows], jnp.arange(10)]),
            weight=jnp.concatenate([jnp.ones(BATCH), jnp.exp(log_weights)]),
        )
        return METHOD.step(state, batch, key)

    state = METHOD.begin_task(METHOD.init(for_weights, STREAM.spec), STREAM.train[0], key)
    state = jax.lax.scan(second, jax.lax.scan(first, state, rows[0])[0], rows[1])[0]
    views = scored.inputs, shuffled(for_pixels, scored.inputs)
    return jnp.stack([METHOD.predict(state, x) for x in views])


@jax.jit
def learnt(memory: Any, rates: Any) -> Any:
    """Descends on the last training loss. `rates` are the images' and the weights'."""
    schedule = optax.cosine_decay_schedule(1.0, UPDATES)
    adam = optax.chain(optax.clip_by_global_norm(0.01), optax.adam(schedule))  # some runs are wild

    def last_loss(memory: Any, key: jax.Array) -> jax.Array:
        return losses.cross_entropy(both_tasks(memory, key, TRAIN), TRAIN.labels[None]).mean()

    def update(carry: Any, key: jax.Array) -> Any:
        moves, opt_state = adam.update(jax.grad(last_loss)(carry[0], key), carry[1])
        return (optax.tree.add(carry[0], optax.tree.mul(rates, moves)), opt_state), None

    keys = jax.random.split(jax.random.key(0), UPDATES)
    return jax.lax.scan(update, (memory, adam.init(memory)), keys)[0][0]


@jax.jit
def accuracies(memory: Any, scored: data.Batch) -> jax.Array:
    """Of both tasks together, for 20 other seeds and shuffles."""
    keys = jax.random.split(jax.random.key(1), 20)
    logits = jax.lax.map(lambda key: both_tasks(memory, key, scored), keys)
    return (logits.argmax(-1) == scored.labels[None, None]).mean((1, 2))


def main() -> dict[str, float]:
    """The real images are the best of ten draws on validation data, and have learnt weights too."""
    rng, ones = np.random.default_rng(0), jnp.zeros(10)
    members = [np.flatnonzero(TRAIN.labels == label) for label in range(10)]
    draws = [TRAIN.inputs[np.array([rng.choice(own) for own in members])] for _ in range(10)]
    real = max(draws, key=lambda images: float(accuracies((images, ones), VALIDATION).mean()))
    means = jnp.stack([TRAIN.inputs[own].mean(0) for own in members])
    memories = {
        "no memory": (real, ones - jnp.inf),
        "ten real images": learnt((real, ones), (0.0, 0.05)),
        "ten class means": learnt((means, ones), (0.0, 0.05)),
        "ten learnt images": learnt((means, ones), (0.05, 0.05)),
    }
    found = {name: accuracies(memory, TEST) for name, memory in memories.items()}
    for name, by_seed in found.items():
        print(f"{name}: {by_seed.mean():.1%} ± {100 * by_seed.std(ddof=1):.1f} on both tests")
    return {name: float(by_seed.mean()) for name, by_seed in found.items()}


if __name__ == "__main__":
    main()
