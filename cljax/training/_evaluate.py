"""Accuracy, and any other mean over examples, on every task of a stream."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax import checks, losses
from cljax._arrays import chunked_sum, nans_like, over_positions
from cljax._batching import when
from cljax._errors import InputError
from cljax.data import Batch, Problem, Stream, Task
from cljax.data._stream import Tasks
from cljax.methods import Method
from cljax.methods._core.made_from import learner_of
from cljax.training._continuation import aligned, is_misaligned
from cljax.training._monitor import Metric
from cljax.typing import PyTree

Scores = dict[str, jax.Array]  # by metric, each with a last axis of tasks
Predict = Callable[[PyTree, jax.Array], jax.Array]  # a state's logits, from inputs and their tasks
_FROM_THE_MASK = 1e24  # a metric this large has read the −1e30 of a class that is masked


def evaluate(
    method: Method, state: Any, stream: Stream, evaluate_on: str = "test", metric: str = "accuracy"
) -> jax.Array:
    """Measures a state's accuracy on each task's "test" or "validation" examples, as [task].

    That is the mean of the problem's score, and NaN if a logit is NaN. For a regression it is R²:
    1 − the squared error over that of the targets' mean. The `metric` "loss" gives the mean of the
    problem's loss instead, whose exponential is a sequence's perplexity. Classes are matched to
    the state's by name, as in `train`.
    """
    checks.choice("metric", metric, ("accuracy", "loss"))
    loss = {"loss": stream.problem.prediction_loss} if metric == "loss" else {}
    stream = aligned(stream, state)
    means = task_means(method, state, stream, held_out(stream, evaluate_on), loss)[metric]
    return jnp.where(is_misaligned(stream, state), jnp.nan, means)


def task_means(
    method: Method,
    state: Any,
    stream: Stream,
    tasks: Tasks,
    metrics: Mapping[str, Metric],
    wanted: jax.Array | None = None,
) -> Scores:
    """Measures the problem's metrics and these others, on all tasks or on the `wanted` ones.

    A −1 among those costs nothing, and gives NaN. Nor does a task whose classes are yet to come.
    """
    problem = stream.problem

    @functools.partial(jax.jit, inline=True)  # or a model's frozen weights would be compiled in
    def means(index: jax.Array, state: Any, tasks: Tasks) -> dict[str, jax.Array]:
        task = tasks[index]

        def sums(places: jax.Array, valid: jax.Array) -> tuple[dict[str, jax.Array], Any]:
            batch = task.batch(places)
            batch = batch._replace(mask=batch.mask & valid)
            logits = scored_logits(functools.partial(method.predict, state), stream, batch)
            values = {name: metric(logits, batch) for name, metric in metrics.items()}
            values |= {name: own(logits, batch, task) for name, own in problem.metrics.items()}
            totals = {name: _total(name, x, batch, problem) for name, x in values.items()}
            return totals, problem.count_targets(batch).sum()

        totals, targets = chunked_sum(sums, task.capacity, problem.layout.examples_at_once(512))
        count = task.size if problem.count is None else targets
        return {name: total / count for name, total in totals.items()}

    among_seen = not metrics and _predicts_among_seen(method, stream)

    def one(index: jax.Array) -> dict[str, jax.Array]:
        arguments = index, state, tasks
        if wanted is None and not among_seen:
            return means(*arguments)
        due, otherwise = index >= 0, nans_like(means.eval_shape(*arguments))
        if among_seen:
            task, seen = tasks[index], jnp.asarray(state.classes.seen)
            unlearnt = jnp.where(due, _unlearnt_accuracy(task, seen), otherwise["accuracy"])
            due, otherwise = due & seen[task.labels].any(), {"accuracy": unlearnt}
        return when(due, lambda: means(*arguments), otherwise)

    return jax.lax.map(one, jnp.arange(len(tasks)) if wanted is None else wanted)


def _predicts_among_seen(method: Method, stream: Stream) -> bool:
    """Whether a task none of whose classes have been seen has an accuracy that needs no network."""
    plain = stream.problem == Problem.classification() and stream.scenario != "task"
    return plain and learner_of(method) is not None


def _unlearnt_accuracy(task: Task, seen: jax.Array) -> jax.Array:
    """It is 0. But before any class is seen all logits are equal, and the first is predicted."""
    firsts = jnp.sum(task.labels == 0, where=task.mask, dtype=jnp.float32)
    return jnp.where(seen.any(), 0, firsts) / task.size


def online_scores(predict: Predict, stream: Stream, stage: Any, batch: Batch) -> Scores:
    """Scores each example. While no class can be predicted, every answer is wrong."""
    logits = scored_logits(predict, stream, batch)
    metrics = {"accuracy": stream.problem.score, **stream.problem._errors}
    scores = {name: metric(logits, batch, stream.train[stage]) for name, metric in metrics.items()}
    if not stream.problem.has_classes:
        return scores
    no_class = (logits == losses.mask_logits(logits, jnp.array(False))).all(-1)
    return {"accuracy": jnp.where(no_class, 0, scores["accuracy"])}


def scored_logits(predict: Predict, stream: Stream, batch: Batch) -> jax.Array:
    """A task's classes are given in Task-IL, even before the method has met them."""
    given = stream.scenario == "task"
    logits = predict(batch.inputs, batch.task * given)
    if not given:
        return logits
    numbers = stream._numbers or range(stream.num_tasks)
    allowed = np.zeros((max(numbers) + 1, logits.shape[-1]), bool)
    allowed[list(numbers)] = [np.isin(np.arange(logits.shape[-1]), own) for own in stream.outputs]
    return losses.mask_logits(logits, over_positions(jnp.asarray(allowed)[batch.task], logits))


def held_out(stream: Stream, on: str) -> Tasks:
    checks.choice("evaluate_on", on, ("test", "validation"))
    tasks = stream.test if on == "test" else stream.validation
    if tasks is None:
        raise InputError("The stream has no validation split. Make it with validation=0.1.")
    return tasks


def _total(name: str, values: jax.Array, batch: Batch, problem: Problem) -> jax.Array:
    if getattr(values, "shape", None) == batch.labels.shape:
        values = problem.layout.per_example(values, batch.labels)
    if getattr(values, "shape", None) != batch.mask.shape:
        raise InputError(
            f"The metric {name!r} must give one value an example: for {len(batch.labels)} examples "
            f"it gave {getattr(values, 'shape', values)}."
        )
    values = values.astype(jnp.promote_types(values.dtype, "float32"))
    if name != "accuracy" and name not in problem._errors:
        values = jnp.where(abs(values) < _FROM_THE_MASK, values, jnp.nan)
    return jnp.sum(values * problem.count_targets(batch), where=batch.mask)
