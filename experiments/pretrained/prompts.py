"""The prompt methods, beside the same frozen backbone and masked head with no prompts."""

import functools
import time
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax import data, losses, methods, models, recipes, training
from cljax.models._pretrained_vit import DINOV2
from cljax.recipes._build import build_method
from experiments.common.records import Output, Records
from experiments.common.runs import SEARCH_SEED, Settings
from experiments.common.search import Proposer, around, each_of, tune_then_test
from experiments.pretrained.images import features_of, first_images, sized_records

BATCH = 16
SEARCH_TASKS = 2
EARLY = 5  # test images of each class after a task that is not the last
NO_PROMPTS = "head"
# The first point of each is as published. `backbone_scale` multiplies the prompts' rate.
POINTS: dict[str, list[Settings]] = {
    "l2p": [
        {"prompt_origin": "zero", "prompt_scale": 0.01, "read": "prompts"},
        *(
            {"prompt_origin": "blank", "prompt_scale": 0.01, "read": read, "backbone_scale": x}
            for read, x in [("prompts", 1.0), ("class", 1.0), ("class", 0.1)]
        ),
    ],
    "dualprompt": [{}, {"backbone_scale": 10.0}],
    "coda-prompt": [{}, {"backbone_scale": 10.0}],
}
ROWS = NO_PROMPTS, *POINTS


class Examples(NamedTuple):
    inputs: dict[str, np.ndarray]  # "image", normalised, and its frozen "features"
    labels: np.ndarray  # places in PyCIL's order

    def where(self, rows: np.ndarray) -> "Examples":
        return jax.tree.map(lambda x: x[rows], self)


class Sample(NamedTuple):
    train: Examples
    validation: Examples
    test: Examples
    image_size: int


def sample_of(images: data.Dataset, image_size: int) -> Sample:
    features = features_of(images, image_size)
    mean, deviation = np.array(models.pretrained_preprocessing(DINOV2).normalization, np.float32)
    places = np.argsort(np.concatenate(data.split(images, 1, class_order="pycil").classes))

    def part(name: str) -> Examples:
        pixels = (getattr(images, f"x_{name}") / np.float32(255) - mean) / deviation
        inputs = {"image": pixels, "features": getattr(features, f"x_{name}")}
        return Examples(inputs, places[getattr(images, f"y_{name}")])

    return Sample(part("train"), part("validation"), part("test"), image_size)


def with_known_features(model: models.Model) -> models.Model:
    """Its pass without prompts reads the cached features, which saves a third of the time."""
    assert model.layers
    first, *_, head = model.layers

    def init(key: jax.Array, spec: data.Spec) -> Any:
        return model.init(key, data.Spec(spec.inputs["image"], spec.num_classes, spec.num_tasks))

    def apply(params: Any, state: Any, x: Any, task: Any, keys: Any) -> Any:
        return models.Output(
            head.apply(params, state, x["features"], keys)[0], x["features"]
        ), state

    embed = first._replace(apply=lambda p, state, x, keys: first.apply(p, state, x["image"], keys))
    return model._replace(init=init, apply=apply, layers=(embed, *model.layers[1:]))


def method_of(name: str, point: Settings, model: models.Model) -> methods.Method:
    config = recipes.configure("sgd" if name == NO_PROMPTS else name, "split-cifar100")
    return build_method(config | {"active_classes": "task"} | point, 100, model)


