"""What the stages of a run measure, and the `Result` that is made of it."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax._arrays import nans_like, select
from cljax.data import Problem
from cljax.data._problem import MAE, MSE
from cljax.training._evaluate import Scores
from cljax.training._evaluation_plan import EvaluationPlan
from cljax.training._recorder import Reading, Recorder
from cljax.training._result import Failure, Result


class Evaluation(NamedTuple):
    """What is measured at a stage's end, or before any training."""

    scores: Scores  # [task], and NaN unless the plan has all tasks evaluated now
    learning_accuracy: jax.Array  # on the stage's own tasks
    reading: Reading | None  # the monitor's


class Outcome(NamedTuple):
    """What every finished stage adds to the result. Checkpoints know these fields by name."""

    learning_accuracy: jax.Array
    info: dict[str, jax.Array]
    failed_at: jax.Array
    log: Reading | None
    scored: Any = None  # how many examples the online accuracy is of


class History(NamedTuple):
    """All that a run has measured since it began. It is NaN where the run has yet to come."""

    stages: Outcome  # with a leading axis of stages
    matrix: Scores  # [row, task]: a row for each of the plan's `full_stages`


@dataclasses.dataclass(frozen=True, eq=False)
class Summary:
    """Makes one seed's `Result` of its history."""

    plan: EvaluationPlan
    recorder: Recorder | None
    problem: Problem
    evaluate_on: str

    def empty_matrix(self, first: Evaluation) -> Scores:
        return nans_like(first.scores, (len(self.plan.full_stages),))

    def result(self, state: Any, first: Evaluation, history: History, sizes: jax.Array) -> Result:
        """`sizes` counts each task's examples that were scored."""
        plan, outcomes = self.plan, history.stages
        failed = jnp.cumsum(outcomes.failed_at >= 0) > 0
        stage = jnp.argmax(failed).astype(jnp.int32)
        failure = Failure(jnp.where(failed[-1], stage, -1), outcomes.failed_at[stage])
        sound = ~failed[jnp.array(plan.full_stages)]
        matrix = select(sound, history.matrix, nans_like(history.matrix))
        learnt = jnp.where(failed, jnp.nan, outcomes.learning_accuracy)
        curves = None
        if self.recorder and first.reading and outcomes.log:
            curves = self.recorder.curves(first.reading, outcomes.log, failure)
        return Result(
            state=state,
            accuracy=matrix["accuracy"],
            initial_accuracy=first.scores["accuracy"],
            loss=matrix.get("loss"),
            initial_loss=first.scores.get("loss"),
            mae=matrix.get(MAE),
            rmse=jnp.sqrt(matrix[MSE]) if MSE in matrix else None,
            info=outcomes.info,
            failure=failure,
            curves=curves,
            trained=plan.trained,
            evaluate_on=self.evaluate_on,
            sizes=sizes,
            online_examples=outcomes.scored,
            learning_accuracy=learnt if plan.is_limited else None,
            evaluated=plan.full_stages if plan.is_limited else None,
            schedule=plan.schedule if plan.is_limited else None,
            is_sequence=self.problem.is_sequence,
        )
