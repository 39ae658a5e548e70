"""Decides whether a folder is this run's, and when to save in it."""

import contextlib
import hashlib
import signal
import threading
import time
from collections.abc import Iterator
from importlib import metadata
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import cljax
from cljax import _files
from cljax._errors import InputError
from cljax._types import PyTree
from cljax.data import Stream, Task
from cljax.data._dataset import pieces
from cljax.methods import Method
from cljax.training._checkpoints import FORMAT, Checkpoints, Position, Store, about, opened
from cljax.training._placement import Placement
from cljax.training._stage import Stages

_STOP, _SAVE, _GO_ON = range(3)  # the processes do the least that any of them asks for


class Keeper:
    def __init__(self, store: Store, every: float, placement: Placement) -> None:
        self.store, self._every, self._placement = store, every, placement
        self.signalled, self._saved_at = False, time.monotonic()

    def offer(self, position: Position, state: PyTree, progress: PyTree) -> None:
        """Every process calls this at the same steps, so they all save and stop at one."""
        due = position.step == 0 or time.monotonic() - self._saved_at >= self._every
        action = self._placement.agree(_STOP if self.signalled else _SAVE if due else _GO_ON)
        if action != _GO_ON:
            self.store.save(position, {"state": state, "progress": progress})
            self._saved_at = time.monotonic()
        if action == _STOP:
            raise SystemExit(128 + signal.SIGTERM)

    def notice(self, *_: Any) -> None:
        self.signalled = True


@contextlib.contextmanager
def keeping(
    checkpoints: Checkpoints, description: dict[str, Any], placement: Placement
) -> Iterator[Keeper]:
    _claim(checkpoints, description, placement)
    with opened(checkpoints.path, write=True) as store:
        keeper = Keeper(store, checkpoints.every, placement)
        if threading.current_thread() is not threading.main_thread():  # it gets no signals
            yield keeper
            return
        before = signal.signal(signal.SIGTERM, keeper.notice)
        try:
            yield keeper
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL if before is None else before)
    if keeper.signalled:  # during the last save
        raise SystemExit(128 + signal.SIGTERM)


def describe(
    checkpoints: Checkpoints,
    method: Method,
    stages: Stages,
    stream: Stream,
    seeds: list[int],
    state: PyTree,
) -> dict[str, Any]:
    """`run.json`."""
    run: dict[str, Any] = {"seeds": seeds, "steps": stages.totals, "schedule": stream.schedule}
    run |= {"batch_size": stages.batch_sizes, "evaluate_on": stages.evaluate_on}
    if stages.recorder:
        monitor = stages.recorder.monitor
        run["monitor"] = monitor.every, monitor.around, monitor.examples, monitor.future
    run["initial_state"] = None if state is None else _digest(state)
    if checkpoints.config is None:
        run |= {"data": _digest(stream, stream.train._source.host, stream.test._source.host)}
        run |= {"scenario": stream.scenario, "method": _program(method, stream)}
    return _files.plain(
        {"format": FORMAT, "run": run, "config": checkpoints.config, "versions": versions()}
    )


def versions() -> dict[str, str]:
    names = "jax", "jaxlib", "flax", "optax", "numpy"
    return {"cljax": cljax.__version__} | {name: metadata.version(name) for name in names}


def check(checkpoints: Checkpoints, new: dict[str, Any]) -> bool:
    """Whether the folder has this run already. It raises if it has another."""
    if (old := about(checkpoints.path)) is None:
        return False
    # Other versions trace the same method into other text.
    unknown = {} if old["versions"] == new["versions"] else {"method": None}
    changed = _files.differences(old["config"] or {}, new["config"] or {})
    if changed := changed or _files.differences(old["run"] | unknown, new["run"] | unknown):
        raise InputError(
            f"{checkpoints.path} holds a run with another {changed}. Choose another folder."
        )
    return True


def _claim(checkpoints: Checkpoints, description: dict[str, Any], placement: Placement) -> None:
    with placement.together():
        if not placement.follows and not check(checkpoints, description):
            checkpoints.path.mkdir(parents=True, exist_ok=True)
            _files.write_json(description, checkpoints.path / "run.json")
    with placement.together():
        if not (checkpoints.path / "run.json").exists():
            raise InputError(f"Checkpoints need one folder for all processes: {checkpoints.path}.")


def _digest(*trees: PyTree) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(trees):
        for piece in pieces(np.atleast_1d(leaf)) if np.size(leaf) else ():
            digest.update(piece.tobytes())
    return digest.hexdigest()


def _program(method: Method, stream: Stream) -> str:
    """The text holds every number that the method closes over, such as its learning rate."""
    spec = stream.spec

    def calls(key: jax.Array) -> Any:
        labels = jnp.zeros((2, spec.num_classes)) if spec.regression else jnp.zeros(2, jnp.int32)
        task = Task.from_arrays(spec.zeros(2), labels)
        batch = task.batch(jnp.arange(2))
        state = method.begin_task(method.init(key, spec), task, key)
        state = method.end_task(method.step(state, batch, key)[0], task, key)
        return state, method.predict(state, batch.inputs, batch.task)

    return hashlib.sha256(jax.jit(calls).lower(jax.random.key(0)).as_text().encode()).hexdigest()
