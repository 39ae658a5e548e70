"""The Split-MNIST columns of the EFC poster's table, and the same rows with cljax's defaults.

    python experiments/efc_table.py --data-dir DIR              # the paper's settings
    python experiments/efc_table.py --data-dir DIR --tuned      # the defaults, chosen by tune.py

Each cell is one `cljax run`. Finished cells are kept, so the script resumes.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from cljax import cli, methods

PUBLISHED = ("joint", "sgd", "ewc", "oewc", "si", "derpp", "efc")


def cell(file: Path, flags: list[str]) -> str:
    if not file.exists():
        with tempfile.TemporaryDirectory() as out:
            if status := cli.main(["run", *flags, "--out", out]):
                raise SystemExit(status)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(Path(out, "results.json").read_bytes())
    values = [100 * x for x in json.loads(file.read_bytes())["metrics"]["average_accuracy"]]
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument("--tuned", action="store_true")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    args = parser.parse_args()

    common = ["--benchmark", "split-mnist", "--seeds", "5"]
    common += [] if args.tuned else ["--preset", "efc"]
    common += ["--data-dir", args.data_dir] if args.data_dir else []
    folder = args.out / ("split_mnist_tuned" if args.tuned else "split_mnist_paper")
    rows = ["| method | Task-IL | Class-IL |", "|---|---|---|"]
    for method in methods.registry() if args.tuned else PUBLISHED:
        cells = [
            cell(folder / f"{method}-{s}.json", [*common, "--method", method, "--scenario", s])
            for s in ("task", "class")
        ]
        rows.append(f"| {method} | {' | '.join(cells)} |")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
