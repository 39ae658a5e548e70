"""Avalanche's online replay, for `streams.py`: ready tensors, no logger and no online score."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.scenarios import split_online_stream
from avalanche.benchmarks.utils import _make_taskaware_tensor_classification_dataset as dataset
from avalanche.models import SimpleMLP
from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin
from avalanche.training.storage_policy import ClassBalancedBuffer
from avalanche.training.supervised import Naive

from experiments.speed.cases import DEVIATION, MEAN, ONLINE_BUFFER, Case, serve


def work(case: Case, arrays: list[np.ndarray], tick: Callable[..., None]) -> dict[str, Any]:
    warnings.showwarning = lambda *_, **__: None  # it repeats one at every step
    x, u = (torch.tensor((part / 255 - MEAN) / DEVIATION).float() for part in arrays[::2])
    y, v = (torch.tensor(part).long() for part in arrays[1::2])
    parts = [(x[y // 2 == task], y[y // 2 == task]) for task in range(case.tasks)]
    tasks = [dataset(inputs, own, targets=own.tolist(), task_labels=0) for inputs, own in parts]
    net = SimpleMLP(10, hidden_size=case.widths[0], drop_rate=0.5)
    strategy = Naive(
        model=net,
        optimizer=torch.optim.SGD(net.parameters(), case.rates[0]),
        criterion=torch.nn.CrossEntropyLoss(),
        plugins=[ReplayPlugin(ONLINE_BUFFER, storage_policy=ClassBalancedBuffer(ONLINE_BUFFER))],
        evaluator=EvaluationPlugin(loggers=[]),
        train_mb_size=case.batch,
    )
    for task in benchmark_from_datasets(train=tasks).train_stream:
        for batch in split_online_stream([task], case.batch):
            strategy.train(batch, eval_streams=[], num_workers=0, drop_last=True)
        tick()
    right = net.eval()(u).argmax(1) == v
    steps = sum(map(len, tasks[1:])) / case.batch
    return {"accuracy": float(right.float().mean()), "steady_steps": steps}


if __name__ == "__main__":
    serve(work)
