"""A whole continual run as one pure function."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from cljax.data import Stream
from cljax.methods import Method
from cljax.methods._core.frozen import join_frozen, split_frozen
from cljax.training._monitor import Monitor
from cljax.training._result import Result
from cljax.training._stage import Outcome, Progress, Shared, Stages

_SHORT = 32  # turns of a loop that is not worth nesting


def train(
    method: Method,
    stream: Stream,
    key: jax.Array,
    *,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int | Sequence[int] = 128,
    evaluate_on: str = "test",
    monitor: Monitor | None = None,
    state: Any = None,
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
      batch_size: New examples in a step, or one number for each stage. Each change compiles anew.
      evaluate_on: "test" or "validation".
      monitor: What to evaluate within stages. It has no effect on training.
      state: To start from, in place of `method.init`'s. A gradient reaches its parameters. If it
        has frozen weights they are used, and the result's state keeps them.
    """
    stages = Stages(method, stream, epochs, steps, batch_size, evaluate_on, monitor)
    given_frozen = split_frozen(state)[1]
    state, frozen = stages.init(key, stream, state)
    shared = Shared(stream, frozen)
    first, outcomes = stages.evaluate(state, shared), []
    for _, alike in itertools.groupby(range(len(stream.train)), stages.batch_sizes.__getitem__):
        state, outcome = _scan_stages(stages, shared, key, state, list(alike))
        outcomes.append(outcome)
    state = join_frozen(state, given_frozen)
    return stages.result(state, first, jax.tree.map(lambda *xs: jnp.concatenate(xs), *outcomes))


def _scan_stages(
    stages: Stages, shared: Shared, key: jax.Array, state: Any, numbers: list[int]
) -> tuple[Any, Outcome]:
    """Stages that share a batch size share one compiled loop."""
    batch_size = stages.batch_sizes[numbers[0]]
    lengths = [(stages.per_epoch[i], stages.totals[i]) for i in numbers]
    most_steps = max(min(length) for length in lengths)
    most_epochs = max(-(-total // epoch) for epoch, total in lengths)
    whole = most_epochs * most_steps
    ragged = any(min(epoch, total) != most_steps or total != whole for epoch, total in lengths)

    def one_stage(state: Any, turn: jax.Array) -> tuple[Any, Outcome]:
        stage = numbers[0] + turn
        task, (per_epoch, total) = shared.stream.train[stage], stages.length(stage)

        def one_epoch(progress: Progress, epoch: jax.Array) -> tuple[Progress, None]:
            order = stages.shuffle(key, task, stage, epoch)

            def one_step(progress: Progress, i: jax.Array) -> tuple[Progress, None]:
                n = epoch * per_epoch + i

                def step(progress: Progress) -> Progress:
                    batch = task.batch(stages.places(stage, n, batch_size), order)
                    return stages.step(progress, key, shared, stage, batch, n)

                if not ragged:
                    return step(progress), None
                due = (i < per_epoch) & (n < total)
                return jax.lax.cond(due, step, lambda progress: progress, progress), None

            return _nested(one_step, progress, most_steps), None

        progress = _nested(one_epoch, stages.begin(state, key, shared, stage), most_epochs)
        state = stages.end(progress, key, shared, stage)
        return state, stages.outcome(progress, stages.evaluate(state, shared), stage)

    return _scan(one_stage, state, len(numbers))


def _scan(body: Any, carry: Any, length: int) -> tuple[Any, Any]:
    """A gradient keeps one state for each turn of a loop in progress, and recomputes the rest."""
    turns = jnp.arange(length, dtype=jnp.int32)
    return jax.lax.scan(jax.checkpoint(body, prevent_cse=False), carry, turns)


def _nested(body: Any, carry: Any, length: int) -> Any:
    """As two loops, so that a gradient keeps about 2 √length states, for one more forward pass."""
    if length <= _SHORT:
        return _scan(body, carry, length)[0]
    root = math.isqrt(length)
    inner = next((n for n in range(root, root // 3, -1) if length % n == 0), root)

    def block(carry: Any, number: jax.Array) -> tuple[Any, None]:
        def turn(carry: Any, i: jax.Array) -> tuple[Any, None]:
            i += number * inner
            if length % inner == 0:
                return body(carry, i)
            return jax.lax.cond(i < length, body, lambda carry, _: (carry, None), carry, i)

        return _scan(turn, carry, inner)

    return _scan(block, carry, -(-length // inner))[0]
