"""A curve: values along a last axis of evaluations, and the step at which each was made."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from cljax._errors import InputError


def as_curve(values: ArrayLike, steps: ArrayLike | None) -> tuple[jax.Array, np.ndarray]:
    """Checks a curve. Without `steps`, evaluation i was made after i steps."""
    values = jnp.asarray(values) * 1.0
    if not values.ndim or not values.shape[-1]:
        raise InputError(f"A curve needs a last axis of evaluations, got shape {values.shape}.")
    steps = np.arange(values.shape[-1]) if steps is None else np.asarray(steps)
    if steps.shape != values.shape[-1:] or (np.diff(steps) <= 0).any():
        raise InputError(
            f"steps must be {values.shape[-1]} rising numbers, one for each evaluation, "
            f"got {np.array2string(steps, threshold=8)}."
        )
    return values, steps


def neighbours(steps: np.ndarray, back: int, on: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Shifted indices, and where each is real and from `back` steps earlier to `on` steps later."""
    here = np.arange(len(steps))
    first = np.searchsorted(steps, steps - back)
    last = np.searchsorted(steps, steps + on, "right") - 1
    for shift in range((first - here).min(), (last - here).max() + 1):
        there = here + shift
        yield np.clip(there, first, last), (first <= there) & (there <= last)


def check_stages(accuracy: jax.Array, stages: np.ndarray) -> None:
    if accuracy.ndim < 2 or stages.shape != accuracy.shape[-2:-1]:
        raise InputError(
            f"accuracy must be [..., evaluation, task] and stages [evaluation], got shapes "
            f"{accuracy.shape} and {stages.shape}."
        )
