"""Looks for a better EFC on Class-IL Split-MNIST, on validation images alone."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cljax import recipes, training
from experiments.common.records import Output, Records
from experiments.common.runs import SEARCH_SEED, Settings, runner
from experiments.common.search import around, search

HEAD = {"head_ridge": 0.3, "head_scale": 2.0}
START = {"learning_rate": 6e-5, "beta": 1.5, **HEAD, "target_rate": 0.01}
DYNAMICS: dict[str, dict[str, Any]] = {
    "all seen classes trained": {"active_classes": "seen"},
    "exp, proportional": {"gain": "exp", "proportional": 0.2, "damping": 0.5},
    "exp, one-shot": {"gain": "exp", "controller": "one-shot"},
    "exp, newton": {"gain": "exp", "controller": "newton", "leak": 0.1},
    "exp, newton, implicit": {"gain": "exp", "controller": "newton", "update": "implicit"},
}


class Tuner:
    """Searches and judges settings on one stream, compiling once for each kind of learner."""

    def __init__(self, records: Records, shared: dict[str, Any], data_dir: str | None) -> None:
        self.records, self.shared, self.data_dir = records, shared, data_dir
        self._runner = functools.cache(self._compile)

    def configure(self, method: str = "efc", **fixed: Any) -> dict[str, Any]:
        iterates = method == "efc" and fixed.get("controller") != "one-shot"
        own: dict[str, Any] = {"max_steps": 20} if iterates else {}
        return recipes.configure(method, "split-mnist", "class", **self.shared | own | fixed)

    def _compile(self, **fixed: Any) -> Any:
        return runner(self.configure(**fixed), self.data_dir)

    def score(self, settings: Settings, seeds: range = range(1), **fixed: Any) -> float:
        runs = (self._runner(**fixed)(settings, SEARCH_SEED + seed) for seed in seeds)
        return float(np.mean([run.metrics["average_accuracy"] for run in runs]))

    def search(self, name: str, start: Settings, budget: int, held: Settings, **fixed: Any) -> Any:
        found = search(
            self.records, name, lambda s: self.score(held | s, **fixed), around(start, budget)
        )
        return self.judge(name, held | found, **fixed)

    def judge(self, name: str, settings: Settings, **fixed: Any) -> Settings:
        """On two seeds that no search saw."""
        found = self.records.cell(
            f"judged: {name}",
            lambda: {"accuracy": self.score(settings, range(1, 3), **fixed)} | settings | fixed,
        )
        print(name, found, flush=True)
        return settings

    def ascend(self, start: Settings, steps: int, **fixed: Any) -> dict[str, Any]:
        """Adam on the settings' logarithms, through whole runs, with a new seed at each step."""
        config = self.configure(**fixed)
        stream = recipes.make_stream(config, self.data_dir)

        @jax.jit
        @jax.value_and_grad
        def soft_error(logs: Any, stream: Any, key: jax.Array) -> jax.Array:
            method = recipes.make_method(config | jax.tree.map(jnp.exp, logs), stream.num_classes)
            options = recipes.training_options(config, stream)
            state = training.train(method, stream, key, **options).state
            right = []
            for task, size in zip(stream.validation, stream.validation.sizes, strict=True):
                batch = task.batch(jnp.arange(size))
                # Accuracy does not depend on the logits' scale, so neither may its stand-in.
                logits = 4 * jax.nn.standardize(method.predict(state, batch.inputs))
                right.append(jax.nn.softmax(logits)[jnp.arange(size), batch.labels].mean())
            return 1 - jnp.stack(right).mean()

        # Now and then a slope is millions of times the usual, or overflows: the run is chaotic.
        adam = optax.chain(optax.clip_by_global_norm(0.05), optax.adam(0.25, b1=0.5))
        adam, logs = optax.apply_if_finite(adam, steps), jax.tree.map(jnp.log, start)
        state, path = adam.init(logs), []
        for step in range(steps):
            error, slope = soft_error(logs, stream, jax.random.key(2 * SEARCH_SEED + step))
            path.append({"error": error, "slope": slope, "at": jax.tree.map(jnp.exp, logs)})
            print(jax.tree.map(lambda x: float(f"{x:.2g}"), path[-1]), flush=True)
            updates, state = adam.update(slope, state)
            logs = optax.apply_updates(logs, updates)
        return {"path": path, "end": {k: float(f"{jnp.exp(x):.2g}") for k, x in logs.items()}}


def main(
    out: Output, *, data_dir: str | None = None, width: int = 400, budget: int = 20, ascent: int = 5
) -> None:
    """Searches EFC's numbers, dynamics and training length, and follows the hypergradient.

    Backpropagation with the same head gets the same search.
    """
    records = out.records("tuning")
    records.require("size", {"width": width, "budget": budget, "ascent": ascent})
    shared = {"width": width, "steps": 50, "batch_size": 128, "evaluate_on": "validation"}
    shared |= {"head": "frozen", "head_init": "least-squares", "active_classes": "task"}
    tuner = Tuner(records, shared, data_dir)

    best = tuner.search("numbers", START, budget, {})
    ascended = records.cell("ascent", lambda: tuner.ascend(best, ascent))
    tuner.judge("hypergradient", ascended["end"])
    for steps in (15, 150):  # the same distance, in smaller or larger steps
        rate = best["learning_rate"] * shared["steps"] / steps
        tuner.judge(f"{steps} steps", best | {"learning_rate": rate}, steps=steps)
    plain = {"learning_rate": 1e-5, **HEAD}
    tuner.search("backprop", plain, budget, {}, method="sgd")

    cumulative = {"head_init": "cumulative", "active_classes": "seen"}
    head = {"head_scale": 15.0, "head_ridge": 1e-2}
    start = {"learning_rate": 3e-5, "beta": 1.0, **head}
    tuner.search("cumulative", start, budget, {}, **cumulative)
    tuner.search("cumulative, backprop", plain | head, budget, {}, method="sgd", **cumulative)

    rates = {name: best[name] for name in ("learning_rate", "beta")}
    for name, fixed in DYNAMICS.items():
        tuner.search(name, rates, budget // 4, best, **fixed)
