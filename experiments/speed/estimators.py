"""Times a model that keeps learning: adding classes, a prediction, and batches of one row."""

import functools
import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from experiments.common.records import Output, print_table
from experiments.speed.sides import environment, timed

_FEATURES, _PER_CLASS = 384, 30  # as DINOv2-small gives them
# Room doubles at 128 and at 1,024 classes, so the second pair also grows.
_SIZES = {"adding": (100, 1000), "growing": (120, 1020)}
_ROWS_A_SECOND = ("scikit-learn", "partial_fit", "one call", "the command")

Timings = dict[str, float]


def main(
    out: Output,
    *,
    table: str,
    rows: Collection[str] = ("classes", "predict", "electricity"),
    repeats: int = 3,
) -> None:
    """Sides take turns, each in a fresh process. `table` is Electricity."""
    records, lines = out.records("estimators"), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cases: dict[str, dict[str, Callable[[], Timings]]] = {
            "classes": {
                f"{kind} 10 classes, `{method}`": functools.partial(_classes, folder, method, sizes)
                for kind, sizes in _SIZES.items()
                for method in ("ncm", "er")
            },
            "predict": {"`predict`": functools.partial(_predict, folder, table)},
            "electricity": {"rows a second": functools.partial(_electricity, folder, table)},
        }
        for title, case in (pair for row in rows for pair in cases[row].items()):
            found = [records.cell(f"{title} {i}", case) for i in range(repeats)]
            for side in found[0]:
                lines.append([title, side, f"{np.median([own[side] for own in found]):,.2f}"])
    print_table(["case", "side", "median"], lines)


def _cljax(folder: Path, words: str) -> float:
    """Compiled programs are kept between processes, as by default."""
    env = environment(JAX_ENABLE_COMPILATION_CACHE="true", XDG_CACHE_HOME=str(folder / "cache"))
    return timed(sys.executable, "-m", "cljax", *words.split(), cwd=folder, env=env)[0]


def _side(*words: Any) -> float:
    module = "experiments.speed.estimators_side"
    return json.loads(timed(sys.executable, "-m", module, *map(str, words))[1])


def _classes(folder: Path, method: str, sizes: tuple[int, int]) -> Timings:
    """Seconds for a process that must compile, and for one that finds its programs kept."""
    found = {}
    for size in sizes:
        model = folder / f"{method}-{size}"
        if not model.exists():
            _write_classes(folder / "old.npz", range(size))
            rate = " --set learning_rate=0.001" * (method == "er")
            _cljax(folder, f"learn {model.name} --data old.npz --method {method}{rate}")
        _write_classes(folder / "new.npz", range(size, size + 10))
        shutil.rmtree(folder / "cache", ignore_errors=True)
        for name in ("cold", "warm"):
            shutil.rmtree(folder / "copy", ignore_errors=True)
            shutil.copytree(model, folder / "copy")
            found[f"{name} `learn`, {size:,}"] = _cljax(folder, "learn copy --data new.npz")
        found[f"`partial_fit`, ms, {size:,}"] = 1e3 * _side("classes", model, folder / "new.npz")
    return found


def _write_classes(file: Path, classes: range) -> None:
    rng, y = np.random.default_rng(classes.start), np.repeat(range(len(classes)), _PER_CLASS)
    x = rng.normal(size=(len(classes), _FEATURES))[y] + rng.normal(size=(len(y), _FEATURES))
    np.savez(file, x=x.astype("f"), y=y + classes.start)


def _predict(folder: Path, table: str) -> Timings:
    """Of 100 rows, by a network."""
    if not (folder / "small.csv").exists():
        cells = np.loadtxt(table, str, delimiter=",", max_rows=2001)
        np.savetxt(folder / "learnt.csv", cells, "%s", ",")
        np.savetxt(folder / "small.csv", cells[:101, :-1], "%s", ",")
        _cljax(folder, "learn net --data learnt.csv --method er --set learning_rate=0.001")
        _cljax(folder, "predict net --data small.csv")
    bare = timed(sys.executable, "-c", "import jax, flax")[0]
    return {"import jax, flax": bare, "warm": _cljax(folder, "predict net --data small.csv")}


def _electricity(folder: Path, table: str) -> Timings:
    """All rows, with any compilation. The command is a whole process, and scores them too."""
    found = {side: _side(side, table) for side in _ROWS_A_SECOND[:-1]}
    for used in ("run", "cache"):
        shutil.rmtree(folder / used, ignore_errors=True)
    seconds = _cljax(
        folder, f"run --data {Path(table).resolve()} --set time=rows --method sgd --out run"
    )
    scored = 0.9 * (len(np.loadtxt(table, str, delimiter=",")) - 1)
    return found | {_ROWS_A_SECOND[-1]: scored / seconds}
