"""A TPU slice: one run over all its devices, which resumes after a pre-emption.

Every host runs the same program, with a folder that all of them see:

    gcloud compute tpus tpu-vm ssh NAME --worker=all --command="python tpu_slice.py gs://BUCKET/run"

That has not been tried on a TPU. With no folder, it rehearses on four virtual devices of a CPU:

    python tpu_slice.py
"""

import sys
import tempfile

import jax
import optax

from cljax import data, methods, models, training


def main(devices: int, checkpoints: str) -> float:
    stream = data.split(data.load("digits"), num_tasks=5)
    model = models.mlp(10, (256, 256))
    method = methods.learner(model, optax.adam(1e-3), methods.derpp(), bfloat16=True)
    result = training.run(
        method,
        stream,
        epochs=10,
        batch_size=8 * devices,  # in all, and not for each device
        mesh={"data": devices // 2, "model": 2},  # a batch is cut by one axis, a matrix by both
        checkpoints=checkpoints,  # saved after each task, each minute, and on SIGTERM
    )
    accuracy = float(result.metrics["average_accuracy"].mean())
    if jax.process_index() == 0:
        print(f"{accuracy:.1%} on all tasks at the end, on {devices} devices")
    return accuracy


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(training.join_hosts(), sys.argv[1])  # it must be the first use of JAX
    else:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 4)
        with tempfile.TemporaryDirectory() as folder:
            main(4, folder)
