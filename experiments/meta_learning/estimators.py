"""Each estimator of a hypergradient against a random search, in equal time, on EFC's own run."""

import functools
import itertools
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from cljax import data, methods, training
from experiments.common.records import Output, mean_and_deviation, print_table
from experiments.meta_learning import learner

# The seven settings' ranges. Every search stays within them, and a descent begins in the middle.
LOW = {"rate": [1e-5] * 2, "beta": [1e-3] * 2, "target_rate": 1e-3, "ridge": 1e-4, "scale": 0.1}
HIGH = {"rate": [1e-2] * 2, "beta": [10.0] * 2, "target_rate": 0.3, "ridge": 10.0, "scale": 30.0}
WIDTH, EXAMPLES, TESTS = 100, 128, 40  # of each class in a run; runs behind a test accuracy
RUN: dict[str, Any] = {"steps": 16, "batch_size": 32}
ESTIMATORS: dict[str, dict[str, Any]] = {
    "reverse": {},
    "truncated": {"horizon": 2},
    "forward": {"estimator": "forward"},
    "evolution": {"estimator": "evolution", "pairs": 2, "scale": 1.0, "together": 1},
}
ROWS = ["middle", "random", *ESTIMATORS]
Call = Callable[[Any], Any]  # of the settings' logarithms, with a new seed each time


def bounds() -> tuple[jax.Array, jax.Array]:
    low, high = (ravel_pytree(learner.logarithms(**x))[0] for x in (LOW, HIGH))
    return low, high


def named(point: jax.Array) -> dict[str, jax.Array]:
    return ravel_pytree(learner.logarithms(**LOW))[1](point)


def make(point: jax.Array) -> methods.Method:
    logs = named(point)
    logs["beta"] = jnp.append(logs["beta"], 0.0)  # the head never moves, so its β does nothing
    return learner.make({"logs": logs}, "efc", "adam", WIDTH)


def error(method: methods.Method, result: training.Result, stream: data.Stream) -> jax.Array:
    return 1 - result.metrics["average_accuracy"]


def soft_error(method: methods.Method, result: training.Result, stream: data.Stream) -> jax.Array:
    """Accuracy has no slope. It does not depend on the logits' scale, so nor does this."""
    batches = [task.batch(jnp.arange(task.capacity)) for task in stream.test]
    batch = jax.tree.map(lambda *xs: jnp.concatenate(xs), *batches)
    p = jax.nn.softmax(4 * jax.nn.standardize(method.predict(result.state, batch.inputs)))
    return 1 - jnp.take_along_axis(p, batch.labels[:, None], 1).mean()


