"""SGD, Adam, HCGD and the natural gradient on sequential MNIST, with an LSTM.

Pixels come in one fixed random order, as in the authors' code.
"""

import functools
import time
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from matplotlib.figure import Figure

from cljax import data, methods, optim, training
from experiments.common.records import Output, mean_and_deviation, print_table
from experiments.common.runs import SEARCH_SEED, Settings
from experiments.common.search import around, percent_by_seed, tune_then_test

# Where each search starts. The corrected optimisers start from their plain one's best rate.
ROWS: dict[str, dict[str, float]] = {
    "sgd": {"rate": 0.1},
    "adam": {"rate": 0.01},
    "hcgd": {"eta": 0.03},
    "hcadam": {"eta": 0.03},
    "natural": {"damping": 0.1, "rate": 0.03},
}
AUTHORS = {"rate": 0.01, "eta": 0.08}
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
        drive = nn.Dense(4 * self.width, kernel_init=uniform)
        drive(sequence[0])  # makes its parameters, which cannot be done inside the scan
        recurrent = self.param("recurrent", uniform, (self.width, 4 * self.width))

        def step(carry: Any, pixels: jax.Array) -> tuple[Any, None]:
            cell, hidden = carry
            write, forget, new, read = jnp.split(drive(pixels) + hidden @ recurrent, 4, -1)
            cell = nn.sigmoid(forget + 2) * cell + nn.sigmoid(write) * nn.tanh(new)
            return (cell, nn.sigmoid(read) * nn.tanh(cell)), None

        zeros = jnp.zeros((len(images), self.width))
        return nn.Dense(10, kernel_init=uniform)(jax.lax.scan(step, (zeros, zeros), sequence)[0][1])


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


def correcting(corrections: int) -> dict[str, Any]:
    """Several are made as in the authors' code."""
    as_theirs = {"corrections": corrections, "measure": "exact", "accumulate": True}
    return as_theirs if corrections > 1 else {}


def train_row(
    out: Output,
    name: str,
    stream: Callable[[], data.Stream],
    sizes: dict[str, int],
    budget: int,
    seeds: int,
) -> None:
    length, steps, folder = sizes["length"], sizes["steps"], f"sequential_mnist_{sizes['length']}"
    records = out.records(f"{folder}/{name}")
    records.require("sizes", sizes)

    @functools.partial(jax.jit, static_argnums=(3, 4))
    def run(settings: Any, stream: Any, key: jax.Array, on: str, count: int) -> Any:
        monitor = training.Monitor(every=steps // 12, examples=2000) if on == "test" else None
        options = {"steps": count, "batch_size": 64, "evaluate_on": on, "monitor": monitor}
        method = learner(name, length, **settings, **correcting(sizes["corrections"]))
        result = training.train(method, stream, key, **options)  # type: ignore[arg-type]
        return result.accuracy[0, 0] if monitor is None else result.curves

    def score(settings: Any) -> Any:
        return run(settings, stream(), jax.random.key(SEARCH_SEED), "validation", steps)

    def test(settings: Settings, seed: int) -> jax.Array:
        count = steps * (LONGER if name in PLAIN.values() else 1)
        curves = run(settings, stream(), jax.random.key(seed), "test", count)
        records.save("steps", curves.steps)
        return curves.accuracy[:, 0]

    start = ROWS[name] if budget else AUTHORS
    if budget and name in PLAIN:
        start = start | out.records(f"{folder}/{PLAIN[name]}")["settings"]
    tune_then_test(records, score, around(start, budget) if budget else start, test, seeds)


def train(
    out: Output,
    *,
    data_dir: str | None = None,
    length: int = 28,
    steps: int = 600,
    corrections: int = 1,
    budget: int = 5,
    seeds: int = 3,
    rows: Collection[str] = ROWS,
) -> None:
    """Tunes each optimiser of the LSTM on validation data, then tests it.

    The paper has `--length 784 --corrections 5` and about 18000 steps. `--budget 0` takes the
    rates of the authors' example, with no search.
    """
    stream = functools.cache(lambda: make_stream(data_dir))
    sizes = {"length": length, "steps": steps, "corrections": corrections}
    for name in rows:
        train_row(out, name, stream, sizes, budget, seeds)


def timing(
    out: Output,
    *,
    data_dir: str | None = None,
    length: int = 28,
    corrections: int = 1,
    rows: Collection[str] = ROWS,
) -> None:
    """Times each optimiser's step on the LSTM, unless that is stored. It needs an idle machine.

    It keeps the best of five rounds of compiled steps, taken in turns.
    """
    key, count = jax.random.key(0), max(1, 560 // length)

    def compiled(name: str, stream: data.Stream) -> Any:
        method, task = learner(name, length, 0.01, **correcting(corrections)), stream.train[0]
        state = jax.jit(lambda t: method.begin_task(method.init(key, stream.spec), t, key))(task)

        def loop(state: Any, batch: data.Batch) -> Any:
            return jax.lax.scan(lambda s, _: method.step(s, batch, key), state, length=count)

        batch = task.batch(jnp.arange(64))
        return functools.partial(jax.jit(loop).lower(state, batch).compile(), state, batch)

    def seconds() -> dict[str, float]:
        stream, best = make_stream(data_dir), dict.fromkeys(rows, np.inf)
        for name, call in 5 * [(name, compiled(name, stream)) for name in rows]:
            started = time.perf_counter()
            jax.block_until_ready(call())
            best[name] = min(best[name], (time.perf_counter() - started) / count)
        return best

    print(out.records(f"sequential_mnist_{length}/time").cell("seconds a step", seconds))


def report(out: Output, *, length: int = 28, seeds: int | None = None) -> None:
    """Prints and draws the LSTM's accuracy by steps and by time."""
    cost = out.records(f"sequential_mnist_{length}/time")["seconds a step"]
    rows = {name: out.records(f"sequential_mnist_{length}/{name}") for name in ROWS if name in cost}
    steps = rows["sgd"]["sizes"]["steps"]
    limit = steps * min(cost["hcgd"], cost["hcadam"], LONGER * cost["sgd"])
    figure, table = Figure(figsize=(9, 3.3), layout="constrained"), []
    by_steps, by_time = figure.subplots(1, 2, sharey=True)
    for name, records in rows.items():
        taken, curves = np.array(records["steps"]), percent_by_seed(records)[:seeds]
        at = [[np.interp(x, taken, c) for c in curves] for x in (steps, limit / cost[name])]
        cells = str(records["settings"]), f"{1000 * cost[name]:.0f}"
        table.append([name, *cells, *(mean_and_deviation(x, 1) for x in at)])
        mean, std = curves.mean(0), curves.std(0, ddof=len(curves) > 1)
        for axes, x in ((by_steps, taken), (by_time, taken * cost[name])):
            axes.plot(x, mean, label=name)
            axes.fill_between(x, mean - std, mean + std, alpha=0.2, linewidth=0)
    print_table(["", "chosen", "ms a step", f"after {steps} steps", f"after {limit:.0f} s"], table)
    by_steps.set(xlabel="steps", ylabel="test accuracy (%)", xlim=(0, steps))
    by_time.set(xlabel="seconds of training", xlim=(0, limit))
    if min(percent_by_seed(records)[:, -1].mean() for records in rows.values()) > 80:
        by_steps.set(ylim=(60, 98))
    figure.legend(*by_time.get_legend_handles_labels(), loc="outside right center", frameon=False)
    out.draw(figure, f"sequential-mnist-{length}")
