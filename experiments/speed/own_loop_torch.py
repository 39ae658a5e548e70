"""An MLP's empirical Fisher in PyTorch: by a loop over examples, and by `torch.func`."""

import functools
import json
import sys
import timeit
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

CHUNKS = (4, 16, 64)  # examples under `vmap`. The fastest counts.


def loss(params: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
    """Of one example."""
    for kernel, bias in zip(params[:-2:2], params[1:-2:2], strict=True):
        x = F.linear(x, kernel, bias).relu()
    return F.cross_entropy(F.linear(x, *params[-2:]), y)


def by_loop(params: list[Tensor], x: Tensor, y: Tensor) -> list[Tensor]:
    total = list(map(torch.zeros_like, params))
    params = [p.clone().requires_grad_() for p in params]
    for example in zip(x, y, strict=True):
        gradients = torch.autograd.grad(loss(params, *example), params)
        torch._foreach_addcmul_(total, gradients, gradients)
    return [f / len(y) for f in total]


def by_func(params: list[Tensor], x: Tensor, y: Tensor, chunk: int) -> list[Tensor]:
    total = list(map(torch.zeros_like, params))
    each = torch.vmap(torch.func.grad(loss), (None, 0, 0))
    for batch in zip(x.split(chunk), y.split(chunk), strict=True):
        torch._foreach_add_(total, [g.square_().sum(0) for g in each(params, *batch)])
    return [f / len(y) for f in total]


def main(file: str) -> None:
    """The file has the inputs, the labels, the parameters, and the Fisher that cljax found."""
    x, y, *arrays = map(torch.from_numpy, np.load(file).values())
    arrays = [a.t().contiguous() for a in arrays]
    params, expected = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]

    def seconds(way: Callable[[], list[Tensor]]) -> float:
        for found, theirs in zip(way(), expected, strict=True):
            assert (found - theirs).norm() < 1e-3 * theirs.norm()
        return float(np.median(timeit.repeat(way, number=1, repeat=3)))

    loop = seconds(functools.partial(by_loop, params, x, y))
    func = min(seconds(functools.partial(by_func, params, x, y, chunk)) for chunk in CHUNKS)
    print(json.dumps({"loop": loop, "func": func, "torch": torch.__version__}))


if __name__ == "__main__":
    main(sys.argv[1])
