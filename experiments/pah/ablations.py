"""PAH's prototypes and losses, varied one at a time, and a picture of the prototypes."""

import functools
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from cljax import recipes, training
from experiments.common.records import Output, print_table
from experiments.pah.study import TITLES, cells, configure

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
    """Runs the cells. Those that differ only in weights of losses or seeds share a compilation."""

    def __init__(self, config: dict[str, Any], data_dir: str | None) -> None:
        self.config = config
        self.stream = functools.cache(lambda: recipes.make_stream(config, data_dir))
        self._train = jax.jit(self._traced, static_argnums=0)

    def run(self, settings: dict[str, Any], seed: int) -> dict[str, Any]:
        config = self.config | settings
        shape = tuple((name, config[name]) for name in ("prototype_size", "prototype_init"))
        weights = {name: config[name] for name in ("strength", "alignment")}
        accuracy, prototypes = self._train(shape, weights, self.stream(), jax.random.key(seed))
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


def draw(out: Output, prototypes: np.ndarray) -> None:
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
    out.draw(figure, "pah-prototypes")


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    tasks: int = 3,
    per_class: int = 192,
    epochs: int = 2,
    seeds: int = 1,
) -> None:
    """Varies the study's "pah-fast" row. The poster has 10 tasks and 500 images of each class.

    The first row gets two more seeds than the others.
    """
    size = {"tasks": tasks, "per_class": per_class, "epochs": epochs}
    config = configure("pah-fast", class_order=list(range(10 * tasks)), batch_size=64, **size)
    records, ablations = out.records("ablations"), Ablations(config, data_dir)
    records.require_config(config | {"seeds": None, "preset": None})
    table = []
    for name, (settings, poster) in CELLS.items():
        runs = [
            records.cell(f"{name}, seed {seed}", functools.partial(ablations.run, settings, seed))
            for seed in range(seeds + 2 * (name == BASE))
        ]
        table.append([name, *cells([run["accuracy"] for run in runs]), poster])
    print_table(["", *TITLES, "poster"], table)
    draw(out, np.array(records[f"{BASE}, seed 0"]["prototypes"]))
