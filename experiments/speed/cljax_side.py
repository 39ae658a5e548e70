"""cljax's side of a benchmark."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

import cljax
from cljax import data, methods, models, training
from experiments.speed.cases import (
    ALPHA,
    BETA,
    BUFFER,
    CHANNELS,
    DEVIATION,
    MEAN,
    STRENGTH,
    Case,
    serve,
)

MECHANISMS = {
    "sgd": [],
    "ewc": [methods.oewc(STRENGTH, decay=1.0)],
    "derpp": [methods.derpp(BUFFER, ALPHA, BETA)],
    "gcr": [methods.gcr(5000)],
    "hnet": [methods.hnet()],
    "efc": [methods.efc(), methods.freeze_head()],
}


def work(case: Case, arrays: list[np.ndarray], tick: Callable[..., None]) -> dict[str, Any]:
    spans: list[tuple[float, float]] = []

    def note(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if "/compile/" in event:
            spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(note)
    scenario = "task" if case.method == "hnet" else "domain"
    stream = data.split(data.Dataset(*arrays), scenario=scenario, normalize=(MEAN, DEVIATION))
    if case.network == "resnet":
        model = models.resnet18(stream.num_classes, *case.widths)
    else:
        channels = CHANNELS if case.network == "convnet" else ()
        model = models.convnet(2, case.widths, channels, init="uniform")

    def make(rate: float) -> methods.Method:
        mechanisms = MECHANISMS[case.method]
        return methods.learner(model, optax.adam(rate), *mechanisms, bfloat16=case.bfloat16)

    options: dict[str, Any] = {"epochs": case.epochs, "batch_size": case.batch, "progress": False}
    if case.memory:
        options["memory"] = case.memory
    if len(case.rates) > 1:
        options["evaluate_on"] = "test"  # it chooses nothing
        trials = training.sweep(make, stream, {"rate": case.rates}, case.seeds, **options)
        accuracy = np.mean([trial.score for trial in trials])
    else:
        options["monitor"] = training.Monitor(every=1) if case.watched else None
        result = training.run(make(*case.rates), stream, case.seeds, on_stage=tick, **options)
        accuracy = np.asarray(result.accuracy)[:, -1].mean()

    compiling = reached = 0.0
    for start, end in sorted(spans):  # they overlap
        compiling, reached = compiling + max(0, end - max(start, reached)), max(reached, end)
    version = f"cljax {cljax.__version__}, jax {jax.__version__}, {jax.devices()[0].device_kind}"
    return {"accuracy": float(accuracy), "compile": compiling, "version": version}


if __name__ == "__main__":
    serve(work)
