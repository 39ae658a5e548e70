"""Your own data: a table on disk, cut into tasks, and learnt with and without replay.

    python own_data.py                       # on a table that it writes itself
    python own_data.py table.csv species     # on yours, with the column that has the labels

A folder of images or an .npz works too. The command does the same with `cljax run --data`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import optax
from sklearn import datasets

from cljax import data, methods, models, training


def example_table(folder: str) -> str:
    """Twenty measurements of each of 1,200 things, which are of six kinds."""
    x, y = datasets.make_blobs(1200, 20, centers=6, cluster_std=6, random_state=0)
    header = ",".join([*(f"x{i}" for i in range(20)), "label"])
    np.savetxt(
        file := Path(folder, "table.csv"), np.c_[x, y], "%g", ",", header=header, comments=""
    )
    return str(file)


def main(path: str | None = None, label: str | None = None) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        dataset = data.read(path or example_table(folder), label=label)
    stream = data.split(dataset, num_tasks=3)
    print("The classes of each task:", stream.classes)

    model, accuracies = models.mlp(stream.num_classes), {}
    for name, mechanisms in {"plain": [], "replay": [methods.er(buffer_size=60)]}.items():
        method = methods.learner(model, optax.adam(1e-2), *mechanisms)
        result = training.run(method, stream, seeds=2, epochs=10, batch_size=32)
        accuracies[name] = float(result.metrics["average_accuracy"].mean())
        print(f"{name}: {accuracies[name]:.1%} on all tasks at the end")
    return accuracies


if __name__ == "__main__":
    main(*sys.argv[1:])
