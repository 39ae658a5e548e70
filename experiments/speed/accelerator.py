"""Checks and times a GPU or a TPU, offline and within a few minutes."""

import contextlib
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from experiments.common.records import Output, Records
from experiments.speed import agreement
from experiments.speed.cases import Case
from experiments.speed.sides import environment, measure, timed

_SIDES = ("cljax", "torch", "compiled")
_MOST = (5120, 256)  # images of a class. Batches divide a task, so PyTorch compiles one shape.
_MLP = Case("sgd", (100, 100), 10, 1, per_class=_MOST, sides=_SIDES)
CASES = {
    "mlp": _MLP,
    "mlp-64": _MLP._replace(seeds=64, sides=("cljax",)),
    "resnet-18": Case(
        "sgd", (64,), 128, 1, per_class=_MOST, network="resnet", bfloat16=True, sides=_SIDES
    ),
    "efc": Case("efc", (1000, 1000), 256, 2, (3e-5,), per_class=_MOST, sides=_SIDES),
}


def rehearsed(case: Case) -> Case:
    """Small enough for a CPU, where it takes the accelerator's path."""
    widths = tuple(width // 16 for width in case.widths)
    return case._replace(widths=widths, batch=4, per_class=(64, 4), memory=2**30)


def save_images(file: Path) -> None:
    """Of MNIST's shape: each image is a random half of its class's random pattern."""
    rng = np.random.default_rng(0)
    arrays: dict[str, np.ndarray] = {}
    patterns = (rng.random((10, 28, 28, 1)) < 0.3) * np.uint8(255)
    for part, count in zip(("train", "test"), _MOST, strict=True):
        y = np.arange(10 * count) % 10
        shown = rng.integers(2, size=(len(y), 28, 28, 1), dtype=np.uint8)
        arrays |= {f"x_{part}": patterns[y] * shown, f"y_{part}": y}
    np.savez(file, allow_pickle=False, **arrays)


def check_methods(out: Output, seconds: float) -> bool:
    """Whether every method gives the CPU's result. The two platforms work at the same time."""

    def outcomes(side: str, **changes: str) -> Records:
        file, env = out.records(f"outcomes-{side}").file, environment(**changes)
        with contextlib.suppress(subprocess.TimeoutExpired, subprocess.CalledProcessError):
            timed(sys.executable, "-m", agreement.__name__, file, side, env=env, timeout=seconds)
        return Records(file)

    with ThreadPoolExecutor() as pool:
        on_cpu, found = pool.submit(outcomes, "cpu", JAX_PLATFORMS="cpu"), outcomes("accelerator")
    verdicts = {
        n: agreement.verdict(on_cpu.result().get(n), found.get(n), n) for n in agreement.NAMES
    }
    print("\n".join(f"{name:17}{said}" for name, (_, said) in verdicts.items()), flush=True)
    return all(agrees for agrees, _ in verdicts.values())


def time_cases(records: Records, cases: dict[str, Case], peers: str, deadline: float) -> bool:
    """Whether every side was timed. Those of `torch.compile`, which starts slowly, come last."""
    cells = [(name, side) for name, case in cases.items() for side in case.sides]
    with tempfile.TemporaryDirectory() as folder:
        save_images(file := Path(folder) / "images.npz")
        for name, side in sorted(cells, key=lambda cell: cell[1] == "compiled"):
            if f"{name} {side}" not in records and (left := deadline - time.monotonic()) > 0:
                try:
                    found = measure(side, cases[name], file, peers, timeout=left)
                    records.save(f"{name} {side}", found)
                except (subprocess.TimeoutExpired, subprocess.CalledProcessError) as error:
                    print(f"{name} {side}: {type(error).__name__}", flush=True)
    return all(f"{name} {side}" in records for name, side in cells)


def line(name: str, records: Records) -> str:
    """PyTorch would run its seeds in turn, so for many it is given that many times one's time."""
    seeds, alone = CASES[name].seeds, name.removesuffix("-64")
    found = [records.get(f"{name if side == 'cljax' else alone} {side}") for side in _SIDES]
    steady = [f["steady"] * n if f else 0 for f, n in zip(found, (1, seeds, seeds), strict=True)]
    ratio = f"{min(steady[1:]) / steady[0]:.2f}" if all(found) else "–"
    each = " / ".join(f"{seconds:.3f}" if seconds else "–" for seconds in steady)
    accuracy = " / ".join(f"{100 * f['accuracy']:.1f}" if f else "–" for f in found)
    return f"| `{name}` | {each} | {ratio} | {accuracy} |"


def main(out: Output, *, peers: str, seconds: int = 460) -> None:
    """Checks every method against the CPU's result, and then times cljax beside PyTorch.

    It saves as it goes, stops after `--seconds`, and goes on when it is run again. It fails unless
    all was reached and all agrees. With no accelerator it rehearses, at sizes that time nothing.
    """
    start, records = time.monotonic(), out.records("accelerator")
    # Another process asks, since this one would keep the device from those that follow.
    device = timed(sys.executable, "-c", "import jax; print(jax.devices()[0].device_kind)")[1]
    records.require("device", device)
    cases = {name: rehearsed(case) if device == "cpu" else case for name, case in CASES.items()}
    print(
        "No accelerator was found. This is a rehearsal." if device == "cpu" else device, flush=True
    )
    agree = check_methods(out, seconds / 2)
    complete = time_cases(records, cases, peers, start + seconds)
    print("\nCells are cljax / PyTorch / PyTorch compiled.")
    print("| case | steady, s | × the faster PyTorch | accuracy |\n|---|---|---|---|")
    print("\n".join(line(name, records) for name in CASES))
    print(
        *sorted({cell["version"] for cell in records.values() if isinstance(cell, dict)}), sep="\n"
    )
    if not (agree and complete):
        raise SystemExit("Something differs, failed or was not reached. Run it again to go on.")
