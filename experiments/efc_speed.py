"""What an EFC step and a diagonal Fisher cost, against backpropagation on the same network.

    python experiments/efc_speed.py --data-dir DIR

Sweeps depend on how far the weights have moved, so every step of the paper's Class-IL run is
timed, with an epoch of backpropagation after each of EFC's. Run it on an otherwise idle machine.
"""

import argparse
import functools
import json
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import optax

from cljax import curvature, data, methods, models

BATCH = 256


def seconds(calls: Mapping[str, Callable[[], Any]], repeats: int = 5) -> dict[str, float]:
    """Each call's median time after compiling, taken in turns so that a busy spell hits all."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(repeats + 1):
        for name, call in calls.items():
            start = time.perf_counter()
            jax.block_until_ready(call())
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[1:]) for name, values in times.items()}


@functools.partial(jax.jit, static_argnums=0)
def steps(method: methods.Method, state: Any, task: data.Task, key: jax.Array, count: int) -> Any:
    order = task.shuffle(key)

    def step(i: jax.Array, state: Any) -> Any:
        return method.step(state, task.batch(i * BATCH + jnp.arange(BATCH), order), key)[0]

    return jax.lax.fori_loop(0, count, step, state)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--width", type=int, default=1000)
    parser.add_argument(
        "--out", type=Path, default=Path(__file__).parent / "results/efc_speed.json"
    )
    args = parser.parse_args()

    stream, key = data.split(data.load("mnist", args.data_dir)), jax.random.key(0)
    model, adam = models.mlp(10, (args.width, args.width)), optax.adam(3e-5)
    head = methods.least_squares_head(), methods.freeze_head()
    efc = methods.learner(model, adam, methods.efc(), *head, restart_optimizer=True)
    backprop = methods.learner(model, adam)

    report: dict[str, Any] = {"width": args.width, "epochs": args.epochs}
    report["device"] = jax.devices()[0].device_kind
    report |= {"jax": jax.__version__, "efc_step_ms": [], "backprop_step_ms": []}
    state = efc.init(key, stream.spec)
    for task in stream.train:
        state = jax.jit(efc.begin_task)(state, task, key)
        plain, spent = state._replace(mechanisms={}), {"efc": 0.0, "backprop": 0.0}
        for method, own in ((efc, state), (backprop, plain)):
            jax.block_until_ready(steps(method, own, task, key, 1))  # compiles
        count = -(-int(task.size) // BATCH)
        for epoch in range(args.epochs):
            shuffle, start = jax.random.fold_in(key, epoch), time.perf_counter()
            state = jax.block_until_ready(steps(efc, state, task, shuffle, count))
            middle = time.perf_counter()
            jax.block_until_ready(steps(backprop, plain, task, shuffle, count))
            spent["efc"] += middle - start
            spent["backprop"] += time.perf_counter() - middle
        for name, total in spent.items():
            report[f"{name}_step_ms"].append(round(1000 * total / (args.epochs * count), 1))
        print(json.dumps(report), flush=True)
        state = jax.jit(efc.end_task)(state, task, key)

    @functools.partial(jax.jit, static_argnums=0)
    def fisher(kind: str, params: Any, task: data.Task) -> Any:
        def logits(params: Any, places: jax.Array) -> Any:
            return model.apply({"params": params}, task.batch(places).inputs)

        places = jnp.arange(task.capacity)
        return curvature.diagonal_fisher(
            logits, params, places, task.labels, kind=kind, key=key, mask=task.mask
        )

    task = stream.train[0]
    calls = {
        "epoch": functools.partial(steps, backprop, plain, task, key, -(-int(task.size) // BATCH))
    }
    for kind in ("empirical", "sampled", "exact"):
        calls[f"{kind}_fisher"] = functools.partial(fisher, kind, state.params, task)
    report["seconds"] = {name: round(value, 3) for name, value in seconds(calls).items()}
    print(json.dumps(report))
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
