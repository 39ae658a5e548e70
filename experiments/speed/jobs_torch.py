"""PyTorch's side of `jobs.py`, by PILOT's protocol, in tight loops.

It runs the backbone in every step, and tests all tasks so far after each. With `caches` it takes
every image's features first, and then learns from those.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F

from experiments.speed import cases
from experiments.speed.cases import Case
from experiments.speed.torch_images import CLASSES, Tasks, class_tasks

WIDTH, CHUNK = 384, 32
Network = Callable[[Tensor], Tensor]
Learner = Iterator[Network]  # gives the logits of the classes so far, after each task


class Backbone:
    def __init__(self, pixels: int) -> None:
        body = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
        self.body, self.pixels = body.eval().requires_grad_(False), pixels

    def resized(self, x: Tensor) -> Tensor:
        return F.interpolate(x, self.pixels, mode="bicubic")

    @torch.no_grad()
    def __call__(self, x: Tensor) -> Tensor:
        return torch.cat([self.body(self.resized(own)).pooler_output for own in x.split(CHUNK)])

    def prompted(self, x: Tensor, prompts: Tensor) -> Tensor:
        tokens = torch.cat([prompts, self.body.embeddings(self.resized(x))], 1)
        for block in self.body.encoder.layer:
            tokens = block(tokens)
        return self.body.layernorm(tokens[:, prompts.shape[1]])


def batches(case: Case, x: Tensor, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    for _ in range(case.epochs):
        for rows in torch.randperm(len(y)).split(case.batch):
            yield x[rows], y[rows]


def derpp(case: Case, features: Any, tasks: Tasks) -> Learner:
    head, offered = nn.Linear(WIDTH, CLASSES), 0
    optimizer = torch.optim.Adam(head.parameters(), *case.rates, fused=True)
    shapes = tasks[0][0].shape[1:], (), (CLASSES,)
    buffer = [torch.zeros(cases.BUFFER, *shape) for shape in shapes]
    for task in tasks:
        seen = int(task[1].max()) + 1
        for x, y in batches(case, *task):
            drawn = torch.randint(max(1, min(offered, cases.BUFFER)), (len(y) * (offered > 0),))
            old, labels, logits = (stored[drawn] for stored in buffer)
            new, replayed = head(features(torch.cat([x, old]))).split([len(x), len(old)])
            loss = F.cross_entropy(new[:, :seen], y)
            if offered:
                loss += cases.ALPHA * F.mse_loss(replayed[:, :seen], logits[:, :seen])
                loss += cases.BETA * F.cross_entropy(replayed[:, :seen], labels.long())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            for example in zip(x, y, new.detach(), strict=True):
                slot = offered if offered < cases.BUFFER else np.random.randint(offered + 1)
                offered += 1
                for stored, value in zip(buffer, example, strict=True):
                    stored[slot : slot + 1] = value
        yield lambda x, seen=seen: head(features(x))[:, :seen]  # type: ignore[misc]


def ncm(case: Case, features: Any, tasks: Tasks) -> Learner:
    sums = torch.zeros(CLASSES, WIDTH)
    for x, y in tasks:
        means = F.normalize(sums.index_add_(0, y, features(x))[: y.max() + 1])
        yield lambda x, means=means: features(x) @ means.T  # type: ignore[misc]


def ranpac(case: Case, features: Any, tasks: Tasks) -> Learner:
    projection = torch.randn(WIDTH, size := cases.RANDOM_FEATURES)
    gram, cross = cases.RIDGE * torch.eye(size), torch.zeros(size, CLASSES)
    for x, y in tasks:
        h = (features(x) @ projection).relu_()
        gram.addmm_(h.T, h)
        cross.addmm_(h.T, F.one_hot(y, CLASSES).float())
        head = torch.cholesky_solve(cross[:, : y.max() + 1], torch.linalg.cholesky(gram))
        yield lambda x, head=head: (features(x) @ projection).relu_() @ head  # type: ignore[misc]


def l2p(case: Case, backbone: Any, tasks: Tasks) -> Learner:
    blank = backbone.body.embeddings(backbone.resized(0 * tasks[0][0][:1])).mean((0, 1))
    pool = nn.Parameter(blank + 0.01 * torch.rand(cases.POOL, cases.PROMPT_LENGTH, WIDTH))
    keys, head = nn.Parameter(0.01 * torch.rand(cases.POOL, WIDTH)), nn.Linear(WIDTH, CLASSES)
    nn.init.zeros_(head.bias)
    nn.init.normal_(head.weight, std=0.02 / WIDTH**0.5)  # as cljax's, or so few steps learn little
    optimizer = torch.optim.Adam([pool, keys, *head.parameters()], *case.rates, fused=True)

    def forward(x: Tensor) -> tuple[Tensor, Tensor]:
        cosines, chosen = (F.normalize(backbone(x)) @ F.normalize(keys).T).topk(cases.CHOSEN)
        return head(backbone.prompted(x, pool[chosen].flatten(1, 2))), cosines.sum(1).mean()

    for task in tasks:
        first, seen = int(task[1].min()), int(task[1].max()) + 1
        for x, y in batches(case, *task):
            logits, match = forward(x)
            optimizer.zero_grad()
            (F.cross_entropy(logits[:, first:seen], y - first) - cases.KEY_PULL * match).backward()
            optimizer.step()
        yield lambda x, seen=seen: forward(x)[0][:, :seen]  # type: ignore[misc]


def work(case: Case, arrays: list[np.ndarray], tick: Callable[..., None]) -> dict[str, Any]:
    features: Any = Backbone(case.pixels)
    tasks, tests = (class_tasks(case.tasks, *part) for part in (arrays[:2], arrays[2:]))
    if case.caches:
        tasks, tests = ([(features(x), y) for x, y in own] for own in (tasks, tests))
        features = nn.Identity()
    learn = {"derpp": derpp, "ncm": ncm, "ranpac": ranpac, "l2p": l2p}[case.method]
    for number, predict in enumerate(learn(case, features, tasks), 1):
        with torch.no_grad():
            scores = [(predict(x).argmax(1) == y).float().mean() for x, y in tests[:number]]
        tick()
    return {"accuracy": float(np.mean(scores)), "version": f"torch {torch.__version__}"}


if __name__ == "__main__":
    cases.serve(work)
