"""What a decoder of Llama 3.1 8B's sizes takes of each device, by the compiler's plan."""

import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from cljax import data, methods, models, training
from cljax.models._llama_config import Architecture
from cljax.models._pretrained_decoder import decoder_outline
from experiments.common.records import Output, print_table

VOCABULARY = 128_256
SIZES = {"width": 4096, "depth": 32, "heads": 32, "key_heads": 8, "hidden": 14_336}
_SHOWN = "step", "end", "evaluate"


class Job(NamedTuple):
    lora: bool  # with EWC and replay, or else all weights with online EWC
    mesh: dict[str, int]
    context: int = 4096


JOBS = {
    "LoRA, EWC and replay": Job(True, {"data": 4, "model": 2}),
    "the same, with no model axis": Job(True, {"data": 8}),
    "the same at 2,048 tokens": Job(True, {"data": 4, "model": 2}, 2048),
    "the same at 8,192 tokens": Job(True, {"data": 4, "model": 2}, 8192),
    "all weights, online EWC": Job(False, {"data": 16, "model": 4}),
}


def built(job: Job) -> tuple[methods.Method, data.Stream, dict[str, Any]]:
    """AdamW in bfloat16, with `remat`, on one new sequence for each share of the batch."""
    config = Architecture.llama_config(vocabulary=VOCABULARY, **SIZES, tied=False) | {
        "dtype": "bfloat16"
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        model = decoder_outline(folder, frozen=job.lora, remat=True)
    model = models.with_lora(model, 16) if job.lora else model
    parts = [methods.ewc(), methods.er(200)] if job.lora else [methods.oewc()]
    problem, tokens = (
        data.Problem.sequence(job.context, VOCABULARY),
        np.ones((256, job.context), "i"),
    )
    stream = data.from_tasks(*[[(tokens, tokens)] * 3] * 2, problem=problem)
    method = methods.learner(model, optax.adamw(1e-4), *parts, problem=problem, bfloat16=True)
    return method, stream, {"batch_size": job.mesh["data"]}


def main(out: Output) -> None:
    """Prints GB on each device. On a CPU, JAX_NUM_CPU_DEVICES=64 makes them."""
    records = out.records("llama-8b")
    records.require("device", jax.devices()[0].device_kind)

    def row(name: str, job: Job) -> list[str]:
        def planned() -> dict[str, Any]:
            method, stream, options = built(job)
            return training.plan(method, stream, mesh=job.mesh, **options)._asdict()

        found = records.cell(name, planned)
        sizes = [sum(found["held"].values()), *(found["peaks"][k] for k in _SHOWN)]
        sizes.append(max(found["peaks"].values()))
        mesh, flops = " × ".join(map(str, job.mesh.values())), found["flops_per_step"] / 1e12
        return [name, mesh, *(f"{x / 1e9:.1f}" for x in sizes), f"{flops:,.0f}"]

    titles = ["", "data × model", "held", "a step", "a task's end", "evaluation", "peak", "TFLOP"]
    print_table(titles, (row(name, job) for name, job in JOBS.items()))
