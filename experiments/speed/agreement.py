"""Trains every method on a tiny problem, so that two platforms' results can be compared.

`python -m experiments.speed.agreement FILE SIDE` adds what FILE lacks. The SIDE "accelerator" takes
the accelerator's path, even on a CPU.
"""

import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cljax import data, methods, models, training
from cljax.testing._subject import BATCH, Subject
from experiments.common.records import Records

NAMES = [*methods.registry(), "convolutions", "text"]
TOLERANCE = 1e-3


def problem(name: str) -> tuple[methods.Method, data.Stream]:
    if name == "text":
        tokens = np.random.default_rng(0).integers(16, size=(2, 32, 9))
        tasks = [(x[:, :-1], np.where(x[:, 1:] == 3, -1, x[:, 1:])) for x in tokens]
        stream = data.from_tasks(tasks, tasks, problem=data.Problem.sequence(8, 16))
        parts = methods.ewc(1.0), methods.lwf(), methods.derpp(8)
        decoder, sgd = models.decoder(16, 16, key_heads=2, remat=True), optax.sgd(0.02)
        return methods.learner(decoder, sgd, *parts, problem=stream.problem, accumulate=2), stream
    if name != "convolutions":
        subject = Subject(name, {"tol": 1e-5} if name == "efc" else {})  # which float32 can reach
        return subject.build(), subject.stream_in(subject.scenario, "float32")
    x, y = np.random.default_rng(0).normal(size=(64, 8, 8, 3)).astype("f"), np.arange(64) % 4
    model = models.convnet(4, (8,), (8, 8), activation="softplus", batch_norm=True)
    return methods.learner(model, optax.sgd(0.02)), data.split(data.Dataset(x, y, x, y), 2)


def outcome(name: str, memory: int | None) -> dict[str, Any]:
    """Of two seeds: each task's mean loss, and the last predictions on the first task."""
    method, stream = problem(name)
    result = training.run(method, stream, 2, batch_size=BATCH, memory=memory, progress=False)

    def predict(state: Any) -> jax.Array:
        batch = stream.test[0].batch(jnp.arange(BATCH))
        return jax.nn.softmax(method.predict(state, batch.inputs, batch.task))

    return {"loss": result.info["loss"], "predicted": jax.jit(jax.vmap(predict))(result.state)}


def verdict(expected: dict[str, Any] | None, found: dict[str, Any] | None) -> tuple[bool, str]:
    """Whether two stored outcomes agree, and a line on it."""
    if expected is None or found is None:
        return False, "not reached"
    for where, own in (("CPU", expected), ("accelerator", found)):
        if "error" in own:
            return False, f"FAILS on the {where}: {own['error']}"
    pairs = [(np.array(expected[key], float), np.array(found[key], float)) for key in expected]
    gap = np.max([np.max(abs(a - b) / np.maximum(1, abs(a))) for a, b in pairs])
    return (True, "agrees") if gap <= TOLERANCE else (False, f"DIFFERS by {gap:.0e}")


def main(file: str, side: str) -> None:
    # Or a GPU and a TPU would round their products, and hide a fault of that size.
    jax.config.update("jax_default_matmul_precision", "highest")
    records, memory = Records(Path(file)), 2**30 if side == "accelerator" else None
    missing = [name for name in NAMES if name not in records or "error" in records[name]]
    with ThreadPoolExecutor(4) as pool:
        names = {pool.submit(outcome, name, memory): name for name in missing}
        for done in as_completed(names):
            error = done.exception()
            records.save(names[done], {"error": repr(error)} if error else done.result())


if __name__ == "__main__":
    main(*sys.argv[1:])
