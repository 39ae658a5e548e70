"""The settings that say what is measured, and when."""

import dataclasses
from typing import Any

from cljax.methods._core import Condition
from cljax.recipes._sections.model import HAS_WEIGHTS
from cljax.recipes._sections.section import Section, setting


def _any_given(*names: str) -> Condition:
    return " or ".join(names), lambda config: any(config[name] is not None for name in names)


_WITHIN_STAGES = _any_given("eval_every", "eval_around")
_CURVES = _any_given("eval_every", "eval_around", "eval_examples", "eval_metrics", "trajectory")


@dataclasses.dataclass(frozen=True)
class EvaluationSettings(Section):
    group = "evaluation"

    evaluate_on: str = setting(
        "test",
        "the examples that accuracy is measured on: test or validation",
        choices=("test", "validation"),
    )
    eval_tasks: str = setting(
        "all",
        "what is evaluated after a stage: all tasks, or current, with all only at the end",
        choices=("all", "current"),
    )
    eval_stages: int = setting(
        1, "evaluate all tasks only after every so many stages, and after the last"
    )
    eval_online: bool | None = setting(
        None, "score each batch before it is learnt; by default if there are no boundaries"
    )
    eval_plasticity: int | None = setting(
        None,
        "measure dead units, effective rank and weight size on so many examples of a task",
        HAS_WEIGHTS,
    )
    eval_every: int | None = setting(None, "evaluate after every so many steps")
    eval_around: Any = setting(
        None,
        "evaluate after each step this near a change of task: N, or BEFORE,AFTER",
        ("an eval_every above 1", lambda c: c["eval_every"] != 1),
    )
    eval_examples: int | None = setting(
        None, "measure the curves on a fixed subset of so many examples of each task"
    )
    eval_future: bool | None = setting(
        False, "measure the curves on the tasks that have not begun too", _WITHIN_STAGES
    )
    eval_metrics: str | list[str] | None = setting(
        None,
        "more curves beside accuracy: loss, top5 or MODULE:FUNCTION, joined by commas",
        imports=True,
    )
    confusion: bool = setting(False, "count the final predictions for each label")
    trajectory: int | None = setting(
        None,
        "keep the weights at each evaluation, and the outputs on so many examples of each task",
    )
    gap_window: int | None = setting(
        None, "steps after a change of task in which the stability gap is measured", _CURVES
    )
    gap_smoothing: int = setting(
        1,
        "an odd number of steps over which a curve is averaged to measure its gap",
        _WITHIN_STAGES,
    )
