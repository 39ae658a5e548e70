"""How a model fares on the examples that it holds out, before and after a task."""

from typing import TypeAlias

import numpy as np

from cljax._predictor.history import HeldOut
from cljax._predictor.predictor import Predictor

Scores: TypeAlias = dict[str, dict[str, float]]  # by group of examples, and then by name


def held_out_scores(before: Predictor, after: Predictor) -> Scores:
    """Scores old and new classes apart, or a regression's earlier tasks and its latest."""
    if (held := after.history.held) is None:
        return {}
    in_the_latest = held.tasks == after.tasks - 1
    if after.settings.is_regression:
        groups = {"earlier tasks": ~in_the_latest, "this task": in_the_latest}
        could_predict = np.full(len(held.y), before.state is not None)
    else:
        could_predict = held.y < len(before.labels)
        groups = {"old classes": could_predict, "new classes": ~could_predict}
    if after.settings.config["scenario"] == "task":
        could_predict = could_predict & ~in_the_latest
    scores: Scores = {}
    for name, rows in groups.items():
        if rows.any():
            earlier = _measure(before, held.take(rows)) if could_predict[rows].all() else {}
            scores[name] = {"examples": int(rows.sum())}
            scores[name] |= {f"{metric} before": value for metric, value in earlier.items()}
            scores[name] |= _measure(after, held.take(rows))
    return scores


def _measure(model: Predictor, held: HeldOut) -> dict[str, float]:
    scores = model.scores_of(held.x, held.tasks)
    if not model.settings.is_regression:
        return {"accuracy": float(np.mean(scores.argmax(1) == held.y))}
    errors = abs(scores.reshape(held.y.shape) - held.y)
    return {"MAE": float(errors.mean()), "RMSE": float(np.mean(errors**2) ** 0.5)}
