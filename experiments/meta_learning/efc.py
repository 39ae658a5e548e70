"""Learns EFC's initial weights, rates and β on other images, and tests it on Split-MNIST."""

import functools
import time
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cljax import data, losses, methods, recipes, training
from cljax.recipes._stream import Streams
from experiments.common.records import Output, mean_and_deviation, print_table
from experiments.common.runs import SEARCH_SEED
from experiments.meta_learning import learner, sources, warm_up

INNER: dict[str, Any] = {"steps": 6, "batch_size": 32}  # of each task, in both phases
EXAMPLES = 48  # of each class in a meta-training stream, for training and again for testing
SHARPNESS = 3.0  # on the final logits, so that the tasks' own softmax need not saturate
ORDERS = {"validation": range(SEARCH_SEED, SEARCH_SEED + 5), "test": range(5)}  # their seeds
OWN: dict[str, dict[str, Any]] = {"efc": {"beta": [0.015] * 3}, "ewc": {"strength": 1.0}}


class Recipe(NamedTuple):
    """One way to meta-learn. `rates` are where the two layers' begin."""

    rates: tuple[float, float]
    method: str = "efc"
    optimizer: str = "sgd"
    horizon: int | None = None
    warm: bool = True
    spare: bool = True
    source: str = "shapes"
    long: bool = False  # whether it gets four times the steps


_COLD: dict[str, Any] = {"warm": False, "spare": False}
# EFC's update is about 1/250 of a gradient, times the unit's activity.
_EFC_RATES, _PLAIN_RATES = (0.05, 2.5), (2e-4, 2e-3)
RECIPES = {
    "efc": Recipe(_EFC_RATES, long=True),
    "backprop": Recipe(_PLAIN_RATES, "backprop", long=True),
    "ewc": Recipe(_PLAIN_RATES, "ewc", long=True),
    "adam": Recipe((1e-3, 1e-3), optimizer="adam", **_COLD),
    "adam-truncated": Recipe((1e-3, 1e-3), optimizer="adam", horizon=1, **_COLD),
    "sgd": Recipe((3.0, 3.0), **_COLD),
    "warm": Recipe(_EFC_RATES, spare=False),
    "spare": Recipe(_EFC_RATES),
    "fashion": Recipe(_EFC_RATES, source="fashion-mnist"),
    "cifar": Recipe(_EFC_RATES, source="cifar100"),
}
ROWS = [*RECIPES, "untrained", "efc-tuned"]


