"""Avalanche's side of `jobs.py`, with ready tensors, no logger and fused Adam."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.scenarios.supervised import with_classes_timeline
from avalanche.benchmarks.utils import _make_taskaware_tensor_classification_dataset as dataset
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.training.plugins import EvaluationPlugin
from avalanche.training.supervised import LwF
from torch import nn

from experiments.speed.cases import Case, serve
from experiments.speed.torch_images import CLASSES, class_tasks


def work(case: Case, arrays: list[np.ndarray], tick: Callable[..., None]) -> dict[str, Any]:
    tasks, tests = (
        [
            dataset(x.flatten(1), y, targets=y.tolist(), task_labels=0)
            for x, y in class_tasks(case.tasks, *part)
        ]
        for part in (arrays[:2], arrays[2:])
    )
    streams = with_classes_timeline(benchmark_from_datasets(train=tasks, test=tests))
    sizes = itertools.pairwise((arrays[0][0].size, *case.widths, CLASSES))
    net = nn.Sequential(*[x for a, b in sizes for x in (nn.Linear(a, b), nn.ReLU())][:-1])
    strategy = LwF(
        model=net,
        optimizer=torch.optim.Adam(net.parameters(), *case.rates, fused=True),
        criterion=nn.CrossEntropyLoss(),
        alpha=4.0,  # cljax's strength of 1 includes the temperature's square
        temperature=2.0,
        train_mb_size=case.batch,
        train_epochs=case.epochs,
        eval_mb_size=512,
        evaluator=EvaluationPlugin(accuracy_metrics(experience=True), loggers=[]),
    )
    for number, experience in enumerate(streams.train_stream, 1):
        strategy.train(experience)
        found = strategy.eval(streams.test_stream[:number])
        tick()
    return {"accuracy": float(np.mean([x for name, x in found.items() if "test_stream" in name]))}


if __name__ == "__main__":
    serve(work)