def call(row: str, point: jax.Array, images: jax.Array, seed: int) -> jax.Array:
    """A run's error, or an estimator's gradient. The seed draws the class order and the images."""
    for_stream, key = jax.random.split(jax.random.key(seed))
    stream = data.sample(for_stream, images, train=EXAMPLES, test=EXAMPLES // 2)
    if row not in ESTIMATORS:
        return 1 - training.train(make(point), stream, key, **RUN).metrics["average_accuracy"]
    options: Any = RUN | ESTIMATORS[row] | {"loss": error if row == "evolution" else soft_error}
    return training.hypergradient(make, point, stream, key, evaluate_on="test", **options).gradient


def shares_spent(seconds: float) -> Iterator[float]:
    started = time.perf_counter()
    while (share := (time.perf_counter() - started) / seconds) < 1:
        yield share


def random_search(run: Call, seconds: float, rng: np.random.Generator) -> Any:
    """One run is a noisy judge, so the last quarter of the time goes to the best eight points."""
    (low, high), points = jax.device_get(bounds()), []
    for _ in shares_spent(0.75 * seconds):
        points.append((point := rng.uniform(low, high), [np.nan_to_num(run(point), nan=1)]))
    best = sorted(points, key=lambda tried: tried[1])[:8]
    for _, (point, errors) in zip(shares_spent(0.25 * seconds), itertools.cycle(best)):
        errors.append(np.nan_to_num(run(point), nan=1))
    return min(best, key=lambda tried: np.mean(tried[1]))[0]


def descend(slope: Call, seconds: float, norms: list[float]) -> Any:
    """Along each gradient's direction, by a length that falls from 2 to 0 as the time runs out."""
    low, high = jax.device_get(bounds())
    point = (low + high) / 2
    for share in shares_spent(seconds):
        norms.append(np.linalg.norm(np.asarray(gradient := slope(point), float)).item())
        if 0 < norms[-1] < np.inf:
            point = np.clip(point - 2 * (1 - share) * gradient / norms[-1], low, high)
    return point


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    rows: Collection[str] = ROWS,
    seconds: int = 40,
    repeats: int = 5,
) -> None:
    """Tunes seven settings of EFC on Class-IL Split-MNIST, through ReLUs and Adam.

    Each search gets `--seconds` after it has compiled, and draws its runs from the training images.
    Its choice is tested on runs that it never saw, which are drawn from the test images.
    """
    records = out.records("estimators")
    records.require("seconds", seconds)

    @functools.cache
    def images(part: str) -> jax.Array:
        mnist = data.load("mnist", data_dir)
        x, y = getattr(mnist, f"x_{part}"), getattr(mnist, f"y_{part}")
        x = np.stack([x[y == digit][:880] for digit in range(10)])
        return jnp.asarray((x - mnist.x_train.mean()) / mnist.x_train.std(), jnp.float32)

    @functools.cache
    def program(row: str) -> tuple[Any, float]:
        started, point = time.perf_counter(), bounds()[0]
        lowered = jax.jit(functools.partial(call, row)).lower(point, images("train"), 0)
        return lowered.compile(), time.perf_counter() - started

    def searched(row: str, repeat: int) -> dict[str, Any]:
        compiled, compiling = program(row if row in ESTIMATORS else "random")
        seeds, norms = itertools.count(first := 10**5 * (repeat + 1)), list[float]()

        def next_call(point: Any) -> Any:
            return np.asarray(compiled(np.float32(point), images("train"), next(seeds)))

        if row == "random":
            point = random_search(next_call, seconds, np.random.default_rng(repeat))
        else:
            point = descend(next_call, 1e-9 if row == "middle" else seconds, norms)
        errors = [program("random")[0](np.float32(point), images("test"), s) for s in range(TESTS)]
        found = {"accuracy": 1 - np.nan_to_num(errors, nan=1).mean(), "calls": next(seeds) - first}
        found |= {"compile": compiling, "at": jax.tree.map(jnp.exp, named(jnp.asarray(point)))}
        return found | {"gradient norms": norms}

    results: dict[str, list[Any]] = {row: [] for row in rows}
    for repeat, row in itertools.product(range(repeats), rows):  # in turns, as the load may drift
        if row != "middle" or not repeat:
            found = records.cell(f"{row} {repeat}", functools.partial(searched, row, repeat))
            print(row, repeat, found["accuracy"], found["calls"], found["at"], flush=True)
            results[row].append(found)
    titles = ["", "test accuracy", "calls", "compile, s", "median ‖gradient‖", "largest", "NaN"]
    print_table(titles, ([row, *_cells(found)] for row, found in results.items()))


def _cells(found: list[dict[str, Any]]) -> list[str]:
    cells = [mean_and_deviation([100 * x["accuracy"] for x in found], 1)]
    cells += [f"{np.mean([x[name] for x in found]):.0f}" for name in ("calls", "compile")]
    if len(norms := np.array([n for x in found for n in x["gradient norms"]], float)):
        cells += [f"{np.nanmedian(norms):.2g}", f"{np.nanmax(norms):.2g}"]
        cells += [f"{np.isnan(norms).mean():.0%}"]
    return cells
