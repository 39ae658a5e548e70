"""Times cljax on a CPU beside Avalanche, a tight PyTorch loop and an earlier cljax, in turns."""

import functools
import os
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from cljax import data
from experiments.common.records import ROOT, Output
from experiments.speed.cases import ARRAYS, Case
from experiments.speed.sides import check_out, environment, measure, timed

BESIDE_PEERS = {
    f"{method}-{width}": Case(method, (width, width), batch, epochs)
    for width, batch, epochs in ((100, 10, 1), (400, 128, 3))
    for method in ("sgd", "ewc", "derpp")
} | {
    "8-seeds": Case("sgd", (100, 100), 10, 1, seeds=8),
    "watched": Case("sgd", (400, 400), 128, 2, per_class=(1280, 256), watched=True),
    "convnet": Case("sgd", (128,), 128, 2, per_class=(640, 256), network="convnet"),
    "resnet": Case("sgd", (20,), 32, 1, per_class=(320, 32), network="resnet"),
    "efc": Case("efc", (1000, 1000), 256, 1, (3e-5,), sides=("cljax", "torch")),
    "sweep": Case("sgd", (100, 100), 128, 1, (1e-4, 3e-4, 1e-3, 3e-3, 1e-2), seeds=4),
    "gcr-5000": Case("gcr", (100, 100), 128, 1, sides=("cljax",)),
    "data-1": Case("ewc", (400, 400), 128, 3, per_class=(512, 256), sides=("cljax",)),
    "data-10": Case("ewc", (400, 400), 128, 3, per_class=(5120, 256), sides=("cljax",)),
}
BESIDE_OLD = {
    f"cold-{method}": Case(method, (100, 100), 128, 1, per_class=(320, 256), sides=("cljax", "old"))
    for method in ("sgd", "ewc", "derpp", "efc")
} | {"hnet": BESIDE_PEERS["resnet"]._replace(method="hnet", sides=("cljax", "old"))}
CASES = BESIDE_PEERS | BESIDE_OLD


def line(name: str, repeats: list[dict[str, Any]]) -> str:
    """A table's row, of each figure's median."""

    def median(side: str, key: str) -> float | None:
        if key not in repeats[0].get(side, ()):
            return None
        return float(np.median([found[side][key] for found in repeats]))

    def each(key: str, digits: int, scale: int = 1) -> str:
        values = (median(side, key) for side in CASES[name].sides)
        return " / ".join(f"{scale * x:.{digits}f}" for x in values if x is not None)

    def times(side: str, key: str) -> str:
        theirs, ours = median(side, key), median("cljax", key)
        return f"{theirs / ours:.2f}" if theirs and ours else ""

    rivals = ["old"] if name in BESIDE_OLD else ["torch", "avalanche"]
    cells = [each("steady", 2), *(times(side, "steady") for side in rivals)]
    cells += [each("compile", 1), each("whole", 1), times(rivals[-1], "whole")]
    return f"| `{name}` | {' | '.join([*cells, each('peak_mib', 0), each('accuracy', 1, 100)])} |"


def heading(rivals: list[str]) -> str:
    heads = ["steady, s", *(f"× {rival}" for rival in rivals)]
    heads += ["compile, s", "whole, s", f"× {rivals[-1]}", "peak, MiB", "accuracy"]
    sides = " / ".join(["cljax", *rivals])
    return f"\nCells are {sides}.\n| case | {' | '.join(heads)} |\n|---{'|---' * len(heads)}|"


def main(
    out: Output,
    *,
    peers: str,
    data_dir: str | None = None,
    rows: Collection[str] = CASES,
    repeats: int = 3,
    against: str = "1ab6e78",
) -> None:
    """Runs every side of every case. It needs an idle Linux machine and a git clone.

    It resumes, so give `--out` to measure again. To make the peers' Python:

        python -m venv PEERS && PEERS/bin/pip install torch torchvision avalanche-lib setuptools
    """
    records, mnist = out.records("benchmark"), data.load("mnist", data_dir)
    records.require("cores", len(os.sched_getaffinity(0)))
    records.require("against", against)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        file = folder / "mnist.npz"
        np.savez(file, **{name: getattr(mnist, name) for name in ARRAYS})
        check_out(against, folder)
        timed(sys.executable, "-m", "compileall", "-q", folder, ROOT / "cljax")
        timed(sys.executable, "-c", "import experiments.speed.cljax_side")  # writes the bytecode
        timed(peers, "-c", "import experiments.speed.avalanche_side")

        def every_side(case: Case) -> dict[str, Any]:
            return {
                side: measure("cljax", case, file, peers, env=environment(folder))
                if side == "old"
                else measure(side, case, file, peers)
                for side in case.sides
            }

        asked = records.cell("help", lambda: timed(sys.executable, "-m", "cljax", "--help")[0])
        print(f"cljax --help: {asked:.2f} s")
        for table, rivals in ((BESIDE_PEERS, ["PyTorch", "Avalanche"]), (BESIDE_OLD, [against])):
            print(heading(rivals))
            for name in (name for name in table if name in rows):
                once = functools.partial(every_side, table[name])
                found = [records.cell(f"{name} {i}", once) for i in range(repeats)]
                print(line(name, found), flush=True)