class Study:
    """Makes each source, each warm start and each stream once."""

    def __init__(self, width: int, steps: int, data_dir: str | None) -> None:
        self.width, self.steps, self.data_dir = width, steps, data_dir
        self.streams, self.model = Streams(data_dir), learner.network(width)
        self.images = functools.cache(lambda source: sources.images(source, data_dir))
        self.warm = functools.cache(self._warm)

    def fresh(self) -> dict[str, Any]:
        spec = data.Spec(np.zeros(sources.SIDE**2, np.float32), learner.CLASSES, 5)
        weights = self.model.init(jax.random.key(0), spec)[0]
        return {"weights": weights, "logs": learner.logarithms(ridge=0.3, scale=2.0)}

    def _warm(self, source: str) -> dict[str, Any]:
        images = self.images(source)
        found = warm_up.through_head_alone(self.fresh(), self.model, images, 20 * self.steps)
        return found | {
            "logs": found["logs"] | {"scale": found["logs"]["scale"] - np.log(SHARPNESS)}
        }

    def start(self, recipe: Recipe) -> dict[str, Any]:
        start = self.warm(recipe.source) if recipe.warm else self.fresh()
        weights = warm_up.with_spare_units(start["weights"]) if recipe.spare else start["weights"]
        own = learner.logarithms(rate=recipe.rates, **OWN.get(recipe.method, {}))
        return {"weights": weights, "logs": start["logs"] | own}

    def make(self, recipe: Recipe, settings: dict[str, Any]) -> methods.Method:
        return learner.make(settings, recipe.method, recipe.optimizer, self.width)

    def meta_train(self, recipe: Recipe) -> tuple[dict[str, Any], dict[str, Any]]:
        """The settings that it ends with, and how it went. Each step draws a new stream."""
        settings, images = self.start(recipe), self.images(recipe.source)
        steps, rate = self.steps * (4 if recipe.long else 1), 2e-4 if recipe.warm else 2e-3
        outer = warm_up.outer_optimizer(
            {"weights": optax.adam(rate), "logs": optax.adam(0.04)}, steps
        )
        options: Any = INNER | {
            "horizon": recipe.horizon,
            "loss": _sharpened_loss,
            "evaluate_on": "test",
        }

        @jax.jit
        def step(settings: Any, state: Any, images: jax.Array, number: int) -> tuple[Any, ...]:
            for_stream, key = jax.random.split(jax.random.fold_in(jax.random.key(2), number))
            stream = data.sample(for_stream, images, train=EXAMPLES, test=EXAMPLES)
            make = functools.partial(self.make, recipe)
            loss, gradient, _ = training.hypergradient(make, settings, stream, key, **options)
            updates, state = outer.update(gradient, state)
            return optax.apply_updates(settings, updates), state, (loss, optax.tree.norm(gradient))

        state, path, started = outer.init(settings), [], time.perf_counter()
        for number in range(steps):
            settings, state, reading = step(settings, state, images, number)
            path.append(jax.device_get(reading))
        loss, norms = np.transpose(path)
        return settings, {
            "seconds": time.perf_counter() - started,
            "loss by tenth": [np.nanmedian(part) for part in np.array_split(loss, min(10, steps))],
            "gradient": {"median": np.nanmedian(norms), "largest": np.nanmax(norms)},
            "not finite": np.sum(~np.isfinite(norms)),
            "learnt": jax.tree.map(jnp.exp, settings["logs"]),
        }

    def config(self, part: str, preset: str | None = None) -> dict[str, Any]:
        given: dict[str, Any] = {"evaluate_on": part, "class_order": "by-seed", "preset": preset}
        return recipes.configure("efc", "split-mnist", "class", seeds=[*ORDERS[part]], **given)

    def score(self, method: methods.Method, part: str, **options: Any) -> dict[str, Any]:
        """The last accuracies as [class order, task], and the share that converged."""
        streams = self.streams.to_train_on(self.config(part))
        options = (options or INNER) | {"evaluate_on": part, "progress": False}
        result = training.run(method, streams, ORDERS[part], **options)
        converged = {k: x.mean() for k, x in result.info.items() if k == "converged"}
        return {"accuracy": result.accuracy[:, -1]} | converged

    def row(self, name: str) -> dict[str, Any]:
        if name == "untrained":
            return self._untrained()
        if name == "efc-tuned":
            config = self.config("test", "efc-tuned")
            options = recipes.training_options(config, self.streams.stream(config))
            return {"test": self.score(recipes.make_method(config, 10), "test", **options)}
        settings, found = self.meta_train(recipe := RECIPES[name])
        found |= {part: self.score(self.make(recipe, settings), part) for part in ORDERS}
        return found | (self._controls(settings) if name == "efc" else {})

    def _controls(self, settings: dict[str, Any]) -> dict[str, Any]:
        recipe, logs = RECIPES["efc"], settings["logs"]
        variants = {
            "before the solver": self.start(recipe),
            "β = 0": settings | {"logs": logs | learner.logarithms(beta=0.0)},
            "rates of 0": settings | {"logs": logs | learner.logarithms(rate=[0.0, 0.0])},
        }
        return {name: self.score(self.make(recipe, x), "test") for name, x in variants.items()}

    def _untrained(self) -> dict[str, Any]:
        """Random weights that take no step, with the ridge that does best on validation images."""

        def method(ridge: float) -> methods.Method:
            logs = learner.logarithms(rate=[0.0, 0.0], ridge=ridge, scale=100.0)
            return learner.make({"logs": logs}, "backprop", "sgd", self.width)

        tried = {x: self.score(method(x), "validation") for x in (0.01, 0.1, 1.0, 10.0, 100.0)}
        best = max(tried, key=lambda ridge: tried[ridge]["accuracy"].mean())
        return {"ridge": best, "validation": tried[best], "test": self.score(method(best), "test")}


def _sharpened_loss(method: methods.Method, result: training.Result, stream: data.Stream) -> Any:
    batches = [task.batch(jnp.arange(task.capacity)) for task in stream.test]
    batch = jax.tree.map(lambda *xs: jnp.concatenate(xs), *batches)
    logits = SHARPNESS * method.predict(result.state, batch.inputs)
    return losses.cross_entropy(logits, batch.labels).mean()


def _cells(found: dict[str, Any]) -> list[str]:
    """The mean over tasks, the first task's, and the later tasks'."""
    percent = 100 * np.array(found["accuracy"], float)
    parts = percent.mean(1), percent[:, 0], percent[:, 1:].mean(1)
    return [mean_and_deviation(parts[0], 1), *(f"{part.mean():.0f}" for part in parts[1:])]


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    rows: Collection[str] = ROWS,
    width: int = 200,
    steps: int = 150,
) -> None:
    """Meta-learns EFC and its controls, and tests them on five class orders of Split-MNIST.

    A remedy gets `--steps` gradients through whole runs, and the last rows four times as many. A
    warm start takes twenty times as many cheap ones.
    """
    records, study, table = out.records("efc"), Study(width, steps, data_dir), []
    records.require("size", {"width": width, "steps": steps})
    for name in rows:
        found = records.cell(name, functools.partial(study.row, name))
        print(name, {k: x for k, x in found.items() if "accuracy" not in str(x)}, flush=True)
        validation = _cells(found["validation"])[0] if "validation" in found else ""
        table.append([name, *_cells(found["test"]), validation])
        controls = [k for k, x in found.items() if k not in ORDERS and "accuracy" in str(x)]
        table += [[f"{name}, {control}", *_cells(found[control])] for control in controls]
    print_table(["", "test", "first task", "later tasks", "validation"], table)
