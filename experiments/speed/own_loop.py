"""cljax in a user's own loop: a step with `optim.ewc`, and the Fisher from a user's loss."""

import functools
import itertools
import json
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cljax import curvature, optim
from experiments.common.records import Output, print_table
from experiments.speed.cases import STRENGTH
from experiments.speed.sides import timed

STEPS = [(100, 10), (100, 128), (400, 32), (1000, 256)]  # widths and batches
FISHERS = [(100, 1000, 32), (100, 12000, 128), (400, 4000, 1000), (1000, 4000, 256)]  # and examples


def problem(width: int, examples: int) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """An MLP with two hidden layers, and random examples of MNIST's size."""
    rng = np.random.default_rng(0)
    layers = [
        (rng.standard_normal((a, b), "f") / a**0.5, np.zeros(b, "f"))
        for a, b in itertools.pairwise((784, width, width, 10))
    ]
    return layers, rng.standard_normal((examples, 784), "f"), rng.integers(10, size=examples)


def loss(layers: Any, batch: Any) -> jax.Array:
    x, y = batch
    for kernel, bias in layers[:-1]:
        x = jax.nn.relu(x @ kernel + bias[None])
    logits = x @ layers[-1][0] + layers[-1][1][None]
    return optax.softmax_cross_entropy_with_integer_labels(logits, y)


def stepper(by_hand: bool, params: Any, batch: Any) -> Callable[[int], Any]:
    """Gives a function that takes so many more steps, as a loop in Python does."""
    fisher, adam = curvature.squared_gradients(loss, params, [batch]), optax.adamw(1e-3)
    tx = adam if by_hand else optax.chain(optim.ewc(STRENGTH), adam)
    held = (fisher, params) if by_hand else None
    opt_state = tx.init(params) if by_hand else optim.consolidate(tx.init(params), params, fisher)

    def whole_loss(params: Any, batch: Any, held: Any) -> jax.Array:
        value = loss(params, batch).mean()
        if held is None:
            return value
        terms = jax.tree.map(lambda p, f, a: jnp.sum(f * (p - a) ** 2), params, *held)
        return value + STRENGTH / 2 * sum(jax.tree.leaves(terms))

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(params: Any, opt_state: Any, batch: Any, held: Any) -> Any:
        updates, opt_state = tx.update(jax.grad(whole_loss)(params, batch, held), opt_state, params)
        return optax.apply_updates(params, updates), opt_state

    now = jax.tree.map(jnp.copy, params), opt_state

    def go_on(steps: int) -> Any:
        nonlocal now
        for _ in range(steps):
            now = step(*now, batch, held)
        return jax.block_until_ready(now[0])

    return go_on


def time_steps(width: int, size: int) -> list[float]:
    """Gives a step's microseconds with `optim.ewc` and by hand: medians of 31 turns each."""
    params, x, y = jax.device_put(problem(width, size))
    sides = [stepper(by_hand, params, (x, y)) for by_hand in (False, True)]
    for ours, theirs in zip(*(jax.tree.leaves(side(5)) for side in sides), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    steps = max(5, int(1 / timeit.timeit(lambda: sides[1](10), number=1)))
    turns = [
        [timeit.timeit(functools.partial(x, steps), number=1) for x in sides] for _ in range(31)
    ]
    return list(1e6 * np.median(turns, 0) / steps)


def time_fisher(width: int, examples: int, size: int, peers: str) -> dict[str, Any]:
    """Gives seconds. As with tasks, each call of cljax has a new function and another size."""
    layers, x, y = problem(width, examples)
    params, seconds = jax.device_put(layers), []
    jax.clear_caches()
    for end in range(examples - 5, examples + 1):
        start = time.perf_counter()
        batches = ((x[:end][i : i + size], y[:end][i : i + size]) for i in range(0, end, size))
        fisher = curvature.squared_gradients(lambda p, b: loss(p, b), params, batches)
        jax.block_until_ready(fisher)
        seconds.append(time.perf_counter() - start)
    with tempfile.TemporaryDirectory() as folder:
        arrays = x, y, *jax.tree.leaves((layers, fisher))
        np.savez(file := Path(folder) / "problem.npz", *arrays)
        theirs = json.loads(timed(peers, "-m", "experiments.speed.own_loop_torch", file)[1])
    return {"first": seconds[0], "later": np.median(seconds[1:]), **theirs}


def main(out: Output, *, peers: str) -> None:
    """Times `optim.ewc` beside a hand-written penalty, and `squared_gradients` beside PyTorch.

    It fails if the sides' weights or Fishers differ.
    """
    records, rows = out.records("own_loop"), []
    for width, size in STEPS:
        ours, by_hand = records.cell(
            f"step {width} {size}", functools.partial(time_steps, width, size)
        )
        rows.append(
            [f"{width:,}", str(size), f"{ours:,.0f}", f"{by_hand:,.0f}", f"{ours / by_hand:.2f}"]
        )
    print_table(["width", "batch", "`optim.ewc`, µs", "by hand, µs", "ratio"], rows)
    rows = []
    for sizes in FISHERS:
        found = records.cell(f"fisher {sizes}", functools.partial(time_fisher, *sizes, peers))
        times = (f"{found[side]:.3f}" for side in ("first", "later", "loop", "func"))
        ratios = (f"{found[side] / found['later']:.1f}" for side in ("loop", "func"))
        rows.append([*(f"{n:,}" for n in sizes), *times, *ratios])
    titles = "first call, s", "later calls", "loop", "`torch.func`", "× loop", "× `torch.func`"
    print()
    print_table(["width", "examples", "batch", *titles], rows)
