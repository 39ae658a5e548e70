"""What a config asks to have evaluated during training, and the metrics that follow."""

import re
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from cljax import losses, training
from cljax._errors import InputError
from cljax.data import Batch
from cljax.metrics import Gap, top_k_accuracy
from cljax.metrics._gap import check_options
from cljax.recipes._plugins import load_function
from cljax.recipes._sections import EvaluationSettings
from cljax.recipes._setting import split_names


def make_monitor(config: Mapping[str, Any], record: Any) -> training.Monitor | None:
    s = EvaluationSettings.of(config)
    check_options(s.gap_window, s.gap_smoothing)
    if all(
        x is None for x in (s.eval_every, s.eval_around, s.eval_examples, s.eval_metrics, record)
    ):
        return None
    names = split_names(s.eval_metrics)
    metrics = dict(map(_metric, names))
    if len(metrics) < len(names):
        raise InputError(f"Each of eval_metrics needs a name of its own, got {', '.join(names)}.")
    return training.Monitor(
        every=s.eval_every,
        around=0 if s.eval_around is None else s.eval_around,
        examples=s.eval_examples,
        future=bool(s.eval_future),
        metrics=metrics,
        record=record,
    )


def measure(config: Mapping[str, Any], result: training.Result) -> dict[str, jax.Array]:
    """Computes every metric of a finished run by name, as the command reports them.

    They are `Result.metrics`, and if the run has curves also `Curves.metrics`, with the config's
    `gap_window` and `gap_smoothing`.
    """
    return measure_with_gaps(result, config["gap_window"], config["gap_smoothing"])[0]


def measure_with_gaps(
    result: training.Result, window: int | None, smoothing: int
) -> tuple[dict[str, jax.Array], Gap | None]:
    if result.curves is None:
        return result.metrics, None
    gaps = result.curves.gaps(window, smoothing)
    return result.metrics | result.curves._summarise(gaps, window, smoothing), gaps


def _metric(name: str) -> tuple[str, Any]:
    if name == "loss":
        return name, _loss
    if top := re.fullmatch("top([1-9][0-9]*)", name):
        return name, lambda logits, batch: top_k_accuracy(logits, batch.labels, int(top[1]))
    if ":" not in name:
        raise InputError(f"eval_metrics takes loss, top5 or MODULE:FUNCTION, got {name!r}.")
    return name.partition(":")[2], load_function("metric", name)


def _loss(logits: jax.Array, batch: Batch) -> jax.Array:
    """NaN for a class that cannot be predicted yet."""
    masked = losses.mask_logits(logits, jnp.array(False))
    return losses.cross_entropy(logits, batch.labels, logits != masked)
