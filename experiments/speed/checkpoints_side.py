"""One process of `checkpoints.py`. Its step changes a large state in place, and makes no other."""

import json
import resource
import sys
import time
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from cljax import data, methods, training
from cljax.training._checkpoint.store import Store

_ARRAYS, _ROWS = 32, 4096
_PAUSE = 5  # seconds before each save, which stand for the training between two


def method_with(size: int) -> methods.Method:
    shape = _ROWS, max(1, size // (4 * _ARRAYS * _ROWS))

    def init(key: jax.Array, spec: data.Spec) -> list[jax.Array]:
        places = jnp.arange(shape[0])[:, None] * 0.7 + jnp.arange(shape[1])[None] * 0.31
        return [jnp.sin(places * (1 + i / 100)) for i in range(_ARRAYS)]

    def step(state: list[jax.Array], batch: data.Batch, key: jax.Array) -> Any:
        return [x + 1 for x in state], {"loss": jnp.zeros(())}

    def unchanged(state: Any, task: data.Task, key: jax.Array) -> Any:
        return state

    return methods.Method(init, unchanged, step, unchanged, lambda state, x, task: x)


def main(address: str, processes: str, index: str, folder: str, size: str) -> None:
    """Prints each wait, and the peak of memory beyond its share and a tiny run's, in states."""
    devices = training.join_hosts(address, int(processes), int(index))
    tasks = [(np.ones((8, 2), "f"), np.arange(8) % 2)] * 2
    save, waits = Store.save, []

    def timed(store: Store, *arguments: Any) -> None:
        time.sleep(_PAUSE)
        start = time.perf_counter()
        save(store, *arguments)
        waits.append(time.perf_counter() - start)

    def peak_after(size: int, name: str) -> int:
        checkpoints = training.Checkpoints(f"{folder}/{name}", every=0, config={})
        options: dict[str, Any] = {"devices": devices, "spread": "params", "progress": False}
        stream = data.from_tasks(tasks, tasks)
        training.run(method_with(size), stream, steps=1, checkpoints=checkpoints, **options)
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    before = peak_after(0, "tiny")
    with mock.patch.object(Store, "save", timed):
        beyond = (peak_after(int(size), "large") - before) / int(size) - 1 / devices
    print(json.dumps({"waits": waits, "memory": beyond}))


if __name__ == "__main__":
    main(*sys.argv[1:])
