"""The memory that a step of a decoder of Llama 3.2 1B's sizes takes on each of 8 devices."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import optax

from cljax import data, methods, models, training
from cljax.training._parallel.shard import divided
from experiments.common.records import Output, print_table

VOCABULARY, WIDTH, DEPTH, HEADS, KEY_HEADS, HIDDEN = 128_256, 2048, 16, 32, 8, 8192
DEVICES, BATCH, CONTEXT, PARTS = 8, 32, 2048, 4


def traced_step(devices: Sequence[Any]) -> tuple[Any, Any]:
    """AdamW on all weights, in bfloat16, and the shapes of its state. Nothing is allocated."""
    sizes: dict[str, Any] = {"key_heads": KEY_HEADS, "hidden": HIDDEN, "tied": True}
    model = models.decoder(VOCABULARY, WIDTH, DEPTH, HEADS, **sizes, remat=True)
    problem = data.Problem.sequence(CONTEXT, VOCABULARY)
    options: dict[str, Any] = {"problem": problem, "bfloat16": True, "accumulate": PARTS}
    method = methods.learner(model, optax.adamw(1e-4), **options)
    method = training.shard(method, devices, params=True)
    mesh = jax.sharding.Mesh(np.array(devices), ("batch",))
    spec = data.Spec(np.zeros(CONTEXT, np.int32), VOCABULARY, 3, "domain", problem=problem)
    key, tokens = jax.eval_shape(jax.random.key, 0), jax.ShapeDtypeStruct((BATCH, CONTEXT), "int32")
    shapes = jax.eval_shape(method.init, key, spec), data.Batch(tokens, tokens), key  # type: ignore[arg-type]
    placed = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=divided(x, mesh)), shapes
    )
    return jax.jit(method.step, donate_argnums=0).trace(*placed), placed[0]


def bytes_on_a_device(tree: Any) -> int:
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)


def main(out: Output) -> None:
    """Prints the calculation, and beside it what the compiler plans for this machine's devices.

    On a CPU, JAX_NUM_CPU_DEVICES=8 makes them.
    """
    if len(jax.devices()) < DEVICES:
        raise SystemExit(f"It needs {DEVICES} devices. Set JAX_NUM_CPU_DEVICES={DEVICES}.")
    step, state = traced_step(jax.devices()[:DEVICES])
    weights, tokens = bytes_on_a_device(state.params), BATCH * CONTEXT // (PARTS * DEVICES)
    block = sum(x.size for x in jax.tree.leaves(state.params["blocks"])) // DEPTH
    sizes = {
        "weights and Adam's moments": bytes_on_a_device(state),
        "the gradients of a microbatch, and their sum": 2 * weights,
        "weights in bfloat16": weights // 2,
        "one block and the embedding, gathered, and their gradients": 4
        * (block + VOCABULARY * WIDTH),
        "each block's input": 2 * DEPTH * tokens * WIDTH,
        "one block's attention weights, and their gradient": 8 * HEADS * tokens * CONTEXT,
        "logits, and their gradient": 8 * tokens * VOCABULARY,
    }
    sizes["all at once"] = sum(sizes.values())

    def planned() -> dict[str, Any]:
        used = step.lower().compile().memory_analysis()
        peak = used.argument_size_in_bytes + used.temp_size_in_bytes
        return {"device": jax.devices()[0].device_kind, "bytes": peak}

    found = out.records("billion").cell("planned", planned)
    sizes[f"as XLA plans it for the {found['device']}"] = found["bytes"]
    print_table(
        ["on each device", "GiB"], ([name, f"{x / 2**30:.2f}"] for name, x in sizes.items())
    )
