"""Avalanche's side of `icarl_peer.py`. It prints each seed's final accuracy."""

import json
import sys
from typing import Any

import numpy as np
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.training.plugins import EvaluationPlugin
from avalanche.training.supervised import ICaRL
from torch import nn


def accuracy(setup: dict[str, Any], arrays: list[Any], seed: int) -> float:
    torch.manual_seed(seed)
    parts: Any = [torch.utils.data.TensorDataset(*pair) for pair in (arrays[:2], arrays[2:])]
    for part in parts:
        part.targets = part.tensors[1].tolist()
    benchmark = nc_benchmark(*parts, n_experiences=5, task_labels=False, shuffle=False)
    width = setup["width"]
    body = nn.Sequential(nn.Linear(784, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
    head = nn.Linear(width, 10)
    weights = [*body.parameters(), *head.parameters()]
    strategy = ICaRL(
        feature_extractor=body,
        classifier=head,
        optimizer=torch.optim.SGD(weights, setup["rate"], setup["momentum"]),
        memory_size=setup["memory"],
        buffer_transform=None,
        fixed_memory=True,
        train_mb_size=setup["batch"],
        train_epochs=setup["epochs"],
        eval_mb_size=512,
        evaluator=EvaluationPlugin(loggers=[]),
    )
    for experience in benchmark.train_stream:
        strategy.train(experience)
    return float((strategy.model.eval()(arrays[2]).argmax(1) == arrays[3]).float().mean())


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    tensors = [torch.from_numpy(x) for x in np.load(sys.argv[2]).values()]
    print(json.dumps([accuracy(given, tensors, seed) for seed in range(given["seeds"])]))
