"""The benchmarks' networks in PyTorch."""

import itertools

import torch
from torch import Tensor, nn

from experiments.speed.cases import CHANNELS, Case

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def network(case: Case) -> nn.Sequential:
    """Its kernels have their channels last, which is faster than PyTorch's default."""
    layers = _resnet(*case.widths) if case.network == "resnet" else _plain(case)
    return nn.Sequential(*layers).to(DEVICE, memory_format=torch.channels_last)


def _plain(case: Case) -> list[nn.Module]:
    channels, layers = CHANNELS if case.network == "convnet" else (), []
    for a, b in itertools.pairwise((1, *channels)):
        layers += [nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    layers.append(nn.Flatten())
    for a, b in itertools.pairwise((channels[-1] if channels else 784, *case.widths, 2)):
        layers += [nn.Linear(a, b), nn.ReLU()]
    return layers[:-1]


def _resnet(filters: int) -> list[nn.Module]:
    widths = [filters, *(filters * 2 ** (i // 2) for i in range(8))]
    blocks = [_Block(a, b) for a, b in itertools.pairwise(widths)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 2)]
    return [_normalized(1, filters), nn.ReLU(inplace=True), *blocks, *head]


class _Block(nn.Module):
    def __init__(self, a: int, b: int) -> None:
        super().__init__()
        self.first, self.second = _normalized(a, b, stride=b // a), _normalized(b, b)
        self.shortcut = nn.Identity() if a == b else _normalized(a, b, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu_()) + self.shortcut(x)).relu_()


def _normalized(a: int, b: int, side: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(a, b, side, stride, side // 2, bias=False), nn.BatchNorm2d(b))
