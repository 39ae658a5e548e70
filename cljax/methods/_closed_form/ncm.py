"""The nearest class mean, or SimpleCIL (Zhou et al., 2023, arXiv:2303.07338)."""

import jax

from cljax.data import Spec, Task
from cljax.methods import Context, Entry, Mechanism
from cljax.methods.parts import (
    WITHOUT_TRAINING,
    drifting_features,
    exact_matmul,
    features_of,
    hold_statistics,
    sum_over_features,
    unit_rows,
    zero_means,
)
from cljax.models import Output


def ncm() -> Mechanism:
    """Predicts the class whose mean feature has the largest cosine with the example's.

    The means are of raw features, taken in one pass at each task's end. Features must not drift
    afterwards: use `models.identity` or a frozen network.
    """

    def init(spec: Spec, context: Context) -> jax.Array:
        return zero_means("ncm", spec, context)

    def end_task(sums: jax.Array, task: Task, context: Context) -> jax.Array:
        new = sum_over_features("ncm", lambda examples: examples.sums(len(sums)), task, context)
        return sums + new

    def readout(sums: jax.Array, output: Output, context: Context) -> jax.Array:
        return exact_matmul(unit_rows(features_of("ncm", output)), unit_rows(sums).T)

    return Mechanism(
        "ncm",
        init=init,
        statistics=hold_statistics,
        end_task=end_task,
        readout=readout,
        needs_classes=True,
        takes_weights=False,
    )


ENTRIES = [
    Entry(
        "ncm",
        "the nearest class mean, by cosine",
        ncm,
        defaults=WITHOUT_TRAINING,
        doubts=drifting_features("ncm"),
        small={"model": "mlp"},
    )
]
