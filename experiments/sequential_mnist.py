"""SGD, Adam, HCGD and the natural gradient on sequential MNIST, with an LSTM.

    python experiments/sequential_mnist.py train [ROW...]   # tunes on validation data, then tests
    python experiments/sequential_mnist.py time             # needs a quiet machine
    python experiments/sequential_mnist.py report

Pixels come in one fixed random order, as in the authors' code. Each part resumes.
"""

import argparse
import functools
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from matplotlib.figure import Figure
from records import FIGURES, RESULTS, Records, spread
from search import SEARCH_SEED, climb

from cljax import data, methods, optim, training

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


def make_stream(args: argparse.Namespace) -> data.Stream:
    order = np.random.default_rng(0).permutation(784).tolist()
    return data.permuted(data.load("mnist", args.data_dir), permutations=[order], validation=0.1)


def train_row(name: str, stream: data.Stream, args: argparse.Namespace) -> None:
    records = Records(args.out / f"{name}.json")
    records.require("sizes", {"length": args.length, "steps": args.steps})

    @functools.partial(jax.jit, static_argnums=(3, 4))
    def run(settings: Any, stream: Any, key: jax.Array, on: str, steps: int) -> Any:
        monitor = training.Monitor(every=args.steps // 12, examples=2000) if on == "test" else None
        options = {"steps": steps, "batch_size": 64, "evaluate_on": on, "monitor": monitor}
        result = training.train(learner(name, args.length, **settings), stream, key, **options)  # type: ignore[arg-type]
        return result.accuracy[0, 0] if monitor is None else result.curves

    def score(settings: Any) -> Any:
        return run(settings, stream, jax.random.key(SEARCH_SEED), "validation", args.steps)

    start = ROWS[name]
    if name in PLAIN:
        start = start | Records(args.out / f"{PLAIN[name]}.json")["settings"]
    best = climb(records, "search", score, start, args.points)
    records.require("settings", best)
    steps = args.steps * (LONGER if name in PLAIN.values() else 1)
    for seed in range(args.seeds):
        if f"seed {seed}" not in records:
            curves = run(best, stream, jax.random.key(seed), "test", steps)
            records.save("steps", curves.steps)
            records.save(f"seed {seed}", curves.accuracy[:, 0])


def train(args: argparse.Namespace) -> None:
    stream = make_stream(args)
    for name in args.rows or ROWS:
        train_row(name, stream, args)


def timing(args: argparse.Namespace) -> None:
    """The best of five rounds of 20 compiled steps, taken in turns."""
    stream, key = make_stream(args), jax.random.key(0)
    batch = stream.train[0].batch(jnp.arange(64))
    cases = {name: learner(name, args.length, 0.01) for name in ROWS}
    cases["hcadam, exact"] = learner("hcadam", args.length, 0.01, measure="exact")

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
    Records(args.out / "time.json").save("seconds a step", best)
    print(best)


def report(args: argparse.Namespace) -> None:
    cost = Records(args.out / "time.json")["seconds a step"]
    limit = args.steps * min(cost["hcgd"], cost["hcadam"], LONGER * cost["sgd"])
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    by_steps, by_time = figure.subplots(1, 2, sharey=True)
    print(f"| | chosen | ms a step | after {args.steps} steps | after {limit:.0f} s |")
    for name in ROWS:
        records = Records(args.out / f"{name}.json")
        steps = np.array(records["steps"])
        curves = 100 * np.array([records[f"seed {s}"] for s in range(args.seeds)], float)
        at = [[np.interp(x, steps, c) for c in curves] for x in (args.steps, limit / cost[name])]
        cells = records["settings"], f"{1000 * cost[name]:.1f}", *(spread(x, 1) for x in at)
        print(f"| {name} | {' | '.join(map(str, cells))} |")
        mean, std = curves.mean(0), curves.std(0, ddof=1)
        for axes, x in ((by_steps, steps), (by_time, steps * cost[name])):
            axes.plot(x, mean, label=name)
            axes.fill_between(x, mean - std, mean + std, alpha=0.2, linewidth=0)
    by_steps.set(xlabel="steps", ylabel="test accuracy (%)", xlim=(0, args.steps), ylim=(60, 98))
    by_time.set(xlabel="seconds of training", xlim=(0, limit))
    figure.legend(*by_time.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(FIGURES / "sequential-mnist.png", dpi=100)


def main() -> None:
    parts = {"train": train, "time": timing, "report": report}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--length", type=int, default=28, help="of the sequence; the paper has 784")
    parser.add_argument("--steps", type=int, default=600, help="the paper has about 18000")
    parser.add_argument("--points", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--data-dir")
    parser.add_argument("--out", type=Path, default=RESULTS / "sequential_mnist")
    args = parser.parse_args()
    parts[args.part](args)


if __name__ == "__main__":
    main()
