"""What a config asks to have evaluated during training, and the metrics that follow."""

import pkgutil
from collections.abc import Mapping
from typing import Any

import jax

from cljax import losses, training
from cljax._errors import InputError
from cljax.data import Batch
from cljax.metrics._gap import check_options


def make_monitor(config: Mapping[str, Any], record: Any) -> training.Monitor | None:
    check_options(config["gap_window"], config["gap_smoothing"])
    given = {name: config[f"eval_{name}"] for name in ("every", "around", "examples", "metrics")}
    given = {name: value for name, value in given.items() if value is not None}
    if not given and record is None:
        if config["eval_future"] or config["gap_window"]:
            raise InputError("eval_future and gap_window need eval_every or eval_around.")
        return None
    names = given.pop("metrics", [])
    names = names if isinstance(names, list | tuple) else str(names).split(",")
    metrics = dict(_metric(str(name).strip()) for name in names)
    if len(metrics) < len(names):
        raise InputError(f"Each of eval_metrics needs a name of its own, got {', '.join(names)}.")
    return training.Monitor(**given, future=config["eval_future"], metrics=metrics, record=record)


def measure(config: Mapping[str, Any], result: training.Result) -> dict[str, jax.Array]:
    """Every metric of a run by name, with those of its curves if it has any."""
    if result.curves is None:
        return result.metrics
    return result.metrics | result.curves.metrics(config["gap_window"], config["gap_smoothing"])


def _metric(name: str) -> tuple[str, Any]:
    if name == "loss":
        return name, _loss
    if ":" not in name:
        raise InputError(f"eval_metrics takes loss or MODULE:FUNCTION, got {name!r}.")
    try:
        return name.partition(":")[2], pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import the metric {name!r}: {error}.") from None


def _loss(logits: jax.Array, batch: Batch) -> jax.Array:
    return losses.cross_entropy(logits, batch.labels)
