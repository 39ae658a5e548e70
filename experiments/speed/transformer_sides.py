"""Both sides of `transformer.py`. Each imports only its own libraries."""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

WEIGHTS, BATCH, RANK, CLASSES, CALLS = "facebook/dinov2-small", 32, 8, 100, 3


def with_cljax(job: str, images: np.ndarray, labels: np.ndarray) -> Callable[[], Any]:
    import jax
    import optax

    from cljax import data, methods, models
    from cljax.models._frozen import trained_part

    key, spec = jax.random.key(0), data.Spec(images[0], CLASSES, 1)
    model = models.pretrained_vit(CLASSES, WEIGHTS, frozen=True)
    if job == "features":
        frozen = jax.device_put(model.frozen)
        params, _ = jax.jit(trained_part(model).init)(key, spec)

        @jax.jit
        def features(frozen: Any, x: jax.Array) -> jax.Array:
            task = jax.numpy.zeros(BATCH, int)
            return trained_part(model, frozen).apply(params, {}, x, task, None)[0].features

        return lambda: jax.block_until_ready(features(frozen, images))
    method = methods.learner(models.with_lora(model, RANK), optax.adam(1e-3), active_classes="all")
    state, step = method.init(key, spec), jax.jit(method.step, donate_argnums=0)

    batch = data.Batch(images, jax.numpy.asarray(labels))

    def train() -> None:
        nonlocal state
        state = jax.block_until_ready(step(state, batch, key)[0])

    return train


def with_torch(job: str, images: np.ndarray, labels: np.ndarray) -> Callable[[], Any]:
    import torch
    import transformers

    x, y = torch.from_numpy(images).permute(0, 3, 1, 2), torch.from_numpy(labels)
    body = transformers.AutoModel.from_pretrained(WEIGHTS)
    if job == "features":
        return torch.inference_mode()(lambda: body(x).pooler_output)
    import peft

    adapters = peft.LoraConfig(r=RANK, target_modules=".*(query|value|q_proj|v_proj)")
    body, head = peft.get_peft_model(body, adapters), torch.nn.Linear(384, CLASSES)
    trained = [w for w in (*body.parameters(), *head.parameters()) if w.requires_grad]
    optimizer = torch.optim.Adam(trained, fused=True)

    def train() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(head(body(x).pooler_output), y).backward()
        optimizer.step()

    return train


def measure(side: str, job: str) -> dict[str, float]:
    """The best call after the first, which compiles."""
    images = np.random.default_rng(0).standard_normal((BATCH, 224, 224, 3), np.float32)
    call = {"cljax": with_cljax, "torch": with_torch}[side](job, images, np.arange(BATCH))
    seconds = []
    for _ in range(CALLS):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"seconds": min(seconds[1:]) / BATCH, "first": seconds[0], "peak_mib": peak}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
