"""The worst-case metrics of De Lange, van de Ven and Tuytelaars (2023, arXiv:2205.13452).

Each has a value at every evaluation, which uses none that comes later. `[..., -1]` is the run's.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from cljax import checks
from cljax._errors import InputError
from cljax.metrics._curve import as_curve, check_stages, neighbours


def min_accuracy(
    accuracy: ArrayLike,
    stages: ArrayLike,
    trained: ArrayLike | None = None,
    *,
    steps: ArrayLike | None = None,
    window: int | None = None,
) -> jax.Array:
    """min-ACC: each old task's lowest accuracy since its first stage ended, averaged over them.

    It is NaN while there is no old task.

    Args:
      accuracy: [..., evaluation, task].
      stages: The stage of each evaluation. One at a switch belongs to the stage that has ended.
      trained: [stage, task], if stage s does not train just task s.
      steps: After how many steps each evaluation was made. By default 0, 1, 2, …
      window: Only so many steps after each switch count. By default, all do.
    """
    _, lowest, old, _ = _lowest(accuracy, stages, trained, steps, window)
    return lowest.mean(-2, where=old)


def worst_case_accuracy(
    accuracy: ArrayLike,
    stages: ArrayLike,
    trained: ArrayLike | None = None,
    *,
    steps: ArrayLike | None = None,
    window: int | None = None,
) -> jax.Array:
    """WC-ACC: A_k / k + (1 − 1/k) min-ACC during the k-th task. See `min_accuracy`."""
    now, lowest, old, new = _lowest(accuracy, stages, trained, steps, window)
    return jnp.where(old, lowest, now).mean(-2, where=old | new)


def windowed_forgetting(
    curve: ArrayLike, window: int | None = None, *, steps: ArrayLike | None = None
) -> jax.Array:
    """WF: the worst drop so far between two evaluations under `window` steps apart.

    `curve` is [..., evaluation], for one task from the start of its training. By default any two
    evaluations count, and evaluation i was made after i steps.

    >>> windowed_forgetting([90, 60, 70, 85], window=2).tolist()
    [0.0, 30.0, 30.0, 30.0]
    """
    curve, steps = as_curve(curve, steps)
    if window is None:
        best = _running_max(curve)
    else:
        checks.count("window", window)
        index = np.stack([index for index, _ in neighbours(steps, window - 1, 0)])
        best = curve[..., index].max(-2)
    return _running_max(best - curve)


def windowed_plasticity(
    curve: ArrayLike, window: int | None = None, *, steps: ArrayLike | None = None
) -> jax.Array:
    """Windowed plasticity (WP), which is `windowed_forgetting` for the best rise."""
    return windowed_forgetting(-jnp.asarray(curve), window, steps=steps)


def _running_max(values: jax.Array) -> jax.Array:
    """NaN from the first NaN on, which `cummax` does not promise on every back end."""
    spoiled = jnp.cumsum(jnp.isnan(values), -1) > 0
    return jnp.where(spoiled, jnp.nan, jax.lax.cummax(values, values.ndim - 1))


def _lowest(
    accuracy: ArrayLike,
    stages: ArrayLike,
    trained: ArrayLike | None,
    steps: ArrayLike | None,
    window: int | None,
) -> tuple[jax.Array, ...]:
    """Gives [..., task, evaluation]: the accuracy, its running minimum, which are old or new."""
    accuracy, stages = jnp.asarray(accuracy), np.asarray(stages)
    check_stages(accuracy, stages)
    curves, steps = as_curve(accuracy.swapaxes(-1, -2), steps)
    tasks = accuracy.shape[-1]
    trained = np.eye(tasks, dtype=bool) if trained is None else np.asarray(trained, bool)
    if trained.shape[1:] != (tasks,) or stages.max() >= len(trained):
        raise InputError(
            f"For {tasks} tasks and stages up to {stages.max()}, pass `trained` of shape "
            f"({stages.max() + 1}, {tasks})."
        )
    first = np.where(trained.any(0), trained.argmax(0), len(trained))[:, None]
    old, new = first < stages, first == stages
    counted = old
    if window is not None:
        checks.count("window", window)
        switch = steps[np.maximum(np.searchsorted(stages, stages) - 1, 0)]
        counted = old & (steps - switch <= window)
        old = old & np.logical_or.accumulate(counted, 1)
    masks = [jnp.broadcast_to(mask, curves.shape) for mask in (counted, old, new)]
    return curves, -_running_max(jnp.where(masks[0], -curves, -jnp.inf)), *masks[1:]
