"""RanPAC after LoRA has adapted DINOv2-small to the first task."""

import functools
import time
from typing import Any

import jax
import numpy as np
import optax

from cljax import data, methods, models, recipes, training
from cljax.models._frozen import trained_part
from cljax.models._pretrained_vit import DINOV2
from experiments.common.records import Output
from experiments.common.runs import runner
from experiments.common.search import tune_then_test
from experiments.pretrained.images import first_images, sized_records
from experiments.pretrained.on_features import figures, stream_of

ROW = "ranpac-adapted"
RATE, RANK, BATCH = 5e-4, 8, 24  # the rate is InfLoRA's, and none was searched


def adapted_features(images: data.Dataset, image_size: int, steps: int) -> tuple[Any, Any]:
    """The network is frozen after the first task, so each image goes through it only once."""
    wanted = models.pretrained_preprocessing(DINOV2)
    stream = data.split(images, 10, class_order="pycil", normalize=wanted.normalization)
    model = models.with_lora(models.pretrained_vit(100, image_size=image_size, frozen=True), RANK)
    ranpac = methods.ranpac(adapt_steps=steps, adapt_batch_size=BATCH)
    method, key = methods.learner(model, optax.adam(RATE), ranpac), jax.random.key(0)
    state = jax.jit(method.begin_task)(method.init(key, stream.spec), stream.train[0], key)
    mean, deviation = np.array(wanted.normalization, np.float32)

    @jax.jit
    def forward(params: Any, frozen: Any, x: jax.Array) -> jax.Array:
        pixels = (x / np.float32(255) - mean) / deviation
        return (
            trained_part(model, frozen).apply(params, {}, pixels, x[:, 0, 0, 0], None)[0].features
        )

    def extract(x: np.ndarray) -> np.ndarray:
        frozen, pieces = state.frozen, np.split(x, len(x) // 20)
        return np.concatenate([forward(state.params, frozen, piece) for piece in pieces])

    x_train, x_test = extract(images.x_train), extract(images.x_test)
    step = methods.learner(model, optax.adam(RATE))
    flops = training.cost(step, step.init(key, stream.spec), stream, BATCH).flops_per_step
    cost = training.cost(method, state, stream, 1)._replace(flops_per_step=flops)
    return data.Dataset(x_train, images.y_train, x_test, images.y_test), cost


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    per_class: int = 50,
    tested: int = 20,
    image_size: int = 224,
    steps: int = 63,
    seeds: int = 3,
) -> None:
    """One adaptation, of three epochs by default, under the random projections of several seeds.

    The paper has --per-class 490 --tested 100, and 20 epochs, which are --steps 4000.
    """
    records = sized_records(out, f"B0/{ROW}", per_class, tested, image_size)
    records.require("steps", steps)

    @functools.cache
    def stream() -> data.Stream:
        images = first_images(data.load("cifar100", data_dir), per_class, tested)
        start = time.process_time()
        features, cost = adapted_features(images, image_size, steps)
        records.save("cost", cost._asdict() | {"seconds": time.process_time() - start})
        return stream_of(features, "B0")

    run = runner(recipes.configure("ranpac", "split-cifar100"), None, stream)
    print(tune_then_test(records, run, {}, lambda point, seed: figures(run(point, seed)), seeds))
