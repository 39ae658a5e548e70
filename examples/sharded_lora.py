"""LoRA with EWC on a model that is sharded over a 2 × 2 mesh, in a loop of your own.

JAX_NUM_CPU_DEVICES=4 python sharded_lora.py
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import PartitionSpec as P

from cljax import curvature, data, optim

WIDTH, RANK = 256, 16


def weights() -> tuple[Any, Any]:
    """The frozen matrices, which stand for pretrained ones, and an adapter for each."""
    rng = np.random.default_rng(0)

    def drawn(shape: tuple[int, int], spec: P, scale: float = 1.0) -> jax.Array:
        return jax.device_put(scale * rng.normal(size=shape) / shape[0] ** 0.5, spec)

    frozen = drawn((64, WIDTH), P(None, "model")), drawn((WIDTH, 10), P("model", None))
    first = {"down": drawn((64, RANK), P()), "up": drawn((RANK, WIDTH), P(None, "model"), 0)}
    second = {"down": drawn((WIDTH, RANK), P("model", None)), "up": drawn((RANK, 10), P(), 0)}
    return frozen, (first, second)


def network(frozen: Any, adapters: Any, x: jax.Array) -> jax.Array:
    """The hidden units are divided, so the second layer says where its sums go."""
    (first, second), x = adapters, x.reshape(len(x), -1)
    hidden = jax.nn.relu(x @ frozen[0] + x @ first["down"] @ first["up"])
    by_example = P(jax.typeof(x).sharding.spec[0], None)
    base, low = (jnp.dot(hidden, w, out_sharding=by_example) for w in (frozen[1], second["down"]))
    return base + low @ second["up"]


def loss(frozen: Any, adapters: Any, batch: data.Batch) -> jax.Array:
    logits = network(frozen, adapters, batch.inputs)
    return optax.softmax_cross_entropy(logits, jax.nn.one_hot(batch.labels, 10))


def train(strength: float, tasks: list[list[data.Batch]], tests: list[data.Batch]) -> float:
    """Gives the mean accuracy on all tasks at the end."""
    frozen, adapters = weights()
    tx = optax.chain(optim.ewc(strength), optax.adamw(1e-2))
    opt_state = tx.init(adapters)  # as small as the adapters, and sharded as they are

    @jax.jit(donate_argnums=(1, 2))
    def step(frozen: Any, adapters: Any, opt_state: Any, batch: data.Batch) -> Any:
        gradients = jax.grad(lambda a: loss(frozen, a, batch).mean(where=batch.mask))(adapters)
        updates, opt_state = tx.update(gradients, opt_state, adapters)
        return optax.apply_updates(adapters, updates), opt_state

    for batches in jax.device_put(tasks, P("data")):
        for batch in batches * 10:
            adapters, opt_state = jax.block_until_ready(step(frozen, adapters, opt_state, batch))
        fisher = curvature.squared_gradients(lambda a, b: loss(frozen, a, b), adapters, batches)
        opt_state = optim.consolidate(opt_state, adapters, fisher)
    right = [network(frozen, adapters, test.inputs).argmax(1) == test.labels for test in tests]
    return float(np.mean(right))


def main() -> dict[str, float]:
    stream = data.permuted(data.load("digits"), 2)
    tasks = [list(task.batches(jax.random.key(0), 64)) for task in stream.train]
    tests = [task.batch(jnp.arange(task.size)) for task in stream.test]
    with jax.set_mesh(jax.make_mesh((2, 2), ("data", "model"))):
        accuracies = {"plain": train(0.0, tasks, tests), "EWC": train(100.0, tasks, tests)}
    for name, accuracy in accuracies.items():
        print(f"{name}: {accuracy:.1%} on both tasks at the end")
    return accuracies


if __name__ == "__main__":
    main()
