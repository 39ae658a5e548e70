"""SGD, Adam, HCGD and the natural gradient on sequential MNIST, with an LSTM.

Pixels come in one fixed random order, as in the authors' code.
"""

import functools
import time
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from matplotlib.figure import Figure

from cljax import data, methods, optim, training
from experiments.common.records import Output, mean_and_deviation
from experiments.common.runs import SEARCH_SEED, Settings
from experiments.common.search import climb, tune_then_test

# Where each search starts. The corrected optimisers start from their plain one's best rate.
ROWS: dict[str, dict[str, float]] = {
    "sgd": {"rate": 0.1},
    "adam": {"rate": 0.01},
    "hcgd": {"eta": 0.03},
    "hcadam": {"eta": 0.03},
    "natural": {"damping": 0.1, "rate": 0.03},
}
PLAIN = {"hcgd": "sgd", "hcadam": "adam"}
LONGER = 3  # the plain optimisers go on for so many times the steps, to compare by wall time


class LSTM(nn.Module):
    length: int
    width: int = 128

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        def uniform(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
            return jax.random.uniform(key, shape, dtype, -1, 1) * self.width**-0.5

        sequence = images.reshape(len(images), self.length, -1).swapaxes(0, 1)
        driven = nn.Dense(4 * self.width, kernel_init=uniform)(sequence)
        recurrent = self.param("recurrent", uniform, (self.width, 4 * self.width))

        def step(carry: Any, drive: jax.Array) -> tuple[Any, None]:
            cell, hidden = carry
            write, forget, new, read = jnp.split(drive + hidden @ recurrent, 4, -1)
            cell = nn.sigmoid(forget + 2) * cell + nn.sigmoid(write) * nn.tanh(new)
            return (cell, nn.sigmoid(read) * nn.tanh(cell)), None

        zeros = jnp.zeros((len(images), self.width))
        return nn.Dense(10, kernel_init=uniform)(jax.lax.scan(step, (zeros, zeros), driven)[0][1])


def learner(
    name: str, length: int, rate: Any, eta: Any = 0.01, damping: Any = 0.1, **hc: Any
) -> Any:
    clip = optax.clip_by_global_norm(1.0)
    sgd = optax.chain(optax.add_decayed_weights(1e-4), optax.sgd(rate, 0.9))
    optimizer = {
        "sgd": lambda: sgd,
        "adam": lambda: optax.adam(rate),
        "hcgd": lambda: optax.chain(sgd, optim.hcgd(0.5, eta, momentum=0.9, **hc)),
        "hcadam": lambda: optim.hcadam(optax.adam(rate), 0.5, eta, **hc),
        "natural": lambda: optax.chain(optim.natural_gradient(damping, 5), sgd),
    }[name]()
    second = [] if name in PLAIN.values() else [methods.second_batch(64)]
    return methods.learner(LSTM(length), optax.chain(clip, optimizer), *second)


def make_stream(data_dir: str | None) -> data.Stream:
    order = np.random.default_rng(0).permutation(784).tolist()
    return data.permuted(data.load("mnist", data_dir), permutations=[order], validation=0.1)


def train_row(
    out: Output, name: str, stream: data.Stream, length: int, steps: int, budget: int, seeds: int
) -> None:
    records = out.records(f"sequential_mnist/{name}")
    records.require("sizes", {"length": length, "steps": steps})

    @functools.partial(jax.jit, static_argnums=(3, 4))
    def run(settings: Any, stream: Any, key: jax.Array, on: str, count: int) -> Any:
        monitor = training.Monitor(every=steps // 12, examples=2000) if on == "test" else None
        options = {"steps": count, "batch_size": 64, "evaluate_on": on, "monitor": monitor}
        result = training.train(learner(name, length, **settings), stream, key, **options)  # type: ignore[arg-type]
        return result.accuracy[0, 0] if monitor is None else result.curves

    def score(settings: Any) -> Any:
        return run(settings, stream, jax.random.key(SEARCH_SEED), "validation", steps)

    def test(settings: Settings, seed: int) -> jax.Array:
        count = steps * (LONGER if name in PLAIN.values() else 1)
        curves = run(settings, stream, jax.random.key(seed), "test", count)
        records.save("steps", curves.steps)
        return curves.accuracy[:, 0]

    start = ROWS[name]
    if name in PLAIN:
        start = start | out.records(f"sequential_mnist/{PLAIN[name]}")["settings"]
    tune_then_test(records, score, climb(start, budget), test, seeds)


def train(
    out: Output,
    *,
    data_dir: str | None = None,
    length: int = 28,
    steps: int = 600,
    budget: int = 5,
    seeds: int = 3,
    rows: Collection[str] = ROWS,
) -> None:
    """Tunes each optimiser of the LSTM on validation data, then tests it.

    The paper has `--length 784` and about 18000 steps.
    """
    stream = make_stream(data_dir)
    for name in rows:
        train_row(out, name, stream, length, steps, budget, seeds)


def timing(out: Output, *, data_dir: str | None = None, length: int = 28) -> None:
    """Times each optimiser's step on the LSTM. It needs an idle machine.

    It keeps the best of five rounds of 20 compiled steps, taken in turns.
    """
    stream, key = make_stream(data_dir), jax.random.key(0)
    batch = stream.train[0].batch(jnp.arange(64))
    cases = {name: learner(name, length, 0.01) for name in ROWS}
    cases["hcadam, exact"] = learner("hcadam", length, 0.01, measure="exact")

    def compiled(method: Any) -> Any:
        state = jax.jit(lambda t: method.begin_task(method.init(key, stream.spec), t, key))(
            stream.train[0]
        )
        loop = jax.jit(lambda s, b: jax.lax.scan(lambda s, _: method.step(s, b, key), s, length=20))
        return functools.partial(loop.lower(state, batch).compile(), state, batch)

    calls = {name: compiled(method) for name, method in cases.items()}
    best = dict.fromkeys(calls, np.inf)
    for name, call in 5 * list(calls.items()):
        started = time.perf_counter()
        jax.block_until_ready(call())
        best[name] = min(best[name], (time.perf_counter() - started) / 20)
    out.records("sequential_mnist/time").save("seconds a step", best)
    print(best)


def report(out: Output, *, seeds: int = 3) -> None:
    """Prints and draws the LSTM's accuracy by steps and by time."""
    cost = out.records("sequential_mnist/time")["seconds a step"]
    steps = out.records("sequential_mnist/sgd")["sizes"]["steps"]
    limit = steps * min(cost["hcgd"], cost["hcadam"], LONGER * cost["sgd"])
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    by_steps, by_time = figure.subplots(1, 2, sharey=True)
    print(f"| | chosen | ms a step | after {steps} steps | after {limit:.0f} s |")
    for name in ROWS:
        records = out.records(f"sequential_mnist/{name}")
        taken = np.array(records["steps"])
        curves = 100 * np.array([records[f"seed {s}"] for s in range(seeds)], float)
        at = [[np.interp(x, taken, c) for c in curves] for x in (steps, limit / cost[name])]
        cells = (
            records["settings"],
            f"{1000 * cost[name]:.1f}",
            *(mean_and_deviation(x, 1) for x in at),
        )
        print(f"| {name} | {' | '.join(map(str, cells))} |")
        mean, std = curves.mean(0), curves.std(0, ddof=1)
        for axes, x in ((by_steps, taken), (by_time, taken * cost[name])):
            axes.plot(x, mean, label=name)
            axes.fill_between(x, mean - std, mean + std, alpha=0.2, linewidth=0)
    by_steps.set(xlabel="steps", ylabel="test accuracy (%)", xlim=(0, steps), ylim=(60, 98))
    by_time.set(xlabel="seconds of training", xlim=(0, limit))
    figure.legend(*by_time.get_legend_handles_labels(), loc="outside right center", frameon=False)
    out.draw(figure, "sequential-mnist")
