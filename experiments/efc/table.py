"""The columns of the EFC poster's table, and the same rows with cljax's defaults."""

import json
import tempfile
from collections.abc import Collection
from pathlib import Path

import numpy as np

from cljax import cli, methods
from experiments.common.records import Output, mean_and_deviation

PUBLISHED = ("joint", "sgd", "ewc", "oewc", "si", "csqn", "derpp", "efc")
METHODS = (*PUBLISHED, *(name for name in methods.registry() if name not in PUBLISHED))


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
    return mean_and_deviation(accuracy, 1) + (
        "" if np.isnan(forgetting).any() else f" ({forgetting.mean():.1f})"
    )


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    benchmark: str = "split-mnist",
    image_size: int | None = None,
    max_steps: int | None = None,
    tuned: bool = False,
    rows: Collection[str] = METHODS,
) -> None:
    """The poster's table. Each cell is one `cljax run`, with its forgetting in brackets.

    The paper's CIFAR-10 has `--image-size 224`, and its Class-IL `--max-steps 500`.
    """
    common = ["--benchmark", benchmark, "--seeds", "5"]
    common += ["--set", f"image_size={image_size}"] if image_size else []
    common += [] if tuned else ["--preset", "efc"]
    common += ["--data-dir", data_dir] if data_dir else []
    words = benchmark.replace("-", "_"), image_size, "tuned" if tuned else "paper"
    folder = out.results / "_".join(str(word) for word in words if word)
    lines = ["| method | Task-IL | Class-IL |", "|---|---|---|"]
    for method in (name for name in rows if tuned or name in PUBLISHED):
        flags = {s: [*common, "--method", method, "--scenario", s] for s in ("task", "class")}
        if max_steps and method == "efc":
            flags["class"] += ["--set", f"max_steps={max_steps}"]
        cells = [
            cell(folder / f"{method}-{s}.json", flags[s])
            if s in methods.registry()[method].scenarios
            else ""
            for s in flags
        ]
        lines.append(f"| {method} | {' | '.join(cells)} |")
    print("\n".join(lines))
