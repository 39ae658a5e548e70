"""Trains every method on a tiny problem, so that two platforms' results can be compared.

`python -m experiments.speed.agreement FILE SIDE` adds what FILE lacks. The SIDE "accelerator" takes
the accelerator's path, even on a CPU.
"""

import contextlib
import sys
import tempfile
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

NAMES = ["long text", "mesh", *methods.registry(), "convolutions", "text"]  # the slowest first
TOLERANCE, IN_BFLOAT16 = 1e-3, 1e-2


def problem(name: str) -> tuple[methods.Method, data.Stream]:
    if name == "text":
        tokens = np.random.default_rng(0).integers(16, size=(2, 32, 9))
        tasks = [(x[:, :-1], np.where(x[:, 1:] == 3, -1, x[:, 1:])) for x in tokens]
        stream = data.from_tasks(tasks, tasks, problem=data.Problem.sequence(8, 16))
        parts = methods.ewc(1.0), methods.lwf(), methods.derpp(8)
        decoder, sgd = models.decoder(16, 16, key_heads=2, remat=True), optax.sgd(0.02)
        return methods.learner(decoder, sgd, *parts, problem=stream.problem, accumulate=2), stream
    if name in ("long text", "mesh"):
        return long_text(bfloat16=name == "long text")
    if name != "convolutions":
        subject = Subject(name, {"tol": 1e-5} if name == "efc" else {})  # which float32 can reach
        return subject.build(), subject.stream_in(subject.scenario, "float32")
    x, y = np.random.default_rng(0).normal(size=(64, 8, 8, 3)).astype("f"), np.arange(64) % 4
    model = models.convnet(4, (8,), (8, 8), activation="softplus", batch_norm=True)
    return methods.learner(model, optax.sgd(0.02)), data.split(data.Dataset(x, y, x, y), 2)


def long_text(bfloat16: bool) -> tuple[methods.Method, data.Stream]:
    """Has chunks of a vocabulary, and blocks of queries or in bfloat16 a fused kernel.

    Its inputs come from a source, which stays on the host.
    """
    tokens, vocabulary = np.random.default_rng(0).integers(8, size=(2, 2, 513)) * 500, 4100
    tasks = [[(row[:-1], row[1:]) for row in rows] * 4 for rows in tokens]
    stream = data.from_tasks(tasks, tasks, problem=data.Problem.sequence(512, vocabulary))
    model = models.decoder(vocabulary, 256, 1, 2, hidden=32, remat=True)
    parts = [methods.lwf()] if bfloat16 else [methods.oewc(1.0, fisher_examples=2)]
    options: dict[str, Any] = {"problem": stream.problem, "bfloat16": bfloat16}
    return methods.learner(model, optax.sgd(0.1), *parts, **options), stream


def long_outcome(name: str, memory: int | None) -> dict[str, Any]:
    """The accelerator's side of "mesh" stops after a task, and resumes on other axes if it can."""
    (method, stream), count = problem(name), jax.device_count()
    options: dict[str, Any] = {"steps": 2, "batch_size": 2, "progress": False, "memory": memory}
    if name != "mesh" or memory is None:  # on a host of several devices, a kernel needs a mesh
        return {"loss": training.run(method, stream, mesh={"data": 1}, **options).loss}

    def stop(result: training.Result) -> None:
        if np.isfinite(result.accuracy).all():
            raise InterruptedError

    first, second = ({"data": count // n, "model": n} for n in (2 - count % 2, 1))
    with tempfile.TemporaryDirectory() as folder:
        options["checkpoints"] = training.Checkpoints(folder, config={})
        with contextlib.suppress(InterruptedError):
            training.run(method, stream, mesh=first, on_stage=stop, **options)
        return {"loss": training.run(method, stream, mesh=second, **options).loss}


def outcome(name: str, memory: int | None) -> dict[str, Any]:
    """Of two seeds: each task's mean loss, and the last predictions on the first task."""
    if name in ("long text", "mesh"):
        return long_outcome(name, memory)
    method, stream = problem(name)
    result = training.run(method, stream, 2, batch_size=BATCH, memory=memory, progress=False)

    def predict(state: Any) -> jax.Array:
        batch = stream.test[0].batch(jnp.arange(BATCH))
        return jax.nn.softmax(method.predict(state, batch.inputs, batch.task))

    return {"loss": result.info["loss"], "predicted": jax.jit(jax.vmap(predict))(result.state)}


def verdict(
    expected: dict[str, Any] | None, found: dict[str, Any] | None, name: str = ""
) -> tuple[bool, str]:
    """Whether two stored outcomes agree, and a line on it."""
    if expected is None or found is None:
        return False, "not reached"
    for where, own in (("CPU", expected), ("accelerator", found)):
        if "error" in own:
            return False, f"FAILS on the {where}: {own['error']}"
    pairs = [(np.array(expected[key], float), np.array(found[key], float)) for key in expected]
    gap = np.max([np.max(abs(a - b) / np.maximum(1, abs(a))) for a, b in pairs])
    most = IN_BFLOAT16 if name == "long text" else TOLERANCE
    return (True, "agrees") if gap <= most else (False, f"DIFFERS by {gap:.0e}")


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
