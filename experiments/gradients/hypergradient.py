"""Tuning by the gradient of a validation loss, against a grid."""

import contextlib
import itertools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.optimize

from cljax import data, losses, methods, models, training
from experiments.common.records import Output, mean_and_deviation
from experiments.common.runs import SEARCH_SEED

BOUNDS = np.array([[-2.5, 0.0], [-1.0, 3.0]])  # log₁₀ of the rate and of the strength
STARTS = ([-2.0, 0.0], [-1.25, 1.0], [-2.0, 2.0])
GRADIENTS, OPTIONS = 10, {"epochs": 3, "batch_size": 32}


def train(logs: jax.Array, stream: data.Stream, seed: Any) -> tuple[jax.Array, jax.Array]:
    """The validation loss, and the test accuracy."""
    model = models.mlp(10, (64,), activation="tanh")
    method = methods.learner(model, optax.sgd(10 ** logs[0]), methods.ewc(10 ** logs[1]))
    result = training.train(method, stream, jax.random.key(seed), **OPTIONS)  # type: ignore[arg-type]
    held: Any = stream.validation
    batches = [task.batch(jnp.arange(size)) for task, size in zip(held, held.sizes, strict=True)]
    loss = [losses.cross_entropy(method.predict(result.state, b.inputs), b.labels) for b in batches]
    return jnp.concatenate(loss).mean(), result.metrics["average_accuracy"]


def compiled(fn: Callable[..., Any], stream: data.Stream) -> tuple[Any, dict[str, float]]:
    start = time.perf_counter()
    program: Any = jax.jit(fn).lower(np.zeros(2, np.float32), stream, 0).compile()
    cost = {"compile": time.perf_counter() - start}
    cost["MB"] = program.memory_analysis().temp_size_in_bytes / 1e6
    return lambda logs, seed=SEARCH_SEED: jax.device_get(
        program(np.float32(logs), stream, seed)
    ), cost


def grid(forward: Any, side: int) -> tuple[Any, int]:
    points = list(itertools.product(*(np.linspace(low, high, side) for low, high in BOUNDS)))
    return points[np.nanargmin([forward(point)[0] for point in points])], len(points)


def descend(backward: Any, start: list[float]) -> tuple[Any, int]:
    """L-BFGS on the loss's logarithm, which tames the cliff where SGD turns unstable."""
    tried: list[tuple[float, Any]] = []

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        if len(tried) == GRADIENTS:
            raise StopIteration
        (loss, _), slope = backward(logs)
        finite = np.isfinite([loss, *slope]).all()
        tried.append((loss if finite else np.inf, logs.copy()))
        return (np.log(loss), np.array(slope / loss, float)) if finite else (10.0, np.zeros(2))

    with contextlib.suppress(StopIteration):
        scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=BOUNDS)
    return min(tried, key=lambda pair: pair[0])[1], len(tried)


def main(out: Output) -> None:
    """Tunes EWC's rate and strength by the gradient of a validation loss, and by a grid.

    Domain-IL on the permuted digits, with a tanh network and SGD, so that the loss is smooth in
    both. Both searches minimise the same loss on one seed. Their choices are tested on five others.
    """
    records = out.records("hypergradient")
    stream = data.permuted(data.load("digits"), 5, validation=0.2)
    forward, one = compiled(train, stream)
    backward, other = compiled(jax.value_and_grad(train, has_aux=True), stream)
    print(records.cell("programs", lambda: {"run": one, "gradient": other}))
    searches: dict[str, Any] = {f"grid, {n} × {n}": (grid, forward, n) for n in (4, 8, 16)}
    searches |= {f"gradient, from {start}": (descend, backward, start) for start in STARTS}
    for name, (search, program, how) in searches.items():
        if name not in records:
            start = time.perf_counter()
            logs, runs = search(program, how)
            found = {
                "runs": runs,
                "seconds": time.perf_counter() - start,
                "at": 10 ** np.array(logs),
            }
            tested = [forward(logs, seed)[1] for seed in range(5)]
            records.save(name, found | {"loss": forward(logs)[0], "accuracy": tested})
        print(
            name,
            records[name]
            | {"accuracy": mean_and_deviation(100 * np.array(records[name]["accuracy"]), 1)},
        )
