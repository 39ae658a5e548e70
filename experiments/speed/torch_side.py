"""The tight PyTorch side of a benchmark: tensors on the device, no DataLoader, fused Adam."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from experiments.speed.cases import (
    ALPHA,
    BETA,
    BUFFER,
    DEVIATION,
    MEAN,
    STRENGTH,
    TASKS,
    Case,
    serve,
)
from experiments.speed.torch_networks import DEVICE, network

Tasks = list[tuple[Tensor, Tensor]]


def tasks_of(x: np.ndarray, y: np.ndarray) -> Tasks:
    def task(own: np.ndarray) -> tuple[Tensor, Tensor]:
        images = torch.from_numpy(x[own]).view(-1, 1, 28, 28).float()
        return images.div_(255).sub_(MEAN).div_(DEVIATION), torch.from_numpy(y[own] % 2).long()

    return [task(y // 2 == t) for t in range(TASKS)]


@torch.no_grad()
def accuracy(net: nn.Sequential, tasks: Tasks) -> Tensor:
    net.eval()
    scores = [(net(x).argmax(1) == y).float().mean() for x, y in tasks]
    net.train()
    return torch.stack(scores).mean()


def forward(net: nn.Sequential, x: Tensor) -> list[Tensor]:
    """An MLP's input and each layer's activity."""
    r = [x.flatten(1)]
    for layer in net[1::2]:
        r.append(layer(r[-1]) if layer is net[-1] else layer(r[-1]).relu_())
    return r


def backward(net: nn.Sequential, r: list[Tensor], last: Tensor) -> list[Tensor]:
    signals = [last]
    for layer, below in zip(net[:1:-1][::2], r[-2:0:-1], strict=True):
        signals.insert(0, (signals[0] @ layer.weight) * (below > 0))
    return signals


@torch.no_grad()
def fisher_of(net: nn.Sequential, inputs: Tensor, labels: Tensor) -> list[Tensor]:
    total = [torch.zeros_like(p) for p in net.parameters()]
    for x, y in zip(inputs.split(512), labels.split(512), strict=True):
        r = forward(net, x)
        for i, delta in enumerate(backward(net, r, r[-1].softmax(1) - F.one_hot(y, 2))):
            total[2 * i].addmm_(delta.square_().T, r[i].square())
            total[2 * i + 1] += delta.sum(0)
    return [f / len(labels) for f in total]


def efc_sweep(
    net: nn.Sequential, r: list[Tensor], free: Tensor, first: Tensor, u: Tensor, pulls: list[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """The new activities, with and without control. `free` and `first` are the first layer's."""
    new, frees = r[:1], []
    for i, (layer, psi) in enumerate(zip(net[1::2], backward(net, r, u), strict=True)):
        if i:
            free = layer(new[i]) if layer is net[-1] else layer(new[i]).relu_()
        gamma = F.linear(new[i], *pulls[2 * i : 2 * i + 2]) if i else first
        new.append((1 + 0.1 * torch.tanh(psi - gamma)) * free)
        frees.append(free)
    return new, frees


@torch.no_grad()
def efc_gradients(
    net: nn.Sequential, x: Tensor, y: Tensor, pulls: list[Tensor], sweep: Callable[..., Any]
) -> None:
    """The authors' dynamics. `pulls` are F ⊙ (θ − anchor) over each unit's norm of F."""
    layers, r = net[1::2], forward(net, x)
    free, p = r[1:], r[-1].softmax(1)
    target, u = p + 0.01 * (F.one_hot(y, 2) - p), torch.zeros_like(p)
    done, first = torch.zeros_like(y, dtype=torch.bool), F.linear(r[0], *pulls[:2])
    for number in range(500):
        u, old = 2 * (target - r[-1].softmax(1)), u
        done |= ((u - old).norm(dim=1) < 1e-4) & (number > 0)
        if done.float().mean() >= 0.99:
            break
        r, free = sweep(net, r, free[0], first, u, pulls)
    for i, layer in enumerate(layers[:-1]):
        error = (r[i + 1] - free[i]) * (-2 / len(x) * done[:, None])
        layer.weight.grad, layer.bias.grad = error.T @ r[i], error.sum(0)


