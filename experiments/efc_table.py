"""The columns of the EFC poster's table, and the same rows with cljax's defaults.

    python experiments/efc_table.py --data-dir DIR              # Split-MNIST, the paper's settings
    python experiments/efc_table.py --data-dir DIR --tuned      # the defaults, chosen by tune.py
    python experiments/efc_table.py --data-dir DIR --benchmark split-cifar10 --image-size 64

Each cell is one `cljax run`, with its forgetting in brackets.
Finished cells are kept, so the script resumes.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from records import spread

from cljax import cli, methods

PUBLISHED = ("joint", "sgd", "ewc", "oewc", "si", "csqn", "derpp", "efc")


def cell(file: Path, flags: list[str]) -> str:
    if not file.exists():
        with tempfile.TemporaryDirectory() as out:
            if status := cli.main(["run", *flags, "--out", out, "--no-checkpoint"]):
                raise SystemExit(status)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(Path(out, "results.json").read_bytes())
    metrics = json.loads(file.read_bytes())["metrics"]
    accuracy, forgetting = (
        100 * np.array(metrics[k], float) for k in ("average_accuracy", "forgetting")
    )
    return spread(accuracy, 1) + (
        "" if np.isnan(forgetting).any() else f" ({forgetting.mean():.1f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument("--benchmark", default="split-mnist")
    parser.add_argument("--image-size", type=int, help="for the features; the paper has 224")
    parser.add_argument("--max-steps", type=int, help="EFC's, in Class-IL; the paper has 500")
    parser.add_argument("--tuned", action="store_true")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    args = parser.parse_args()

    common = ["--benchmark", args.benchmark, "--seeds", "5"]
    common += ["--set", f"image_size={args.image_size}"] if args.image_size else []
    common += [] if args.tuned else ["--preset", "efc"]
    common += ["--data-dir", args.data_dir] if args.data_dir else []
    words = args.benchmark.replace("-", "_"), args.image_size, "tuned" if args.tuned else "paper"
    folder = args.out / "_".join(str(word) for word in words if word)
    rows = ["| method | Task-IL | Class-IL |", "|---|---|---|"]
    for method in methods.registry() if args.tuned else PUBLISHED:
        flags = {s: [*common, "--method", method, "--scenario", s] for s in ("task", "class")}
        if args.max_steps and method == "efc":
            flags["class"] += ["--set", f"max_steps={args.max_steps}"]
        cells = [
            cell(folder / f"{method}-{s}.json", flags[s])
            if s in methods.registry()[method].scenarios
            else ""
            for s in flags
        ]
        rows.append(f"| {method} | {' | '.join(cells)} |")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
