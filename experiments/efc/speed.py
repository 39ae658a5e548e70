"""What an EFC step and a diagonal Fisher cost, against backpropagation on the same network."""

import functools
import json
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from cljax import curvature, data, methods, models
from experiments.common.records import Output, Records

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
def train(method: methods.Method, state: Any, task: data.Task, key: jax.Array, count: int) -> Any:
    order = task.shuffle(key)

    def step(i: jax.Array, state: Any) -> Any:
        return method.step(state, task.batch(i * BATCH + jnp.arange(BATCH), order), key)[0]

    return jax.lax.fori_loop(0, count, step, state)


def time_steps(model: Any, stream: data.Stream, epochs: int) -> dict[str, Any]:
    adam, key = optax.adam(3e-5), jax.random.key(0)
    head = methods.least_squares_head(), methods.freeze_head()
    efc = methods.learner(model, adam, methods.efc(), *head, restart_optimizer=True)
    backprop = methods.learner(model, adam)
    report: dict[str, Any] = {"epochs": epochs, "efc_step_ms": [], "backprop_step_ms": []}
    state = efc.init(key, stream.spec)
    for task in stream.train:
        state = jax.jit(efc.begin_task)(state, task, key)
        plain, spent = state._replace(mechanisms={}), {"efc": 0.0, "backprop": 0.0}
        for method, own in ((efc, state), (backprop, plain)):
            jax.block_until_ready(train(method, own, task, key, 1))  # compiles
        count = -(-int(task.size) // BATCH)
        for epoch in range(epochs):
            shuffle, start = jax.random.fold_in(key, epoch), time.perf_counter()
            state = jax.block_until_ready(train(efc, state, task, shuffle, count))
            middle = time.perf_counter()
            jax.block_until_ready(train(backprop, plain, task, shuffle, count))
            spent["efc"] += middle - start
            spent["backprop"] += time.perf_counter() - middle
        for name, total in spent.items():
            report[f"{name}_step_ms"].append(round(1000 * total / (epochs * count), 1))
        state = jax.jit(efc.end_task)(state, task, key)
    return report


def time_fishers(model: Any, stream: data.Stream) -> dict[str, Any]:
    backprop, task, key = (
        methods.learner(model, optax.adam(3e-5)),
        stream.train[0],
        jax.random.key(0),
    )
    state = backprop.begin_task(backprop.init(key, stream.spec), task, key)

    @functools.partial(jax.jit, static_argnums=0)
    def diagonal(kind: str, params: Any, task: data.Task) -> Any:
        def logits(params: Any, places: jax.Array) -> Any:
            return model.apply({"params": params}, task.batch(places).inputs)

        places = jnp.arange(task.capacity)
        return curvature.diagonal_fisher(
            logits, params, places, task.labels, kind=kind, key=key, mask=task.mask
        )

    count = -(-int(task.size) // BATCH)
    calls = {"epoch": functools.partial(train, backprop, state, task, key, count)}
    for kind in ("empirical", "sampled", "exact"):
        calls[kind] = functools.partial(diagonal, kind, state.params, task)
    return {"seconds": {name: round(value, 3) for name, value in seconds(calls).items()}}


def steps(out: Output, *, data_dir: str | None = None, width: int = 1000, epochs: int = 20) -> None:
    """Times every step of the paper's Class-IL run. It needs an idle machine.

    Sweeps depend on how far the weights have moved, so the whole run is timed, with an epoch of
    backpropagation after each of EFC's.
    """
    _keep(out.records("speed_steps"), functools.partial(time_steps, epochs=epochs), width, data_dir)


def fisher(out: Output, *, data_dir: str | None = None, width: int = 1000) -> None:
    """Times the three diagonal Fishers against an epoch. It needs an idle machine."""
    _keep(out.records("speed_fisher"), time_fishers, width, data_dir)


def _keep(records: Records, measure: Callable[..., Any], width: int, data_dir: str | None) -> None:
    found = {"width": width, "device": jax.devices()[0].device_kind, "jax": jax.__version__}
    found |= measure(models.mlp(10, (width, width)), data.split(data.load("mnist", data_dir)))
    print(json.dumps(found))
    for key, value in found.items():
        records.save(key, value)
