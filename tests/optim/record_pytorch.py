"""Writes pytorch.json, which the tests compare with. It needs PyTorch, and they do not."""

import json
from pathlib import Path

import torch
from torch.optim.lr_scheduler import CyclicLR, ReduceLROnPlateau


def cyclic(mode, up, down, gamma):
    """Descends (w − 3)² / 2 from 0, with the momentum that CyclicLR cycles by default."""
    weight = torch.zeros((), dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.01)
    scheduler = CyclicLR(optimizer, 0.01, 0.3, up, down, mode, gamma)
    rows = []
    for _ in range(25):
        weight.grad = weight.detach() - 3
        optimizer.step()
        group = optimizer.param_groups[0]
        rows.append([group["lr"], group["momentum"], weight.item()])
        scheduler.step()
    return {"mode": mode, "steps_up": up, "steps_down": down, "gamma": gamma, "rows": rows}


def plateau(patience, threshold, cooldown):
    generator = torch.Generator().manual_seed(0)
    values = (1 / torch.arange(1, 41) + 0.1 * torch.rand(40, generator=generator)).tolist()
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    options = {"patience": patience, "threshold": threshold, "cooldown": cooldown}
    scheduler = ReduceLROnPlateau(optimizer, factor=0.5, min_lr=1 / 100, **options)
    rates = []
    for value in values:
        rates.append(optimizer.param_groups[0]["lr"])
        scheduler.step(value)
    return {**options, "values": values, "rates": rates}


if __name__ == "__main__":
    cycles = [
        ("triangular", 4, None, 1.0),
        ("triangular", 1, 6, 1.0),
        ("triangular2", 3, 5, 1.0),
        ("exp_range", 5, 2, 0.93),
    ]
    recorded = {
        "version": torch.__version__,
        "cyclic": [cyclic(*case) for case in cycles],
        "plateau": [plateau(*case) for case in [(0, 1e-4, 0), (2, 0.1, 0), (1, 0.01, 3)]],
    }
    Path(__file__).with_name("pytorch.json").write_text(json.dumps(recorded) + "\n")
