"""A whole continual run as one pure function."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import checks
from cljax._constants import hoist_constants
from cljax.data import Stream
from cljax.methods import Method
from cljax.training._continuation import aligned, is_misaligned, with_same_room
from cljax.training._evaluate import held_out
from cljax.training._frozen import join_frozen, split_frozen
from cljax.training._monitor import Monitor
from cljax.training._options import Diagnose, Options
from cljax.training._outcomes import History, Outcome
from cljax.training._result import Result
from cljax.training._stage import Constants, Progress, Stages
from cljax.training._tables import TablePlan, plan_tables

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
    horizon: int | None = None,
    boundaries: bool = True,
    shuffle: bool = True,
    eval_online: bool | None = None,
    eval_tasks: str = "all",
    eval_stages: int = 1,
    diagnose: Diagnose | None = None,
) -> Result:
    """Trains a method on each stage of a stream in turn, and evaluates every task after each.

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
        has frozen weights they are used, and the result's state keeps them. Classes that it knows
        by name keep their outputs, and it grows if the model has more. A traced state's names
        cannot be read, so a stream that contradicts them is a failure.
      horizon: Truncates a derivative to each stage's last so many steps, as in `hypergradient`. It
        changes no value.
      boundaries: With False the method gets batches and nothing else. They run on across epochs and
        stages, keys follow the run's step, and every example's task is 0.
      shuffle: False keeps each stage's examples in their order.
      eval_online: Whether each batch is scored before it is learnt, for the "online_accuracy". Only
        a stage's first pass counts. By default it is if there are no boundaries.
      eval_tasks: "current" evaluates only a stage's own tasks, in curves too, and all tasks once
        at the end. Time and memory then grow in proportion to the number of tasks.
      eval_stages: Above 1, all tasks are evaluated after every so many stages and after the last.
        The other stages evaluate their own.
      diagnose: `diagnose(state, task)` gives a dict of arrays for the result's `info`, before each
        stage. See `plasticity`.
    """
    options = Options.among(locals())
    stream, state = with_same_room(method, aligned(stream, state), state, key)
    stages, misaligned = Stages(method, stream, options), is_misaligned(stream, state)
    checks.count("horizon", horizon, optional=True)
    given_frozen = split_frozen(state)[1]
    state, frozen = stages.init(key, stream, state)
    constants = Constants(stream, frozen)
    tables = plan_tables(stages, state, key, constants)
    constants = tables.with_features(stages, state, constants)
    first, outcomes = stages.evaluate(state, constants, -1), []
    carry = state, stages.summary.empty_matrix(first)
    for _, alike in itertools.groupby(range(len(stream.train)), stages.batch_sizes.__getitem__):
        carry, outcome = _scan_stages(stages, tables, constants, key, carry, list(alike), horizon)
        outcomes.append(outcome)
    state, matrix = carry
    every = jax.tree.map(lambda *x: jnp.concatenate(x), *outcomes)
    history = History(every._replace(failed_at=jnp.where(misaligned, 0, every.failed_at)), matrix)
    sizes = held_out(stream, evaluate_on)._own(stages.scored_sizes)
    return stages.summary.result(join_frozen(state, given_frozen), first, history, sizes)


def _scan_stages(
    stages: Stages,
    tables: TablePlan,
    constants: Constants,
    key: jax.Array,
    carry: tuple[Any, Any],
    numbers: list[int],
    horizon: int | None,
) -> tuple[Any, Outcome]:
    """Stages that share a batch size share one compiled loop. It carries a state and scores."""
    stream, batch_size = constants.stream, stages.batch_sizes[numbers[0]]
    truncated = horizon is not None and horizon < max(stages.totals[i] for i in numbers)

    def one_stage(carry: tuple[Any, Any], turn: jax.Array) -> tuple[Any, Outcome]:
        (state, matrix), stage = carry, numbers[0] + turn
        per_epoch, total = stages.batches.length(stream, stage)
        if stages.recorder:  # a stack's shorter members are read to the end, standing still
            total = jnp.array(stages.totals, jnp.int32)[stage]
        order = functools.partial(stages.batches.order, key, stream, stage)
        progress = stages.begin(state, key, constants, stage)
        taught = constants.with_teachers(tables.teach(stages, progress.state, constants, stage))
        loop = _Loop(stages.stepper(key, taught, stage, batch_size), order, per_epoch, total)
        if horizon is not None and truncated:
            progress = _truncated_steps(loop, progress, horizon)
        else:
            progress = _all_steps(loop, progress, _lengths(stages, numbers))
        state = stages.end(progress.state, key, constants, stage)
        last = stages.evaluate(state, constants, stage)
        rows = {name: x.at[stages.plan.row_of(stage)] for name, x in matrix.items()}
        if_due: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}
        matrix = {name: row.set(last.scores[name], **if_due) for name, row in rows.items()}
        return (state, matrix), stages.outcome(progress, last, stage)

    return _scan(one_stage, carry, len(numbers))


class _Loop(NamedTuple):
    """One stage's steps."""

    step: Callable[[Progress, Any, jax.Array], Progress]  # takes an order, and its number
    shuffle: Callable[[jax.Array], Any]  # an epoch's order
    per_epoch: jax.Array
    total: jax.Array


