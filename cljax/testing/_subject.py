"""A method built for the contract's tiny problem, with what its checks share."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import chex
import jax
import numpy as np

from cljax import data, methods
from cljax.recipes._benchmarks.schedule import scheduled
from cljax.recipes._build import build_method, check_before_reading
from cljax.recipes._config import by_key, override, resolve_names
from cljax.recipes._methods import entries_of, keyed, own_settings, scenarios_of
from cljax.testing._transformer import tiny_transformer

BATCH, CLASSES = 8, 6
Call = tuple[str, Any]  # the name of one of a method's functions, and its task or batch

# Smooth and small, with SGD: Adam would hide a gradient that is off by a factor.
_GENERAL = {"width": 5, "depth": 1, "activation": "softplus", "optimizer": "sgd", "momentum": 0.5}
_GENERAL |= {"learning_rate": 0.1, "restart_optimizer": False, "active_classes": "seen"}
_BUFFER = {"buffer_size": 7, "replay_size": 6}  # so that it overflows, and devices share unevenly


class Subject:
    """A registered method. Make and use it with 64-bit types enabled."""

    def __init__(self, name: str, settings: Mapping[str, Any], augment: bool = True) -> None:
        self.name, self.augment, self.scenarios = name, augment, scenarios_of(name)
        self.needs_transformer = any(entry.needs_transformer for entry in entries_of(name))
        self.scenario = "class" if "class" in self.scenarios else self.scenarios[0]
        config = resolve_names(name, "split-digits", self.scenario, None)
        small = {key: setting.default for key, setting in own_settings(name).items()} | _GENERAL
        for entry in entries_of(name):
            buffer = {key: size for key, size in _BUFFER.items() if key in entry.settings}
            small |= keyed(name, entry, {**buffer, **entry.small})
        self.config = override(config, small | by_key(config, settings))
        check_before_reading(self.config)
        self.stream = self.stream_in(self.scenario)
        self.calls = calls_of(self.stream)
        self.compiled = methods.Method(*map(jax.jit, self.build()))  # type: ignore[call-arg]

    def build(
        self, changes: Mapping[str, Any] | None = None, classes: int = CLASSES, **parts: Any
    ) -> methods.Method:
        """Afresh, with nothing compiled. `parts` go to `build_method`."""
        augment = _noise if self.augment else None
        if self.needs_transformer:
            parts["model"] = tiny_transformer(classes)
        return build_method(self.config | dict(changes or {}), classes, augment=augment, **parts)

    def stream_in(self, scenario: str, dtype: str = "float64") -> data.Stream:
        """Makes a stream of the same shapes in every scenario, so only `init` compiles again."""
        return _stream(scenario, dtype, self.config["schedule"])

    def start(self, stream: data.Stream | None = None) -> Any:
        return self.compiled.init(key(), (stream or self.stream).spec)

    @functools.cached_property
    def reference(self) -> Any:
        """The state after all the calls, each under `jit`."""
        return play(self.compiled, self.start(), self.calls)


def key(seed: int = 0) -> jax.Array:
    return jax.random.key(seed)


def calls_of(stream: data.Stream) -> list[Call]:
    """Lists one epoch's calls a task. A last batch is masked, unevenly over four devices."""
    calls: list[Call] = []
    for task in stream.train:
        steps = [("step", batch) for batch in task.batches(key(), BATCH)]
        calls += [("begin_task", task), *steps, ("end_task", task)]
    return calls


def play(method: Any, state: Any, calls: Iterable[Call], seed: Any = None, first: int = 0) -> Any:
    """The state after `calls`, whose keys are folded from `seed` by their number."""
    for number, (function, argument) in enumerate(calls, first):
        folded = jax.random.fold_in(key() if seed is None else seed, number)
        state = getattr(method, function)(state, argument, folded)
        state = state[0] if function == "step" else state
    return state


def assert_close(actual: Any, expected: Any, tolerance: float = 1e-9) -> None:
    actual, expected = (jax.tree.map(lambda x: np.asarray(x, float), t) for t in (actual, expected))
    chex.assert_tree_all_finite(actual)
    chex.assert_trees_all_close(actual, expected, rtol=tolerance, atol=tolerance)


def _stream(scenario: str, dtype: str, schedule: Any) -> data.Stream:
    """Three tasks of 19, 20 and 21 examples, of two Gaussian classes each."""
    rng = np.random.default_rng(0)
    centres = 1.5 * rng.normal(size=(CLASSES, 4))

    def draw(counts: Any) -> tuple[np.ndarray, np.ndarray]:
        y = rng.permutation(np.repeat(np.arange(CLASSES), counts))
        return (centres[y] + rng.normal(size=(len(y), 4))).astype(dtype), y

    dataset = data.Dataset(*draw(9 + np.arange(CLASSES) % 3), *draw(5))  # type: ignore[call-arg]
    stream = scheduled(data.split(dataset, 3, scenario=scenario), schedule)
    return stream.with_room(num_tasks=3, num_classes=CLASSES)


def _noise(key: jax.Array, x: jax.Array) -> jax.Array:
    return x + 0.1 * jax.random.uniform(key, dtype=x.dtype)
