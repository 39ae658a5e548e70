"""Times DINOv2-small's features and a LoRA step beside transformers and PEFT, in turns."""

import functools
import json
import os
import sys
from typing import Any

import numpy as np

from experiments.common.records import Output, print_table
from experiments.speed.sides import timed

JOBS = "features", "lora"


def main(out: Output, *, peers: str, repeats: int = 5) -> None:
    """Each side has a fresh process, and batches of 32 images at 224 pixels. It needs idle cores.

    To make the peers' Python:

        python -m venv PEERS && PEERS/bin/pip install torch torchvision transformers peft
    """
    records = out.records("transformer")
    records.require("cores", len(os.sched_getaffinity(0)))

    def both(job: str) -> dict[str, Any]:
        module, pythons = "experiments.speed.transformer_sides", (sys.executable, peers)
        sides = zip(("cljax", "torch"), pythons, strict=True)
        return {
            side: json.loads(timed(python, "-m", module, side, job)[1]) for side, python in sides
        }

    def row(job: str) -> list[str]:
        found = [records.cell(f"{job} {i}", functools.partial(both, job)) for i in range(repeats)]

        def pair(key: str, scale: int = 1) -> str:
            medians = (np.median([x[side][key] for x in found]) for side in ("cljax", "torch"))
            return " / ".join(f"{scale * median:,.0f}" for median in medians)

        ratios = [x["torch"]["seconds"] / x["cljax"]["seconds"] for x in found]
        times = f"{np.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        return [job, pair("seconds", 1000), times, pair("peak_mib")]

    print_table(["cljax / PyTorch", "ms an image", "times as fast", "peak, MiB"], map(row, JOBS))
