"""Records what a release promises, in a new folder of `tests/stored` named for its version.

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/record_release.py [surface] [methods] [runs] [loops]
"""

import conftest  # noqa: F401, I001 (the tests' own settings of XLA, before JAX loads)
import contextlib
import itertools
import json
import sys
import tarfile
import tempfile
from pathlib import Path

import jax
import release_files
import surface
import trajectories
from stopping import within_stage

import cljax
from cljax import cli, methods, recipes
from cljax.recipes._presets import PRESETS

STORED = Path(__file__).resolve().parent / "stored"
FOLDER = STORED / cljax.__version__.rpartition(".")[0]
SMALL = "--set width=4 --set depth=1 --epochs 1"
TABLE = f"--method sgd --tasks 2 {SMALL} --set batch_size=8"
TEXT = "--method sgd --benchmark text --set width=8 --set depth=1 --set heads=2 --set context=16"
FINISHED = {
    "limited": f"run --method ewc --tasks 3 --set eval_tasks=current {SMALL}",
    "searched": f"run --method sgd --tasks 2 --tune-rate {SMALL}",
    "plug-in": f"run --plugin mine.py --method pull --tasks 2 {SMALL}",
    "sweep": f"sweep --method si --tasks 2 {SMALL} --grid strength=1",
    "sweep of a table": f"sweep --data table.csv {TABLE} --grid learning_rate=0.01",
    "table": f"run --data table.csv {TABLE}",
    "corrected": f"run --method gdumb --scenario domain --tasks 2 {SMALL}",
}
STOPPED = {  # each in its second task
    "stopped": f"run --method er-ace,sgd --tasks 3 --set eval_tasks=current {SMALL}",
    "unscaled": f"run --data table.csv {TABLE} --set normalize=false",
    "scaled": f"run --data table.csv {TABLE} --set activation=tanh",
    "copies": f"run --data copies.csv {TABLE} --set normalize=false",
    "text": f"run --data plain {TEXT} --set steps=4",
    "text with parts": f"run --data parts {TEXT} --set steps=4",
}


def save(name, records):
    """A line for each, so that it can be searched."""
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in records.items())
    (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record_surface():
    save("names", surface.names())
    save("flags", surface.flags())
    kinds = (
        "split-digits",
        "split-custom",
        "permuted-mnist",
        "rotated-mnist",
        "blurry-mnist",
        "text",
    )
    entries = methods.registry().items()
    found = {
        "benchmarks": kinds,
        "presets": {name: list(preset.protocol) for name, preset in PRESETS.items()},
        "settings": sorted(set().union(*(recipes.configure("sgd", kind) for kind in kinds))),
        "methods": {
            k: {"scenarios": e.scenarios, "settings": list(e.settings)} for k, e in entries
        },
    }
    save("recipes", found)


def record_methods():
    first_release, found = json.loads((STORED / "states.json").read_text()), {}
    save(
        "states_float32",
        {name: trajectories.shapes_in_float32(name) for name in methods.registry()},
    )
    with jax.enable_x64(True):
        for name in methods.registry():
            subject = trajectories.subject_of(name, first_release)
            found[name] = trajectories.shapes(subject.start()), trajectories.trajectory(subject)
    save("states", {name: shapes for name, (shapes, _) in found.items()})
    save("trajectories", {name: own for name, (_, own) in found.items()})


def record_runs():
    """`commands.json` has each command and its folder. "$HERE" stands for the working folder."""
    with tempfile.TemporaryDirectory() as here, contextlib.chdir(here):
        release_files.write()
        commands = {}
        for name, command in itertools.chain(FINISHED.items(), STOPPED.items()):
            before, words = set(Path().glob("runs/*")), command.split()
            if name in STOPPED:
                assert cli.main([*words, "--no-checkpoint", "--out", f"unbroken/{name}"]) == 0
            with within_stage(1) if name in STOPPED else contextlib.nullcontext():
                status = cli.main([*words, *["--memory", "1"] * (name == "stopped")])
            assert status == (143 if name in STOPPED else 0), name
            (folder,) = set(Path().glob("runs/*")) - before
            commands[name] = {"words": words, "folder": str(folder)}
        Path("commands.json").write_text(json.dumps(commands))
        archive_as("commands", here)


def record_loops():
    """Checkpoints from Python that hold losses, and a command with a setting of no effect."""
    with tempfile.TemporaryDirectory() as here, contextlib.chdir(here):
        unbroken = {}
        for name in release_files.LOOPS:
            result = release_files.run_with_losses(name)
            fields = {k: getattr(result, k) for k in ("accuracy", "loss", "learning_accuracy")}
            unbroken[name] = {k: x.tolist() for k, x in fields.items() if x is not None}
            with within_stage(2), contextlib.suppress(SystemExit):
                release_files.run_with_losses(name, checkpoints=name)
        Path("unbroken.json").write_text(json.dumps(unbroken))
        with within_stage(1):
            assert cli.main(release_files.IDLE.split()) == 143
        archive_as("loops", here)


def archive_as(name, here):
    for file in [*Path().rglob("*.json"), *Path().rglob("commit_success.txt")]:
        file.write_text(file.read_text().replace(here, "$HERE"))
    for file in [*Path().rglob("*.png"), *Path().rglob("*.pdf"), *Path().rglob("*.pyc")]:
        file.unlink()
    with tarfile.open(FOLDER / f"{name}.tar.gz", "w:gz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    parts = {"surface": record_surface, "methods": record_methods, "runs": record_runs}
    parts["loops"] = record_loops
    for part in sys.argv[1:] or parts:
        parts[part]()
