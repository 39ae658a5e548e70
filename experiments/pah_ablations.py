"""PAH's prototypes and losses, varied one at a time, and a picture of the prototypes.

    python experiments/pah_ablations.py --data-dir DIR
    python experiments/pah_ablations.py --data-dir DIR --tasks 10 --per-class 500 --out other.json

The rest is the "pah" row of pah_study.py. Finished cells are kept, so the script resumes.
"""

import argparse
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from pah_study import configure, line
from records import FIGURES, RESULTS, Records

from cljax import recipes, training

BASE = "10 × 10, from an image"
# name: the settings, and the poster's accuracy and forgetting
CELLS: dict[str, tuple[dict[str, Any], str]] = {
    BASE: ({}, "74.46, 1.71"),
    "no L_sm": ({"strength": 0.0}, ""),
    "no L_sp": ({"alignment": 0.0}, ""),
    "random start": ({"prototype_init": "random"}, "72.54, 2.32"),
    "5 × 5": ({"prototype_size": 5}, "73.72, 1.89"),
    "16 × 16": ({"prototype_size": 16}, "73.52, 1.76"),
    "20 × 20": ({"prototype_size": 20}, "71.95, 2.66"),
}
NAMES = ["apple", "fish", "baby", "bear", "beaver", "bed", "bee", "beetle", "bicycle", "bottle"]


class Ablations:
    """Cells that differ only in the losses' weights or the seed share one compilation."""

    def __init__(self, config: dict[str, Any], data_dir: str | None) -> None:
        self.config, self.stream = config, recipes.make_stream(config, data_dir)
        self._train = jax.jit(self._traced, static_argnums=0)

    def run(self, settings: dict[str, Any], seed: int) -> dict[str, Any]:
        config = self.config | settings
        shape = tuple((name, config[name]) for name in ("prototype_size", "prototype_init"))
        weights = {name: config[name] for name in ("strength", "alignment")}
        accuracy, prototypes = self._train(shape, weights, self.stream, jax.random.key(seed))
        return {"accuracy": accuracy} | ({} if settings or seed else {"prototypes": prototypes})

    def _traced(self, shape: tuple, weights: dict, stream: Any, key: jax.Array) -> tuple[Any, Any]:
        config = self.config | dict(shape) | weights
        method = recipes.make_method(config, stream.num_classes)

        def note(state: Any, task: Any, key: jax.Array, which: int) -> Any:
            """Keeps the first task's prototypes as each task begins and ends."""
            own = (method.begin_task, method.end_task)[which](state[0], task, key)
            return own, state[1].at[task.index, which].set(own.params["prototypes"][:10, ..., 0])

        def step(state: Any, batch: Any, key: jax.Array) -> Any:
            own, info = method.step(state[0], batch, key)
            return (own, state[1]), info

        room = jax.numpy.zeros((stream.num_tasks, 2, 10, *[config["prototype_size"]] * 2))
        watched = method._replace(
            init=lambda key, spec: (method.init(key, spec), room),
            begin_task=functools.partial(note, which=0),
            step=step,
            end_task=functools.partial(note, which=1),
            predict=lambda state, *args: method.predict(state[0], *args),
        )
        result = training.train(watched, stream, key, **recipes.training_options(config, stream))
        kept = result.state[1]
        return result.accuracy, jax.numpy.concatenate([kept[:1, 0], kept[:, 1]])


def draw(prototypes: np.ndarray) -> None:
    """The prototypes, and beneath them what each task changed, on a scale of its own."""
    changes = np.diff(prototypes, axis=0)
    rows = [("at the start", prototypes[0], "gray"), ("at the end", prototypes[-1], "gray")]
    rows += [(f"moved in task {i}", change, "RdBu_r") for i, change in enumerate(changes)]
    figure = Figure(figsize=(9, 0.8 * len(rows) + 0.3), layout="constrained")
    for axes, (label, images, colours) in zip(figure.subplots(len(rows), 10), rows, strict=True):
        limit = abs(prototypes if colours == "gray" else images).max()
        for axis, image, name in zip(axes, images, NAMES, strict=True):
            axis.imshow(image, colours, vmin=-limit, vmax=limit)
            axis.set(xticks=[], yticks=[], title=name if label == rows[0][0] else "")
        axes[0].set_ylabel(f"{label}\n±{limit:.2g}", rotation=0, ha="right", va="center")
    figure.savefig(FIGURES / "pah-prototypes.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument("--tasks", type=int, default=3, help="the first so many, of 10 classes")
    parser.add_argument("--per-class", type=int, default=192)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=1, help="the first row gets 2 more")
    parser.add_argument("--out", type=Path, default=RESULTS / "pah_ablations.json")
    args = parser.parse_args()

    size = {"tasks": args.tasks, "per_class": args.per_class, "epochs": args.epochs}
    config = configure("pah", class_order=list(range(10 * args.tasks)), batch_size=64, **size)
    records, ablations = Records(args.out), Ablations(config, args.data_dir)
    records.require("config", config | {"seeds": None, "preset": None})
    print("| | accuracy | forgetting | accuracy when learnt | poster |\n|---|---|---|---|---|")
    for name, (settings, poster) in CELLS.items():
        runs = [
            records.cell(f"{name}, seed {seed}", functools.partial(ablations.run, settings, seed))
            for seed in range(args.seeds + 2 * (name == BASE))
        ]
        print(line(name, [run["accuracy"] for run in runs]), poster, "|", flush=True)
    draw(np.array(records[f"{BASE}, seed 0"]["prototypes"]))


if __name__ == "__main__":
    main()