class Learning:
    """One row's run. `training.run` would test all 100 classes after each task."""

    def __init__(self, name: str, point: Settings, sample: Sample) -> None:
        self.network = models.pretrained_vit(100, image_size=sample.image_size, frozen=True)
        method = method_of(name, point, with_known_features(self.network))
        self.method, self.sample = methods.Method._make(map(jax.jit, method)), sample

    def states(self, seed: int, tasks: int, epochs: int) -> Iterator[Any]:
        """After each task."""
        train, key = self.sample.train, jax.random.key(seed)
        state = self.method.init(key, data.Spec(train.where(np.array(0)).inputs, 100, 10))
        for index in range(tasks):
            task = data.Task.from_arrays(*train.where(train.labels // 10 == index), index)
            state = self.method.begin_task(state, task, key)
            for order in jax.random.split(jax.random.fold_in(key, index), epochs):
                for batch in task.batches(order, BATCH):
                    state = self.method.step(state, batch, key)[0]  # nothing in a step is random
            yield (state := self.method.end_task(state, task, key))

    def logits(self, state: Any, examples: Examples) -> np.ndarray:
        pieces = np.arange(len(examples.labels)).reshape(-1, 10)
        return np.concatenate(
            [self.method.predict(state, examples.where(x).inputs) for x in pieces]
        )

    def validate(self, epochs: int) -> dict[str, float]:
        *_, state = self.states(SEARCH_SEED, SEARCH_TASKS, epochs)
        held = self.sample.validation
        logits = self.logits(state, held := held.where(held.labels < 10 * SEARCH_TASKS))
        loss = losses.cross_entropy(jnp.asarray(logits), jnp.asarray(held.labels)).mean()
        return {"loss": float(loss), "accuracy": float(np.mean(logits.argmax(1) == held.labels))}

    def test(self, seed: int, epochs: int) -> dict[str, Any]:
        """It keeps a digit for each test image, so that rows can be compared in pairs."""
        test, by_stage, start = self.sample.test, [], time.process_time()
        early = np.tril(test.labels[:, None] == test.labels).sum(1) <= EARLY
        for index, state in enumerate(self.states(seed, 10, epochs)):
            seen = test.where((test.labels // 10 <= index) & (early | (index == 9)))
            right = self.logits(state, seen).argmax(1) == seen.labels
            by_stage.append(right.mean())
            print(f"task {index}: {right.mean():.3f}", flush=True)
        found = {"last": by_stage[-1], "incremental": np.mean(by_stage)}
        found |= {"seconds": time.process_time() - start}
        return found | {"right": "".join(map(str, right.astype(int)))}


def cost(name: str, point: Settings, sample: Sample) -> dict[str, float]:
    """Of the method as users run it, which computes its queries."""
    network = models.pretrained_vit(100, image_size=sample.image_size, frozen=True)
    examples = [(sample.test.inputs["image"], sample.test.labels)]
    stream = data.from_tasks(examples, examples, scenario="class")
    stream, method = (
        stream.with_room(num_tasks=10, num_classes=100),
        method_of(name, point, network),
    )
    state = jax.jit(method.init)(jax.random.key(0), stream.spec)
    return training.cost(method, state, stream, BATCH)._asdict()


def row(
    records: Records, name: str, propose: Proposer, sample: Any, seeds: int, epochs: int
) -> Settings:
    """`sample()` gives the data. It gives the settings that won."""
    records.require("epochs", epochs)
    tune_then_test(
        records,
        lambda point: Learning(name, point, sample()).validate(epochs),
        propose,
        lambda point, seed: Learning(name, point, sample()).test(seed, epochs),
        seeds,
        score=lambda found: found["loss"] and -found["loss"],
    )
    records.cell("cost", lambda: cost(name, records["settings"], sample()))
    return records["settings"]


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    per_class: int = 30,
    tested: int = 20,
    image_size: int = 224,
    epochs: int = 1,
    seeds: int = 1,
    rows: Collection[str] = ROWS,
) -> None:
    """L2P, DualPrompt and CODA-Prompt in 10 tasks, and the head alone.

    Settings are chosen by the validation loss after two tasks. The head's rate is searched without
    prompts, and each method then tries its points at that rate. The papers have --per-class 490
    --tested 100, and --epochs 5, or 20 for CODA-Prompt.
    """

    @functools.cache
    def sample() -> Sample:
        images = first_images(data.load("cifar100", data_dir), per_class, tested)
        return sample_of(images, image_size)

    def records(name: str) -> Records:
        return sized_records(out, f"B0/{name}", per_class, tested, image_size)

    rates = around({"learning_rate": 1e-3})
    rate = row(records(NO_PROMPTS), NO_PROMPTS, rates, sample, max(seeds, 5), epochs)
    for name in (name for name in rows if name in POINTS):
        points = each_of([rate | point for point in POINTS[name]])
        row(records(name), name, points, sample, seeds, epochs)
