"""Time, memory and counted arithmetic of each family and interface, beside the least possible."""

import functools
import json
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

from experiments.common.records import ROOT, Output, print_table
from experiments.speed.sides import check_out, environment, timed
from experiments.speed.work_side import FAMILIES, INTERFACES, SIZES

ROWS = {name: (name, "run") for name in FAMILIES} | {name: ("lwf", name) for name in INTERFACES}


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    rows: Collection[str] = ROWS,
    against: str = "febfb7a",
) -> None:
    """Runs each row once in a fresh process, on a small and a large input, and at `--against`."""
    records = out.records("work")
    records.require("against", against)
    with tempfile.TemporaryDirectory() as temporary:
        check_out(against, old := Path(temporary))
        timed(sys.executable, "-m", "compileall", "-q", old, ROOT / "cljax")

        def both(*row: str) -> list[dict[str, Any]]:
            command = sys.executable, "-m", "experiments.speed.work_side"
            given = json.dumps([*row, data_dir])
            sides = environment(), environment(old)
            return [json.loads(timed(*command, given, env=env)[1]) for env in sides]

        def cells(name: str, size: str) -> list[str]:
            found = records.cell(f"{name} {size}", functools.partial(both, *ROWS[name], size))
            accuracies = [side["accuracy"] for side in found]
            if max(accuracies) - min(accuracies) > 0.01:
                print(f"{name} on the {size} input differs: {accuracies}", file=sys.stderr)
            formats = {"seconds": ".1f", "peak_mib": ",.0f", "ratio": ".2f"}
            pairs = ([format(x[key], how) for x in found if x[key]] for key, how in formats.items())
            return [" / ".join(pair) for pair in pairs]

        table = [
            [f"`{name}`", *(cell for size in SIZES for cell in cells(name, size))]
            for name in ROWS
            if name in rows
        ]
    titles = [title for size in SIZES for title in (f"{size}: s", "MiB", "× the least")]
    print_table(["", *titles], table)
