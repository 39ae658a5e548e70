"""cljax's side of `benchmark.py`."""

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
    SWEEP_SEEDS,
    Case,
    serve,
)

MECHANISMS = {
    "sgd": [],
    "ewc": [methods.oewc(STRENGTH, decay=1.0)],
    "derpp": [methods.derpp(BUFFER, ALPHA, BETA)],
    "efc": [methods.efc(), methods.freeze_head()],
}


def work(case: Case, arrays: list[np.ndarray], tick: Callable[..., None]) -> dict[str, Any]:
    spans: list[tuple[float, float]] = []

    def note(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if "/compile/" in event:
            spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(note)
    stream = data.split(data.Dataset(*arrays), scenario="domain", normalize=(MEAN, DEVIATION))
    model = models.convnet(2, case.hidden, CHANNELS * case.convolutions, init="uniform")

    def make(rate: float) -> methods.Method:
        return methods.learner(model, optax.adam(rate), *MECHANISMS[case.method])

    options: dict[str, Any] = {"epochs": case.epochs, "batch_size": case.batch, "progress": False}
    if len(case.rates) > 1:
        options |= {"evaluate_on": "test", "on_trial": tick}  # it chooses nothing
        trials = training.sweep(make, stream, {"rate": case.rates}, SWEEP_SEEDS, **options)
        accuracy = np.mean([trial.score for trial in trials])
    else:
        monitor = training.Monitor(every=1) if case.watched else None
        result = training.run(make(*case.rates), stream, monitor=monitor, on_stage=tick, **options)
        accuracy = np.asarray(result.accuracy)[0, -1].mean()

    compiling = reached = 0.0
    for start, end in sorted(spans):  # traces lie within traces
        compiling, reached = compiling + max(0, end - max(start, reached)), max(reached, end)
    version = f"cljax {cljax.__version__}, jax {jax.__version__}, {jax.devices()[0].device_kind}"
    return {"accuracy": float(accuracy), "compile": compiling, "version": version}


if __name__ == "__main__":
    serve(work)
