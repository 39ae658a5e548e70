"""iCaRL beside Avalanche's, on Class-IL Split-MNIST with 500 training images of each digit."""

import json
import tempfile
from pathlib import Path

import jax
import numpy as np
import optax

from cljax import data, methods, models, training
from experiments.common.records import Output, mean_and_deviation, print_table
from experiments.speed.sides import timed

SETUP = {"width": 100, "memory": 200, "rate": 0.5, "momentum": 0.9, "batch": 32, "epochs": 5}


def ours(dataset: data.Dataset, seeds: int) -> list[float]:
    model = models.mlp(10, (int(SETUP["width"]),) * 2, init="uniform")
    optimizer = optax.sgd(SETUP["rate"], SETUP["momentum"])
    icarl = methods.icarl(int(SETUP["memory"]))
    method = methods.learner(model, optimizer, icarl, active_classes="all")
    sizes = {"epochs": int(SETUP["epochs"]), "batch_size": int(SETUP["batch"])}
    result = training.run(method, data.split(dataset), seeds, **sizes)  # type: ignore[arg-type]
    return jax.device_get(result.metrics["pooled_accuracy"]).tolist()


def main(out: Output, *, peers: str, data_dir: str | None = None, seeds: int = 5) -> None:
    """Both have one network, optimiser and memory, and train all ten sigmoids. Nothing is tuned."""
    records, mnist = out.records("icarl"), data.load("mnist", data_dir)
    records.require("setup", SETUP | {"seeds": seeds})
    rows = np.concatenate([np.flatnonzero(mnist.y_train == digit)[:500] for digit in range(10)])
    train, test = (
        x.reshape(len(x), -1) / np.float32(255) for x in (mnist.x_train[rows], mnist.x_test)
    )
    arrays = train, mnist.y_train[rows], test, mnist.y_test

    def theirs() -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            np.savez(file := Path(folder, "mnist.npz"), *arrays)
            module = "experiments.pretrained.avalanche_side"
            return json.loads(timed(peers, "-m", module, json.dumps(records["setup"]), file)[1])

    found = {"cljax": records.cell("cljax", lambda: ours(data.Dataset(*arrays), seeds))}
    found["Avalanche"] = records.cell("avalanche", theirs)
    print_table(list(found), [[mean_and_deviation(100 * np.array(x), 1) for x in found.values()]])
