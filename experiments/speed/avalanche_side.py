"""Avalanche's side of `benchmark.py`, at its fastest: ready tensors, no logger, fused Adam."""

from collections.abc import Callable
from typing import Any

import avalanche
import numpy as np
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import _make_taskaware_tensor_classification_dataset as dataset
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.training.plugins import EvaluationPlugin
from avalanche.training.supervised import DER, EWC, Naive

from experiments.speed.cases import ALPHA, BETA, BUFFER, STRENGTH, Case, serve
from experiments.speed.torch_networks import DEVICE, network
from experiments.speed.torch_side import each_run, tasks_of


def work(case: Case, arrays: list[np.ndarray], tick: Callable[..., None]) -> dict[str, Any]:
    tasks, tests = (
        [dataset(x, y, targets=y.tolist(), task_labels=0) for x, y in tasks_of(*part)]
        for part in (arrays[:2], arrays[2:])
    )
    streams = benchmark_from_datasets(train=tasks, test=tests)
    # Its penalty has no ½, and it squares each batch's mean gradient, which is smaller.
    ewc = {"ewc_lambda": STRENGTH * case.batch / 2, "mode": "online", "decay_factor": 1.0}
    strategies: dict[str, tuple[Any, dict[str, Any]]] = {
        "sgd": (Naive, {}),
        "ewc": (EWC, ewc),
        "derpp": (DER, {"mem_size": BUFFER, "alpha": ALPHA, "beta": BETA}),
    }
    kind, own = strategies[case.method]

    def train(rate: float) -> float:
        net = network(case)
        strategy = kind(
            model=net,
            optimizer=torch.optim.Adam(net.parameters(), rate, fused=True),
            criterion=torch.nn.CrossEntropyLoss(),
            train_mb_size=case.batch,
            train_epochs=case.epochs,
            eval_mb_size=512,
            device=DEVICE,
            evaluator=EvaluationPlugin(accuracy_metrics(experience=True), loggers=[]),
            eval_every=1 if case.watched else -1,
            peval_mode="iteration",
            **own,
        )
        for t, experience in enumerate(streams.train_stream):
            strategy.train(experience, eval_streams=[streams.test_stream[: t + 1]])
            found = strategy.eval(streams.test_stream)
            tick()
        return float(np.mean([value for name, value in found.items() if "test_stream" in name]))

    return {
        "accuracy": each_run(case, train),
        "version": f"avalanche {avalanche.__version__}",
    }


if __name__ == "__main__":
    serve(work)
