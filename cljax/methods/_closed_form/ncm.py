"""The nearest class mean, or SimpleCIL (Zhou et al., 2023, arXiv:2303.07338)."""

import jax

from cljax._arrays import exact_matmul, unit_rows
from cljax._types import Params
from cljax.data import Spec, Task
from cljax.methods._closed_form.entries import WITHOUT_TRAINING
from cljax.methods._core import Context, Entry, Mechanism
from cljax.methods.parts._features import features_of, hold_statistics, sum_over_task, zero_means
from cljax.models import Output


def ncm() -> Mechanism:
    """Predicts the class whose mean feature has the largest cosine with the example's.

    The means are of raw features, taken in one pass at each task's end. Features must not drift
    afterwards: use `models.identity` or a frozen network.
    """

    def init(spec: Spec, context: Context) -> jax.Array:
        return zero_means("ncm", spec, context)

    def end_task(sums: jax.Array, task: Task, context: Context) -> tuple[jax.Array, Params]:
        new = sum_over_task("ncm", lambda examples: examples.sums(len(sums)), task, context)
        return sums + new, context.params

    def readout(sums: jax.Array, output: Output, context: Context) -> jax.Array:
        return exact_matmul(unit_rows(features_of("ncm", output)), unit_rows(sums).T)

    return Mechanism(
        "ncm",
        init=init,
        trainable=hold_statistics,
        end_task=end_task,
        readout=readout,
        needs_classes=True,
    )


ENTRIES = [
    Entry(
        "ncm",
        "the nearest class mean, by cosine",
        ncm,
        defaults=WITHOUT_TRAINING,
        small={"model": "mlp"},
    )
]
