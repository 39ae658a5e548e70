"""cljax's side of `streams.py`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import optax

from cljax import data, methods, models, training
from experiments.speed.cases import DEVIATION, MEAN, ONLINE_BUFFER, Case, serve


def work(case: Case, arrays: list[np.ndarray], tick: Callable[..., None]) -> dict[str, Any]:
    dataset, (rate,), scaling = data.Dataset(*arrays), case.rates, (MEAN, DEVIATION)
    options: dict[str, Any] = {"batch_size": case.batch, "boundaries": False, "progress": False}
    options |= {"eval_tasks": "current", "on_stage": tick}
    if case.method == "er":
        stream = data.split(dataset, case.tasks, normalize=scaling)
        model = models.mlp(10, case.widths, init="uniform", dropout=0.5)
        replay = methods.er(ONLINE_BUFFER, buffer="balanced")
        # Avalanche takes one mean over the new and the replayed examples, and `er` adds two.
        method = methods.learner(model, optax.sgd(rate / 2), replay, active_classes="all")
    else:
        stream = data.permuted(dataset, case.tasks, normalize=scaling)
        method = methods.learner(models.mlp(10, case.widths, init="uniform"), optax.sgd(rate))
    result = training.run(method, stream, **options)
    metric = "average_accuracy" if case.method == "er" else "online_accuracy"
    steps = sum(stream.train.sizes[1:]) / case.batch
    return {"accuracy": float(result.metrics[metric][0]), "steady_steps": steps}


if __name__ == "__main__":
    serve(work)
