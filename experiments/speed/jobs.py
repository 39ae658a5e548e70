"""Whole Class-IL jobs of 10 tasks on CIFAR-100, beside PyTorch and Avalanche."""

import functools
import json
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from cljax import data
from experiments.common.records import Output, print_table
from experiments.speed.cases import ARRAYS, Case
from experiments.speed.sides import timed

_ON_DINOV2 = Case("derpp", (), 16, 5, per_class=(5, 2), tasks=10, pixels=112)
_BOTH = "cljax", "torch"
JOBS = {
    "derpp": _ON_DINOV2._replace(sides=(*_BOTH, "cached")),
    "derpp-56": _ON_DINOV2._replace(pixels=56, sides=("cljax", "cached")),
    "ncm": _ON_DINOV2._replace(method="ncm", sides=_BOTH),
    "ranpac": _ON_DINOV2._replace(method="ranpac", sides=_BOTH),
    "l2p": _ON_DINOV2._replace(method="l2p", batch=10, per_class=(2, 1), sides=_BOTH),
    "lwf": Case("lwf", (400, 400), 128, 10, tasks=10, sides=("cljax", "avalanche")),
}
_PEERS = {"torch": "PyTorch", "cached": "PyTorch, cached by hand", "avalanche": "Avalanche"}


def main(
    out: Output,
    *,
    peers: str,
    data_dir: str | None = None,
    rows: Collection[str] = JOBS,
    repeats: int = 3,
) -> None:
    """Times each side in a fresh process, from its imports to its exit, on an idle machine.

    The peers' Python needs torch, transformers and avalanche-lib.
    """
    records, cifar = out.records("jobs"), data.load("cifar100", data_dir)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "cifar.npz"), **{k: getattr(cifar, k) for k in ARRAYS})

        def side(name: str, case: Case) -> dict[str, Any]:
            module = f"experiments.speed.jobs_{'torch' if name == 'cached' else name}"
            given = json.dumps(case._replace(caches=name == "cached"))
            whole, said = timed(
                sys.executable if name == "cljax" else peers, "-m", module, given, file
            )
            return json.loads(said) | {"whole": whole}

        def turn(case: Case) -> dict[str, Any]:
            return {name: side(name, case) for name in case.sides}

        found = {
            name: [
                records.cell(f"{name} {i}", functools.partial(turn, case)) for i in range(repeats)
            ]
            for name, case in JOBS.items()
            if name in rows
        }
    titles = ["job", "peer", "whole, s", "times as fast", "peak, MiB", "accuracy"]
    print_table(
        titles, [_row(k, peer, own) for k, own in found.items() for peer in JOBS[k].sides[1:]]
    )


def _row(name: str, peer: str, turns: list[dict[str, Any]]) -> list[str]:
    def both(key: str, digits: int, scale: int = 1) -> str:
        medians = (np.median([turn[side][key] for turn in turns]) for side in ("cljax", peer))
        return " / ".join(f"{scale * x:,.{digits}f}" for x in medians)

    ratios = [turn[peer]["whole"] / turn["cljax"]["whole"] for turn in turns]
    times = f"{np.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    figures = both("whole", 1), times, both("peak_mib", 0), both("accuracy", 1, 100)
    return [f"`{name}`", _PEERS[peer], *figures]
