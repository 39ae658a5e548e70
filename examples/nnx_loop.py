"""Adds EWC to an NNX loop. The step is the usual one, and `nnx.Optimizer` needs no more."""

from typing import Any

import jax
import numpy as np
import optax
from flax import nnx

from cljax import curvature, data, optim


class Network(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.hidden, self.head = nnx.Linear(64, 64, rngs=rngs), nnx.Linear(64, 10, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.head(self.dropout(nnx.relu(self.hidden(x.reshape(len(x), -1)))))


def loss(model: Network, batch: data.Batch) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(model(batch.inputs), batch.labels)


@nnx.jit
def step(model: Network, optimizer: nnx.Optimizer, batch: data.Batch) -> None:
    optimizer.update(model, nnx.grad(lambda m: loss(m, batch).mean(where=batch.mask))(model))


def end_task(model: Network, optimizer: nnx.Optimizer, batches: Any) -> None:
    """The Fisher is taken in evaluation mode, of the parameters alone."""
    model.eval()
    graph, params, *rest = nnx.split(model, nnx.Param, ...)
    fisher = curvature.squared_gradients(
        lambda params, batch: loss(nnx.merge(graph, params, *rest), batch), params, batches
    )
    optimizer.opt_state = optim.consolidate(optimizer.opt_state, params, fisher)


def train(strength: float) -> float:
    """Gives the mean accuracy on all tasks at the end."""
    stream, model = data.permuted(data.load("digits"), 3), Network(nnx.Rngs(0))
    tx = optax.chain(optim.ewc(strength), optax.adamw(1e-2))
    optimizer = nnx.Optimizer(model, tx, wrt=nnx.Param)
    for task in stream.train:
        model.train()
        for epoch in range(10):
            for batch in task.batches(jax.random.key(epoch), 64):
                step(model, optimizer, batch)
        end_task(model, optimizer, task.batches(jax.random.key(0), 256))
    tests = (task.batch(jax.numpy.arange(task.size)) for task in stream.test)
    return float(np.mean([model(test.inputs).argmax(1) == test.labels for test in tests]))


def main() -> dict[str, float]:
    accuracies = {"plain": train(0.0), "EWC": train(100.0)}
    for name, accuracy in accuracies.items():
        print(f"{name}: {accuracy:.1%} on all tasks at the end")
    return accuracies


if __name__ == "__main__":
    main()
