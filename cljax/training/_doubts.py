"""Reasons why a stream's accuracies may mean nothing, whatever is trained on it."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from cljax.data import Stream
from cljax.training._evaluate import held_out


def stream_doubts(stream: Stream, evaluate_on: str) -> list[str]:
    if not stream.problem.has_classes:
        return []
    tasks, doubts = held_out(stream, evaluate_on), class_doubts(stream.outputs, stream.scenario)
    pairs = zip(jax.device_get(tasks._labels), stream.outputs, strict=True)
    if narrow := [t for t, (y, own) in enumerate(pairs) if len(np.unique(y)) == 1 < len(own)]:
        doubts.append(
            f"The {evaluate_on} examples of {named_tasks(narrow, 'each of ')} are all of one "
            "class, so a constant answer can score 100%."
        )
    return doubts


def class_doubts(classes: Sequence[Sequence[Any]], scenario: str) -> list[str]:
    """A task's one class still competes with the other tasks' in Class-IL."""
    alone = [task for task, own in enumerate(classes) if len(own) == 1]
    if not alone or (scenario == "class" and len(set().union(*classes)) > 1):
        return []
    return [
        f"There is only one class in {named_tasks(alone, 'each of ')}, so a constant answer "
        "scores 100% there without learning. Use fewer tasks, or Class-IL."
    ]


def warn_of_stream(stream: Stream, evaluate_on: str) -> None:
    for doubt in stream_doubts(stream, evaluate_on):
        warnings.warn(doubt, stacklevel=3)


def named_tasks(tasks: Sequence[int], before_many: str = "", most: int = 5) -> str:
    """Names tasks by their numbers, or if they are many by their count."""
    if len(tasks) > most:
        return f"{before_many}{len(tasks)} tasks"
    return f"task{'s' * (len(tasks) > 1)} {', '.join(map(str, tasks))}"
