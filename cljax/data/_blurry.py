"""Streams whose classes fade in and out, with no clean cut between tasks."""

import dataclasses
from typing import Any

import numpy as np

from cljax import checks
from cljax._errors import InputError
from cljax.data._builders import USUAL_TASKS, seeded, shuffled_classes, split, task_count
from cljax.data._dataset import Dataset
from cljax.data._holdout import rows_by_value
from cljax.data._stream import Stream, scaled_by_first_stage, stack_tasks, unstack_tasks

BLURS = ("si", "gaussian")
_EPISODES = 200  # of the Gaussian schedule


def blurry(
    dataset: Dataset,
    num_tasks: int = USUAL_TASKS,
    *,
    blur: str = "si",
    disjoint_share: float = 0.5,
    blurred_share: float = 0.1,
    blur_width: float = 0.05,
    seed: int = 0,
    **options: Any,
) -> Stream:
    """A Class-IL stream in which a stage also has examples of other tasks' classes.

    The classes are shuffled, and each has one home, on whose test set it is scored. Every training
    example comes once. Train on it with `boundaries=False`.

    - "si" is Si-Blurry (Moon et al., 2023). The disjoint classes and the others are each dealt to
      tasks at random cuts. Some of the others' examples are then dealt evenly to all stages. A task
      that would have no class takes one from the largest.
    - "gaussian" (Shanahan et al., 2021) has 200 episodes. Classes peak at even intervals, and each
      joins an episode with the probability exp(−(time − peak)² / (2 · blur_width²)). Its examples
      are dealt evenly to those that it joined. Stages only say when to evaluate.

    Args:
      dataset: The examples.
      num_tasks: How many tasks, and stages. The default is that of `split`.
      blur: One of the two above.
      disjoint_share: For "si": of the classes, those that stay at home.
      blurred_share: For "si": of the other classes' examples, those that are dealt to all stages.
      blur_width: For "gaussian": as a share of the whole stream.
      seed: Decides all of it.
      **options: `validation`, `per_class`, `normalize` and `dtype`, as in `split`.
    """
    checks.choice("blur", blur, BLURS)
    checks.count("num_tasks", num_tasks)
    checks.number("disjoint_share", disjoint_share, most=1)
    checks.number("blurred_share", blurred_share, most=1)
    checks.number("blur_width", blur_width, positive=True)
    if (scenario := options.pop("scenario", "class")) != "class":
        raise InputError(f"A blurry stream's scenario is class, not {scenario}.")
    order, rng = shuffled_classes(dataset, seed), seeded(seed, 4)
    num_tasks = task_count(num_tasks, len(order), "class")
    if num_tasks > len(order):
        raise InputError(
            f"{len(order)} classes cannot be split into {num_tasks} tasks. Choose fewer."
        )
    places, disjoint = np.arange(len(order)), round(disjoint_share * len(order))
    homes = (2 * places + 1) * num_tasks // (2 * len(order))
    if blur == "si":
        homes = _random_homes([disjoint, len(order) - disjoint], num_tasks, rng)
    by_home = np.argsort(homes, stable=True)
    counts = np.bincount(homes).tolist()
    stream = split(dataset, counts, class_order=order[by_home].tolist(), seed=seed, **options)

    examples = rng.permutation(np.concatenate(unstack_tasks(stream.train), 1), 1)
    if blur == "si":
        free = np.flatnonzero(by_home[examples[0]] >= disjoint)
        moved = rng.permutation(free)[: round(blurred_share * len(free))]
        examples[1, moved] = np.arange(len(moved)) % num_tasks
    else:
        episodes = _episodes(examples[0], len(order), blur_width, rng)
        examples[1] = episodes * num_tasks // _EPISODES
        examples = examples[:, np.lexsort((rng.random(len(episodes)), episodes))]
    stages = [examples[:, own] for own in rows_by_value(examples[1], num_tasks)]
    if empty := [task for task, own in enumerate(stages) if not own.size]:
        raise InputError(f"Stage {empty[0]} has drawn no example. Choose fewer tasks.")
    train = stack_tasks(stages, stream.train._source)
    stream = dataclasses.replace(stream, train=train, ordered=blur == "gaussian")
    return scaled_by_first_stage(stream)


def _random_homes(groups: list[int], tasks: int, rng: np.random.Generator) -> np.ndarray:
    """The task of each class, group after group."""
    cuts = [np.sort(rng.integers(0, size + 1, tasks - 1)) for size in groups]
    pairs = zip(cuts, groups, strict=True)
    homes = np.concatenate([np.searchsorted(own, range(size), "right") for own, size in pairs])
    for empty in np.setdiff1d(range(tasks), homes):
        homes[np.argmax(homes == np.bincount(homes).argmax())] = empty
    return homes


def _episodes(
    labels: np.ndarray, classes: int, width: float, rng: np.random.Generator
) -> np.ndarray:
    """Each example's. A class that joins none by chance joins the nearest."""
    times, found = (np.arange(_EPISODES) + 0.5) / _EPISODES, np.zeros_like(labels)
    for label, own in enumerate(rows_by_value(labels, classes)):
        away = times - (label + 0.5) / classes
        joined = np.flatnonzero(rng.random(_EPISODES) < np.exp(-((away / width) ** 2) / 2))
        found[own] = np.resize(
            rng.permutation(joined) if len(joined) else abs(away).argmin(), len(own)
        )
    return found
