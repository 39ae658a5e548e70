"""cljax's side of `jobs.py`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import optax

from cljax import data, methods, models, training
from experiments.speed import cases
from experiments.speed.cases import Case

MECHANISMS = {
    "derpp": methods.derpp(cases.BUFFER, cases.ALPHA, cases.BETA),
    "ncm": methods.ncm(),
    "ranpac": methods.ranpac(cases.RANDOM_FEATURES, cases.RIDGE),
    "l2p": methods.l2p(cases.POOL, cases.PROMPT_LENGTH, cases.CHOSEN, cases.KEY_PULL),
    "lwf": methods.lwf(),
}


def work(case: Case, arrays: list[np.ndarray], tick: Callable[..., None]) -> dict[str, Any]:
    stream = data.split(data.Dataset(*arrays), case.tasks, scenario="class", normalize="imagenet")
    model: Any = models.mlp(stream.num_classes, case.widths, init="uniform")
    if case.pixels:
        model = models.pretrained_vit(stream.num_classes, image_size=case.pixels, frozen=True)
    active = "task" if case.method == "l2p" else "seen"
    optimizer = optax.adam(*case.rates)
    method = methods.learner(model, optimizer, MECHANISMS[case.method], active_classes=active)
    loop: dict[str, Any] = {"epochs": case.epochs, "batch_size": case.batch}
    if case.method in ("ncm", "ranpac"):
        loop = {"steps": 1, "batch_size": 8}
    result = training.run(method, stream, progress=False, on_stage=tick, **loop)
    return {"accuracy": float(np.asarray(result.accuracy)[0, -1].mean())}


if __name__ == "__main__":
    cases.serve(work)
