"""Adds EWC, or replay, to a plain optax loop. Each of three tasks shuffles the digits' pixels."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import optax
from sklearn.datasets import load_digits

from cljax import buffers, curvature, optim

X, Y = load_digits(return_X_y=True)
TASKS = [X[:, np.random.default_rng(t).permutation(64)] / 16 for t in range(3)]
TRAIN, TEST = np.split(np.random.default_rng(0).permutation(len(Y)), [1440])


def network(params: Any, x: Any) -> jax.Array:
    return jax.nn.relu(x @ params["hidden"]) @ params["head"]


def loss(params: Any, batch: Any) -> jax.Array:
    """One value an example."""
    return optax.softmax_cross_entropy_with_integer_labels(network(params, batch[0]), batch[1])


def batches(x: np.ndarray, epochs: int = 1) -> Iterator[Any]:
    return ((x[rows], Y[rows]) for rows in np.split(TRAIN, 45) * epochs)


def train(ewc: bool = False, replay: bool = False) -> float:
    """Gives the mean accuracy on all tasks at the end."""
    rng = np.random.default_rng(0)
    params = {"hidden": rng.normal(size=(64, 64)) / 8, "head": rng.normal(size=(64, 10)) / 8}
    tx = optax.adamw(1e-2)
    if ewc:
        tx = optax.chain(optim.ewc(100.0), tx)
    opt_state, key = tx.init(params), jax.random.key(0)
    buffer = buffers.Reservoir.empty(200, next(batches(TASKS[0])))

    @jax.jit
    def step(params: Any, opt_state: Any, buffer: Any, key: Any, batch: Any) -> Any:
        key, for_replay = jax.random.split(key)
        if replay:
            batch, buffer = buffer.replay(batch, for_replay)
        gradients = jax.grad(lambda params: loss(params, batch).mean())(params)
        updates, opt_state = tx.update(gradients, opt_state, params)
        return optax.apply_updates(params, updates), opt_state, buffer, key

    for x in TASKS:
        for batch in batches(x, epochs=10):
            params, opt_state, buffer, key = step(params, opt_state, buffer, key, batch)
        if ewc:
            fisher = curvature.squared_gradients(loss, params, batches(x))
            opt_state = optim.consolidate(opt_state, params, fisher)
    return float(np.mean([network(params, x[TEST]).argmax(1) == Y[TEST] for x in TASKS]))


def main() -> dict[str, float]:
    accuracies = {"plain": train(), "EWC": train(ewc=True), "replay": train(replay=True)}
    for name, accuracy in accuracies.items():
        print(f"{name}: {accuracy:.1%} on all tasks at the end")
    return accuracies


if __name__ == "__main__":
    main()
