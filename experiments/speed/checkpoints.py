"""How long training waits for a save, and what memory a save and a restore take of each process."""

import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from experiments.common.records import ROOT, Output, print_table
from experiments.speed.sides import check_out, environment

PROCESSES, STATE_BYTES = 4, 2 * 10**9


def measure(source: Path) -> dict[str, float]:
    """Trains, and then resumes. Each figure is that of the process with the most."""
    env = environment(source, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="1")

    def together(folder: str) -> list[dict[str, Any]]:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        command = sys.executable, "-P", "-m", "experiments.speed.checkpoints_side"
        started = [
            subprocess.Popen(
                [*command, address, str(PROCESSES), str(i), folder, str(STATE_BYTES)],
                env=env | {"JAX_COORDINATOR_BIND_ADDRESS": address},
                stdout=subprocess.PIPE,
            )
            for i in range(PROCESSES)
        ]
        return [json.loads(process.communicate()[0].splitlines()[-1]) for process in started]

    with tempfile.TemporaryDirectory() as folder:
        saved, restored = together(folder), together(folder)
    return {
        "waits": max(float(np.median(own["waits"])) for own in saved),
        "save": max(own["memory"] for own in saved),
        "restore": max(own["memory"] for own in restored),
    }


def main(out: Output, *, against: str = "ff6f882", repeats: int = 3) -> None:
    """Four processes on loopback, with a CPU device each, share a state of 2 GB. It needs Linux."""
    records = out.records("checkpoints")

    def row(name: str, source: Path) -> list[str]:
        found = [records.cell(f"{name} {i}", lambda: measure(source)) for i in range(repeats)]
        return [name, *(f"{np.median([own[key] for own in found]):.2f}" for key in found[0])]

    with tempfile.TemporaryDirectory() as folder:
        check_out(against, Path(folder))
        titles = ["", "a save stops training, s", "memory in saving", "in restoring"]
        print_table(titles, map(row, ("cljax", against), (ROOT, Path(folder))))
