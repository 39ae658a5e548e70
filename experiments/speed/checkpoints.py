"""How long training waits for a save, and what memory a save and a restore take of each process."""

import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from experiments.common.records import Output, print_table
from experiments.speed.sides import environment


def measure(source: Path | None, processes: int, size: int) -> dict[str, float]:
    """Trains, and then resumes. Each figure is that of the process with the most."""
    env = environment(*filter(None, [source]), JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="1")

    def together(folder: str) -> list[dict[str, Any]]:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        command = sys.executable, "-P", "-m", "experiments.speed.checkpoints_side"
        started = [
            subprocess.Popen(
                [*command, address, str(processes), str(i), folder, str(size)],
                env=env | {"JAX_COORDINATOR_BIND_ADDRESS": address},
                stdout=subprocess.PIPE,
            )
            for i in range(processes)
        ]
        return [json.loads(process.communicate()[0].splitlines()[-1]) for process in started]

    with tempfile.TemporaryDirectory() as folder:
        saved, restored = together(folder), together(folder)
    return {
        "waits": max(float(np.median(own["waits"])) for own in saved),
        "save": max(own["memory"] for own in saved),
        "restore": max(own["memory"] for own in restored),
    }


def main(
    out: Output, *, earlier: str = "", processes: int = 4, gigabytes: float = 2.0, repeats: int = 3
) -> None:
    """The processes are on loopback, with a CPU device each. It needs Linux.

    `--earlier` names a checkout of another version, to be measured in the same way.
    """
    records = out.records("checkpoints")
    records.require("size", [processes, gigabytes])

    def row(name: str, source: Path | None) -> list[str]:
        found = [
            records.cell(f"{name} {i}", lambda: measure(source, processes, int(gigabytes * 1e9)))
            for i in range(repeats)
        ]
        return [name, *(f"{np.median([own[key] for own in found]):.2f}" for key in found[0])]

    versions = {"this version": None} | ({"earlier": Path(earlier).resolve()} if earlier else {})
    titles = ["", "seconds that a save stops training", "states held in saving", "in restoring"]
    print_table(titles, (row(*version) for version in versions.items()))
