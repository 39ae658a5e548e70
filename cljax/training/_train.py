"""A whole continual run as one pure function."""

from typing import Any

import jax
import jax.numpy as jnp

from cljax.data import Stream
from cljax.methods import Method
from cljax.training._result import Failure, Result
from cljax.training._stage import Outcome, Progress, Stages


def train(
    method: Method,
    stream: Stream,
    key: jax.Array,
    *,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int = 128,
    evaluate_on: str = "test",
) -> Result:
    """Trains on each stage in turn, and evaluates every task after each.

    It can sit under `jit`, `vmap` and `grad`, and the method may be built from traced numbers. A
    loss that stops being finite raises nothing: read `Result.failure`.

    Args:
      method: What to train.
      stream: What to train on.
      key: Decides the initial state and the order of the examples.
      epochs: Passes over each stage's examples; 1 by default. The last batch of each is masked.
      steps: Instead of `epochs`, the number of steps in each stage.
      batch_size: New examples in a step.
      evaluate_on: "test" or "validation".
    """
    stages = Stages(method, stream, epochs, steps, batch_size, evaluate_on)
    lengths = [stages.length(size) for size in stream.train.sizes]
    most_steps = max(min(length) for length in lengths)
    most_epochs = max(-(-total // epoch) for epoch, total in lengths)
    ragged = any(epoch != most_steps or total != most_epochs * epoch for epoch, total in lengths)

    def one_stage(state: Any, stage: jax.Array) -> tuple[Any, Outcome]:
        task = stream.train[stage]
        per_epoch, total = stages.length(task.size)

        def one_epoch(progress: Progress, epoch: jax.Array) -> tuple[Progress, None]:
            order = stages.shuffle(key, task, stage, epoch)

            def one_step(progress: Progress, i: jax.Array) -> tuple[Progress, None]:
                n = epoch * per_epoch + i

                def step(progress: Progress) -> Progress:
                    return stages.step(progress, key, task, stage, order, n)

                if not ragged:
                    return step(progress), None
                due = (i < per_epoch) & (n < total)
                return jax.lax.cond(due, step, lambda progress: progress, progress), None

            return _scan(one_step, progress, most_steps)

        progress, _ = _scan(one_epoch, stages.begin(state, key, stream, stage), most_epochs)
        state = stages.end(progress, key, stream, stage)
        return state, stages.outcome(progress, stages.evaluate(state, stream), task.size)

    state = stages.init(key, stream)
    initial = stages.evaluate(state, stream)
    state, outcomes = _scan(one_stage, state, len(lengths))
    return assemble(stages, state, initial, outcomes)


def assemble(stages: Stages, state: Any, initial: jax.Array, outcomes: Outcome) -> Result:
    """One seed's result, from its stages' stacked outcomes."""
    failed = jnp.cumsum(outcomes.failed_at >= 0) > 0
    first = jnp.argmax(failed).astype(jnp.int32)
    failure = Failure(jnp.where(failed[-1], first, -1), outcomes.failed_at[first])
    accuracy = jnp.where(failed[:, None], jnp.nan, outcomes.accuracy)
    return Result(state, accuracy, initial, outcomes.info, failure, stages.trained)


def _scan(body: Any, carry: Any, length: int) -> tuple[Any, Any]:
    """A gradient keeps one state for each turn of a loop in progress, and recomputes the rest."""
    turns = jnp.arange(length, dtype=jnp.int32)
    return jax.lax.scan(jax.checkpoint(body, prevent_cse=False), carry, turns)
