"""Says what was read, so that a wrong reading is seen before anything trains on it."""

import numpy as np

from cljax import data
from cljax.data._sources import BUILT_IN
from cljax.recipes._benchmarks import TEXT, parse_benchmark
from cljax.recipes._setting import Config
from cljax.recipes._stream import Streams, uses_own_validation
from cljax.report._columns import aligned

_MOST_CLASSES = 20


def tell_of_data(config: Config, streams: Streams) -> None:
    """For any that is not built in."""
    if config["benchmark"] == TEXT:
        _tell_of_text(config, streams.stream(config))
        return
    if (name := parse_benchmark(config["benchmark"])[1]) in BUILT_IN:
        return
    dataset, stream = streams.dataset(config), streams.stream(config)
    classes, counts = np.unique(dataset.y_train, return_counts=True)
    listed = [f"{str(c)!r} ({n:,})" for c, n in zip(classes, counts, strict=True)]
    listed[_MOST_CLASSES:] = ["…"] * (len(listed) > _MOST_CLASSES)
    sizes = f"{len(dataset.y_train):,} training, {len(dataset.y_test):,} test"
    if dataset.y_validation is not None:
        unused = "" if uses_own_validation(config, dataset) else " (not used here)"
        sizes += f", {len(dataset.y_validation):,} validation{unused}"
    print(
        f"Found in {config['data'] or name}:",
        f"  classes    {len(classes)}, with their training examples: {', '.join(listed)}",
        f"  examples   {sizes}",
        f"  tasks      {_tasks(stream)}",
        f"  inputs     shape {stream.spec.inputs.shape}, {_scaling(stream)}",
        sep="\n",
        flush=True,
    )


def _tell_of_text(config: Config, stream: data.Stream) -> None:
    sizes: dict[int, int] = {}
    for tasks in filter(None, (stream.train, stream.anchored)):
        for owners, size in zip(np.asarray(tasks._owners), tasks.sizes, strict=True):
            sizes |= dict(zip(*np.unique(owners[:size], return_counts=True), strict=True))
    rows = [["", "task", "", "training", "test", "passes a stage"]]
    met = (config["steps"] or 0) * np.mean(config["batch_size"])
    for task, (name,) in enumerate(stream.classes):
        role = "" if stream.trained[:, task].any() else "anchored" if task in sizes else "evaluated"
        passes = "" if role else f"{met / sizes[task] or config['epochs'] or 1:,.2f}"
        counts = sizes.get(task, 0), stream.test.sizes[task]
        rows.append(["", name, role, *(f"{n:,}" for n in counts), passes])
    unit = f"sequences of {config['context']:,} tokens, from a vocabulary of {stream.num_classes:,}"
    print(f"Found in {config['data']}, in {unit}:", aligned(rows, 3), sep="\n", flush=True)


def _tasks(stream: data.Stream) -> str:
    if len(stream.classes) == 1:
        return "1, so nothing can be forgotten. --benchmark permuted-custom makes several"
    sizes = dict.fromkeys(str(len(classes)) for classes in stream.classes)
    return f"{len(stream.classes)}, of {' or '.join(sizes)} classes"


def _scaling(stream: data.Stream) -> str:
    source = stream.train._source
    if source.scale is None or source.shift is None:
        return "not scaled"
    if source.scale.size > 1 and len(stream.spec.inputs.shape) == 1:
        return "scaled by column to mean 0 and deviation 1"
    mean, deviation = (
        ", ".join(f"{x + 0.0:.4g}" for x in np.ravel(values)[:4])
        for values in (-source.shift / source.scale, 1 / source.scale)
    )
    how = "by channel" if source.scale.size > 1 else "all alike"
    return f"scaled {how}: less {mean}, and divided by {deviation}"
