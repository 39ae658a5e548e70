"""Times DINOv2-small's features and a LoRA step beside transformers and PEFT, in turns."""

import functools
import json
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from experiments.common.records import Output, Records, print_table
from experiments.speed.sides import timed

JOBS = "features", "lora"


def main(out: Output, *, peers: str, repeats: int = 5) -> None:
    """Each side has a fresh process, and batches of 32 images at 224 pixels. It needs idle cores.

    To make the peers' Python:

        python -m venv PEERS && PEERS/bin/pip install torch torchvision transformers peft
    """
    rows = beside_torch(out.records("transformer"), "transformer_sides", JOBS, peers, repeats)
    print_table(["cljax / PyTorch", "ms an image", "times as fast", "peak, MiB"], rows)


def beside_torch(
    records: Records, module: str, jobs: Sequence[str], peers: str, repeats: int, *more: Any
) -> Iterator[list[str]]:
    """A row for each job. The module takes a side, a job and `more`, and prints its figures."""
    records.require("cores", len(os.sched_getaffinity(0)))

    def both(job: str) -> dict[str, Any]:
        sides = zip(("cljax", "torch"), (sys.executable, peers), strict=True)
        command = "-m", f"experiments.speed.{module}"
        return {
            side: json.loads(timed(python, *command, side, job, *map(str, more))[1])
            for side, python in sides
        }

    def row(job: str) -> list[str]:
        found = [records.cell(f"{job} {i}", functools.partial(both, job)) for i in range(repeats)]

        def pair(key: str, scale: int = 1) -> str:
            medians = (np.median([x[side][key] for x in found]) for side in ("cljax", "torch"))
            return " / ".join(f"{scale * median:,.0f}" for median in medians)

        ratios = [x["torch"]["seconds"] / x["cljax"]["seconds"] for x in found]
        times = f"{np.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        return [job, pair("seconds", 1000), times, pair("peak_mib")]

    return map(row, jobs)
