"""Distances between networks as functions (Benjamin, Rolnick & Kording, 2019, arXiv:1805.08289).

A network is given by its outputs on a sample, [example, ...]. The paper's are softmax
probabilities. With d_i the Euclidean distance between two networks' outputs for example i, `kind`
is "l2" for √(mean d_i²), "squared" for mean d_i², or "mean" for mean d_i.
"""

from cljax.function_space._distance import (
    KINDS,
    MEASURES,
    Distance,
    beyond_rounding,
    distance,
    linearized_distance,
    memory_penalty,
)
from cljax.function_space._trajectory import mds, pairwise_distances, pairwise_parameter_distances

__all__ = [
    "KINDS",
    "MEASURES",
    "Distance",
    "beyond_rounding",
    "distance",
    "linearized_distance",
    "mds",
    "memory_penalty",
    "pairwise_distances",
    "pairwise_parameter_distances",
]
