"""Times cljax beside Avalanche and a tight PyTorch loop, each in a fresh process, in turns."""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from cljax import data
from experiments.common.records import Output
from experiments.speed.cases import CASES


def timed(*command: Any) -> tuple[float, str]:
    env = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    start = time.perf_counter()
    said = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.perf_counter() - start, said


def measure(name: str, peers: str, file: Path) -> dict[str, Any]:
    found = {}
    for side in CASES[name].sides:
        python = sys.executable if side == "cljax" else peers
        whole, said = timed(python, "-m", f"experiments.speed.{side}_side", name, file)
        found[side] = json.loads(said.splitlines()[-1]) | {"whole": whole}
    return found


def line(name: str, found: dict[str, Any]) -> str:
    def each(key: str, digits: int, scale: int = 1) -> str:
        return " / ".join(f"{scale * found[side][key]:.{digits}f}" for side in CASES[name].sides)

    def times(side: str, key: str) -> str:
        return f"{found[side][key] / found['cljax'][key]:.1f}" if side in found else ""

    cells = [name, each("steady", 2), times("torch", "steady"), times("avalanche", "steady")]
    cells += [f"{found['cljax']['compile']:.1f}", each("whole", 1), times("avalanche", "whole")]
    return f"| {' | '.join([*cells, each('peak_mib', 0), each('accuracy', 1, 100)])} |"


def main(
    out: Output, *, peers: str, data_dir: str | None = None, rows: Collection[str] = CASES
) -> None:
    """Runs every side of every case. It needs an idle Linux machine.

    It resumes, so give `--out` to measure again. To make the peers' Python:

        python -m venv PEERS && PEERS/bin/pip install torch torchvision avalanche-lib setuptools
    """
    records, mnist = out.records("benchmark"), data.load("mnist", data_dir)
    records.require("cores", len(os.sched_getaffinity(0)))
    asked = records.cell("help", lambda: timed(sys.executable, "-m", "cljax", "--help")[0])
    print(f"cljax --help: {asked:.2f} s. Cells are cljax / PyTorch / Avalanche.")
    heads = "steady, s", "× PyTorch", "× Avalanche", "compile, s", "whole, s", "× Avalanche"
    print(f"| | {' | '.join(heads)} | peak, MiB | accuracy |\n{'|---' * 9}|")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "mnist.npz"
        np.savez(file, **{k: getattr(mnist, k) for k in ("x_train", "y_train", "x_test", "y_test")})
        for name in rows:
            found = records.cell(name, functools.partial(measure, name, peers, file))
            print(line(name, found), flush=True)
