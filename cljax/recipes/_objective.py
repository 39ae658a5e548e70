"""A sweep's objective, written as a sum of metrics."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import jax

from cljax import checks, training
from cljax._errors import InputError
from cljax.recipes._measure import measure

_TERM = re.compile(r"\s*([+-])\s*(?:(\d*\.?\d+(?:e-?\d+)?)\s*\*\s*)?([A-Za-z_][\w.]*)\s*")
_COSTS = (
    "forgetting",
    "windowed_forgetting",
    "final_loss",
    "gap_height",
    "gap_area",
    "gap_width",
    "gap_time_to_recover",
    "perplexity",
    "average_loss",
    "loss_forgetting",
    "untrained_loss_rise",
    "loss_gap_height",
    "loss_gap_area",
    "mae",
    "rmse",
    "online_mae",
    "online_rmse",
)


def parse(objective: str) -> list[tuple[float, str]]:
    """Each metric with its weight. One that is a cost, and stands alone, is negated."""
    text = objective.strip().replace("−", "-")
    if not text.startswith(("+", "-")):
        text = ("-" if text in _COSTS else "+") + text
    if _TERM.sub("", text):
        raise InputError(
            "The objective must be a sum of metrics, such as 'average_accuracy - 2 * gap_height', "
            f"got {objective!r}."
        )
    return [(float(sign + (weight or "1")), name) for sign, weight, name in _TERM.findall(text)]


def make_objective(
    objective: str, config: Mapping[str, Any]
) -> Callable[[training.Result], jax.Array]:
    terms = parse(objective)

    def score(result: training.Result) -> Any:
        values = measure(config, result)
        for _, name in terms:
            if name not in values:
                error = checks.unknown("metric", name, values)
                hint = " The gap's need eval_every or eval_around." if result.curves is None else ""
                raise InputError(f"{error}{hint}")
        return sum(weight * values[name] for weight, name in terms)

    return score
