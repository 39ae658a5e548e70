"""What an EFC step and a diagonal Fisher cost, against backpropagation on the same network.

    python experiments/efc_speed.py --data-dir DIR

Sweeps depend on how far the weights have moved, so steps are timed in every task of a real
Class-IL run. Run it on an otherwise idle machine.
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


def seconds(calls: Mapping[str, Callable[[], Any]], repeats: int = 3) -> dict[str, float]:
    """Each call's median time after compiling, taken in turns so that a busy spell hits all."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(repeats + 1):
        for name, call in calls.items():
            start = time.perf_counter()
            jax.block_until_ready(call())
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[1:]) for name, values in times.items()}


@functools.partial(jax.jit, static_argnums=(0, 3))
def steps(method: methods.Method, state: Any, task: data.Task, count: int) -> Any:
    key = jax.random.key(0)
    order = task.shuffle(key)

    def step(state: Any, i: jax.Array) -> tuple[Any, Any]:
        places = (i * BATCH + jnp.arange(BATCH)) % task.size
        return method.step(state, task.batch(places, order), key)

    return jax.lax.scan(step, state, jnp.arange(count))[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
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

    report: dict[str, Any] = {"width": args.width, "device": jax.devices()[0].device_kind}
    report |= {"jax": jax.__version__, "efc_step_ms": [], "backprop_step_ms": []}
    state = efc.init(key, stream.spec)
    for task in stream.train:
        state = steps(efc, jax.jit(efc.begin_task)(state, task, key), task, 48)  # about an epoch
        plain = state._replace(mechanisms={})
        calls = {
            "efc_step_ms": functools.partial(steps, efc, state, task, 24),
            "backprop_step_ms": functools.partial(steps, backprop, plain, task, 24),
        }
        for name, value in seconds(calls).items():
            report[name].append(round(1000 * value / 24, 1))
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
    calls = {"epoch": functools.partial(steps, backprop, plain, task, -(-int(task.size) // BATCH))}
    for kind in ("empirical", "sampled", "exact"):
        calls[f"{kind}_fisher"] = functools.partial(fisher, kind, state.params, task)
    report["seconds"] = {name: round(value, 3) for name, value in seconds(calls).items()}
    print(json.dumps(report))
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
