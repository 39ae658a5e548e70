"""Runs one side of a case in a fresh process."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from experiments.common.records import ROOT
from experiments.speed.cases import Case


def environment(*first: Path, **changes: str) -> dict[str, str]:
    """Python keeps its bytecode, and JAX no program. Modules are sought in `first` first."""
    env = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    path = os.pathsep.join(map(str, [*first, ROOT]))
    return env | {"JAX_ENABLE_COMPILATION_CACHE": "false", "PYTHONPATH": path} | changes


def check_out(commit: str, folder: Path) -> None:
    """Puts that commit's package in the folder, for `environment`."""
    archive = subprocess.check_output(["git", "archive", commit, "cljax"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)


def timed(python: str, *arguments: Any, **options: Any) -> tuple[float, str]:
    """The seconds that it took, and its last line. `options` are those of `subprocess.run`."""
    options = {"env": environment()} | options
    start = time.perf_counter()
    said = subprocess.check_output([python, "-P", *arguments], text=True, **options)
    return time.perf_counter() - start, said.rstrip().rpartition("\n")[2]


def measure(side: str, case: Case, file: Path, peers: str, **options: Any) -> dict[str, Any]:
    """The side "compiled" is the PyTorch loop under `torch.compile`."""
    python = sys.executable if side == "cljax" else peers
    module = f"experiments.speed.{'torch' if side == 'compiled' else side}_side"
    case = case._replace(compiled=side == "compiled")
    whole, said = timed(python, "-m", module, json.dumps(case), file, **options)
    return json.loads(said) | {"whole": whole}