def _lengths(stages: Stages, numbers: list[int]) -> list[tuple[int, int]]:
    """Lists every pair of `per_epoch` and `total` that a loop over these stages may meet."""
    totals = [stages.totals] * len(stages.batches.totals)
    members = zip(
        stages.batches.per_epoch,
        totals if stages.recorder else stages.batches.totals,
        strict=True,
    )
    return [(per_epoch[i], total[i]) for per_epoch, total in members for i in numbers]


def _all_steps(loop: _Loop, progress: Progress, lengths: list[tuple[int, int]]) -> Progress:
    most_steps = max(min(length) for length in lengths)
    most_epochs = max(-(-total // epoch) for epoch, total in lengths)
    whole = most_epochs * most_steps
    ragged = any(min(epoch, total) != most_steps or total != whole for epoch, total in lengths)

    def one_epoch(progress: Progress, epoch: jax.Array) -> tuple[Progress, None]:
        order = loop.shuffle(epoch)

        def one_step(progress: Progress, i: jax.Array) -> tuple[Progress, None]:
            n = epoch * loop.per_epoch + i
            if not ragged:
                return loop.step(progress, order, n), None
            return _step_if((i < loop.per_epoch) & (n < loop.total), loop, progress, order, n), None

        return _nested(one_step, progress, most_steps), None

    return _nested(one_epoch, progress, most_epochs)


def _truncated_steps(loop: _Loop, progress: Progress, horizon: int) -> Progress:
    """Takes all steps. A derivative passes over all but the last few as over a constant shift."""
    cut = jnp.maximum(loop.total - horizon, 0)

    def early(progress: Progress) -> Progress:
        def one_epoch(epoch: jax.Array, progress: Progress) -> Progress:
            order, first = loop.shuffle(epoch), epoch * loop.per_epoch
            last = jnp.minimum(first + loop.per_epoch, cut)
            return jax.lax.fori_loop(first, last, lambda n, now: loop.step(now, order, n), progress)

        return jax.lax.fori_loop(jnp.int32(0), -(-cut // loop.per_epoch), one_epoch, progress)

    def shifted(old: jax.Array, new: jax.Array) -> jax.Array:
        real = jnp.issubdtype(new.dtype, jnp.inexact)
        return _with_derivative_of(old, new) if real else new

    def late(progress: Progress, i: jax.Array) -> tuple[Progress, None]:
        n = cut + i
        return _step_if(n < loop.total, loop, progress, loop.shuffle(n // loop.per_epoch), n), None

    opened, closed_over = hoist_constants(early, progress)
    moved = opened(*jax.lax.stop_gradient((closed_over, progress)))
    return _nested(late, jax.tree.map(shifted, progress, moved), horizon)


@jax.custom_jvp
def _with_derivative_of(old: jax.Array, new: jax.Array) -> jax.Array:
    """`new`. Adding `old − stop_gradient(old)` would spoil it wherever `old` is not finite."""
    return new


_with_derivative_of.defjvp(lambda values, tangents: (_with_derivative_of(*values), tangents[0]))


def _step_if(due: jax.Array, loop: _Loop, progress: Progress, order: Any, n: Any) -> Progress:
    return jax.lax.cond(due, lambda now: loop.step(now, order, n), lambda now: now, progress)


def _scan(body: Any, carry: Any, length: int) -> tuple[Any, Any]:
    """A gradient keeps one state for each turn of a loop in progress, and recomputes the rest."""
    turns = jnp.arange(length, dtype=jnp.int32)
    return jax.lax.scan(jax.checkpoint(body, prevent_cse=False), carry, turns)


def _nested(body: Any, carry: Any, length: int) -> Any:
    """Nests two loops, so that a gradient keeps 2 √length states, for one more forward pass."""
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
