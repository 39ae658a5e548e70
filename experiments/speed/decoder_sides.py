"""Both sides of `decoder.py`. Each imports only its own libraries."""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

RANK, LEAST_CALLS, LEAST_SECONDS = 8, 3, 1.0


class Side(NamedTuple):
    step: Callable[[], float]  # trains on the batch, and gives its loss
    device_peak: Callable[[], int]  # in bytes, and 0 on a CPU
    version: str


def with_cljax(weights: str, tokens: np.ndarray, bfloat16: bool, remat: bool) -> Side:
    import jax
    import optax

    from cljax import data, methods, models
    from cljax.models._pretrained_decoder import architecture_of

    key, batch = jax.random.key(0), data.Batch(*jax.device_put([tokens[:, :-1], tokens[:, 1:]]))
    problem = data.Problem.sequence(tokens.shape[1] - 1, architecture_of(weights).vocabulary)
    spec = data.Spec(batch.inputs[0], problem.logits_shape[1], 1, "domain", problem=problem)
    model = models.with_lora(models.pretrained_decoder(weights, frozen=True, remat=remat), RANK)
    method = methods.learner(model, optax.adam(1e-3), problem=problem, bfloat16=bfloat16)
    state, step = method.init(key, spec), jax.jit(method.step, donate_argnums=0)

    def train() -> float:
        nonlocal state
        state, info = jax.block_until_ready(step(state, batch, key))
        return float(info["loss"])

    device = jax.devices()[0]
    version = f"jax {jax.__version__}, {device.device_kind}"
    return Side(train, lambda: (device.memory_stats() or {}).get("peak_bytes_in_use", 0), version)


def with_torch(weights: str, tokens: np.ndarray, bfloat16: bool, remat: bool) -> Side:
    import peft
    import torch
    import transformers

    torch.backends.cuda.matmul.allow_tf32 = True  # as XLA does
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = torch.bfloat16 if bfloat16 else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(weights, dtype=dtype).to(device)
    if remat:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    adapters = peft.LoraConfig(r=RANK, lora_alpha=RANK, target_modules=["q_proj", "v_proj"])
    model = peft.get_peft_model(model, adapters).train()
    optimizer = torch.optim.Adam([w for w in model.parameters() if w.requires_grad], fused=True)
    x, y = (torch.tensor(part, device=device).long() for part in (tokens[:, :-1], tokens[:, 1:]))

    def train() -> float:
        optimizer.zero_grad()
        loss = model(x, labels=y, shift_labels=y, use_cache=False).loss
        loss.backward()
        optimizer.step()
        return loss.item()

    versions = (
        f"{library.__name__} {library.__version__}" for library in (torch, transformers, peft)
    )
    return Side(
        train, torch.cuda.max_memory_allocated if device == "cuda" else int, ", ".join(versions)
    )


def measure(side: str, job: str, weights: str, batch: str, length: str) -> dict[str, Any]:
    """The best call after the first, which compiles. The first loss must be the same on both."""
    tokens = np.random.default_rng(0).integers(
        10_000, size=(int(batch), int(length) + 1), dtype="i"
    )
    made = {"cljax": with_cljax, "torch": with_torch}[side](
        weights, tokens, "16" in job, "remat" in job
    )
    seconds: list[float] = []
    losses = []
    while len(seconds) < LEAST_CALLS or sum(seconds[1:]) < LEAST_SECONDS:
        start = time.perf_counter()
        losses.append(made.step())
        seconds.append(time.perf_counter() - start)
    peak = made.device_peak() / 2**20 or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    found = {"seconds": min(seconds[1:]), "first": seconds[0], "peak_mib": peak}
    return found | {"loss": losses[0], "version": made.version}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
