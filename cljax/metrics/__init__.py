"""Summaries of accuracy: of its matrix after each stage, and of its curves in between.

`accuracy[..., s, t]` is the accuracy on task t after stage s of training, or at evaluation s of a
curve. Leading axes, such as seeds, are kept. Stage s is taken to train task s. Where tasks come
back or share a stage, pass `trained`: `trained[s, t]` says whether stage s trained on task t (a
stream's `trained`). A metric that no task qualifies for is NaN.
"""

from cljax.metrics._gap import Gap, gap
from cljax.metrics._matrix import (
    anytime_accuracy,
    average_accuracy,
    average_incremental_accuracy,
    backward_transfer,
    forgetting,
    forward_transfer,
    mean_and_std,
    pooled_accuracy,
)
from cljax.metrics._predictions import top_k_accuracy
from cljax.metrics._rank import effective_rank
from cljax.metrics._worst_case import (
    min_accuracy,
    windowed_forgetting,
    windowed_plasticity,
    worst_case_accuracy,
)

__all__ = [
    "Gap",
    "anytime_accuracy",
    "average_accuracy",
    "average_incremental_accuracy",
    "backward_transfer",
    "effective_rank",
    "forgetting",
    "forward_transfer",
    "gap",
    "mean_and_std",
    "min_accuracy",
    "pooled_accuracy",
    "top_k_accuracy",
    "windowed_forgetting",
    "windowed_plasticity",
    "worst_case_accuracy",
]