def train(case: Case, tasks: Tasks, tests: Tasks, rate: float, tick: Callable[[], None]) -> float:
    net = network(case)
    params, adam = list(net.parameters()), torch.optim.Adam(net.parameters(), rate, fused=True)
    fisher, anchor, weights = ([torch.zeros_like(p) for p in params] for _ in range(3))
    stored = [torch.zeros_like(z[:BUFFER]) for z in tasks[0]] + [params[0].new_zeros(BUFFER, 2)]
    offered, curve = 0, []

    def loss(x: Tensor, y: Tensor) -> Tensor:
        if not case.bfloat16:
            return F.cross_entropy(net(x), y)
        with torch.autocast(DEVICE, torch.bfloat16):
            return F.cross_entropy(net(x), y)

    # CUDA graphs reuse their outputs' memory, and a sweep reads the last one's.
    objective = torch.compile(loss, mode="reduce-overhead") if case.compiled else loss
    sweep = torch.compile(efc_sweep) if case.compiled else efc_sweep
    for t, (inputs, labels) in enumerate(tasks):
        orders = (torch.randperm(len(labels), device=DEVICE) for _ in range(case.epochs))
        for rows in (rows for order in orders for rows in order.split(case.batch)):
            x, y, n = inputs[rows], labels[rows], len(rows)
            adam.zero_grad()
            if case.method == "efc":
                with torch.no_grad():
                    pulls = torch._foreach_mul(torch._foreach_sub(params, anchor), weights)
                efc_gradients(net, x, y, pulls, sweep)
            elif case.method == "derpp":
                drawn = torch.randint(max(1, min(offered, BUFFER)), (case.batch,), device=DEVICE)
                old_x, old_y, old_logits = (z[drawn] for z in stored)
                new, old = net(torch.cat([x, old_x])).split([n, case.batch])
                replay = ALPHA * F.mse_loss(old, old_logits) + BETA * F.cross_entropy(old, old_y)
                (F.cross_entropy(new, y) + replay * (offered > 0)).backward()
                number = offered + np.arange(n)
                slots = np.where(number < BUFFER, number, np.random.randint(number + 1))
                if len(kept := np.flatnonzero(slots < BUFFER)):
                    for z, part in zip(stored, (x, y, new.detach()), strict=True):
                        z[slots[kept]] = part[kept]
                offered += n
            else:
                objective(x, y).backward()
            if case.method == "ewc" and t:
                with torch.no_grad():
                    away = torch._foreach_sub(params, anchor)
                    torch._foreach_addcmul_([p.grad for p in params], fisher, away, STRENGTH)
            adam.step()
            if case.watched:
                curve.append(accuracy(net, tests[: t + 1]))
        if case.method in ("ewc", "efc"):
            added, anchor = fisher_of(net, inputs, labels), [p.detach().clone() for p in params]
            if case.method == "efc" and t:
                norms = [nn.utils.get_total_norm(f) for f in (fisher, added)]
                added = [f * (norms[0] / norms[1]) for f in added]
            torch._foreach_add_(fisher, added)
            for i in range(0, len(params) * (case.method == "efc"), 2):
                norm = (fisher[i].square().sum(1) + fisher[i + 1].square() + 1e-8).sqrt()
                weights[i : i + 2] = fisher[i] / norm[:, None], fisher[i + 1] / norm
        final = float(accuracy(net, tests))
        tick()
    return final


def each_run(case: Case, run: Callable[[float], float]) -> float:
    """The mean accuracy of `run(rate)`, over the rates and the seeds in turn."""
    scores = []
    for rate, seed in itertools.product(case.rates, range(case.seeds)):
        torch.manual_seed(seed)
        np.random.seed(seed)
        scores.append(run(rate))
    return float(np.mean(scores))


def work(case: Case, arrays: list[np.ndarray], tick: Callable[..., None]) -> dict[str, Any]:
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True  # as XLA does
    tasks, tests = (
        [(x.to(DEVICE), y.to(DEVICE)) for x, y in tasks_of(*part)]
        for part in (arrays[:2], arrays[2:])
    )
    score = each_run(case, lambda rate: train(case, tasks, tests, rate, tick))
    return {"accuracy": score, "version": f"torch {torch.__version__}, {DEVICE}"}


if __name__ == "__main__":
    serve(work)
