"""What `run` tells its caller on the way: failures, warnings and numbers to log."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from cljax.data import Stream
from cljax.data._problem import MAE, MSE
from cljax.training._doubts import named_tasks
from cljax.training._evaluate import Scores
from cljax.training._outcomes import Outcome
from cljax.training._result import Result
from cljax.training._stage import Stages

LOW_CONVERGENCE = 0.9


class DivergenceError(ArithmeticError):
    """Raised by `run` when a loss or an output becomes NaN or infinite.

    Attributes:
      result: The finished stages, and the state after them.
    """

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


class ConvergenceWarning(UserWarning):
    """Warns that a method such as EFC reached an equilibrium on under 90% of a stage's examples."""


class Logger:
    """Gives `log` means over the seeds, at steps that count through the whole run."""

    def __init__(self, log: Callable[[dict[str, float], int], Any], stages: Stages) -> None:
        self._log, self._starts = log, np.cumsum([0, *stages.totals]).tolist()
        plan = stages.plan
        self._trained = None if plan.is_limited else np.logical_or.accumulate(plan.trained)

    def steps(self, stage: int, step: int, before: Any, after: Any) -> None:
        """`before` and `after` are the stage's totals and its number of examples."""
        count = (after[1] - before[1]).sum()
        means = {k: float((total - before[0][k]).sum() / count) for k, total in after[0].items()}
        self._log(means, self._starts[stage] + step)

    def stage(self, stage: int, last: Outcome, scores: Scores) -> None:
        means = {name: np.mean(by_seed, 0) for name, by_seed in scores.items()}
        means = {name: x for name, x in means.items() if name not in (MAE, MSE)}
        if self._trained is None:
            values = {"learning_accuracy": float(np.mean(last.learning_accuracy))}
        else:
            values = {f"{k}/task_{i}": float(x) for k in means for i, x in enumerate(means[k])}
            values["average_accuracy"] = float(means["accuracy"][self._trained[stage]].mean())
        if last.scored is not None:
            values["online_accuracy"] = float(last.info["online_accuracy"].mean())
        self._log(values, self._starts[stage + 1])


def stage_name(stream: Stream, stage: int) -> str:
    tasks = stream.schedule[stage]
    name = named_tasks(tasks)
    return name if tasks == (stage,) else f"{name} (stage {stage})"


def divergence(
    last: Outcome, seeds: list[int], stream: Stream, stage: int, total: int, state: Any, moved: bool
) -> str:
    """`moved` says whether the stage changed any of the `state`'s parameters.

    The state of a mechanism that solves for its outputs may say `why_not_finite()` itself.
    """
    i = int(np.where(last.failed_at < 0, total + 1, last.failed_at).argmin())
    step = int(last.failed_at[i])
    what = f"loss at step {step}" if step < total else f"output after step {total - 1}, the last,"
    solving = [x for x in getattr(state, "mechanisms", {}).values() if hasattr(x, "why_not_finite")]
    if solving and step >= total:
        advice = solving[0].why_not_finite()
    elif stage == step == 0 < total:
        advice = "No step came before it, so check the inputs' scale, the model and the loss."
    elif moved:
        advice = "Try a lower learning rate or a weaker penalty."
    else:
        advice = "No weight has moved, so check the inputs' scale and the method's own settings."
    where = stage_name(stream, stage)
    return f"With seed {seeds[i]}, the {what} of {where} is NaN or infinite. {advice}"


def warn_of_low_convergence(last: Outcome, seeds: list[int], stream: Stream, stage: int) -> None:
    """Warns for any method that reports the share of its examples that "converged"."""
    share = last.info.get("converged")
    if share is not None and share.min() < LOW_CONVERGENCE:
        warnings.warn(
            f"With seed {seeds[share.argmin()]}, only {share.min():.0%} of the examples of "
            f"{stage_name(stream, stage)} reached an equilibrium, and the rest taught nothing. "
            "Try damping or more max_steps, or gentler dynamics.",
            ConvergenceWarning,
            stacklevel=4,
        )
