"""What is predicted: the form of a label, the loss and the score."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from cljax import _checks, losses
from cljax._errors import InputError


@dataclasses.dataclass(frozen=True)
class Problem:
    """The kind of problem that a stream poses. Give one of your own to `from_tasks` and `learner`.

    >>> import optax
    >>> tags = Problem(
    ...     "multi-label",
    ...     loss=lambda z, labels, active: optax.sigmoid_binary_cross_entropy(z, labels).sum(-1),
    ...     score=lambda z, batch, task: ((z > 0) == batch.labels).mean(-1),
    ...     label_shape=(-1,),
    ...     label_dtype=float,
    ... )

    Attributes:
      name: For messages.
      loss: `loss(logits, labels, active)` gives one value an example.
      score: `score(logits, batch, task)` gives one value an example. Its mean over a task is what
        results call the accuracy, so more must be better.
      label_shape: Of one example's label. A last axis of −1 stands for the number of outputs.
      label_dtype: Its type.
      logits_shape: Of one example's logits. The last axis counts the outputs.
      likelihood: "categorical" if a label is the number of one output, and "gaussian" if outputs
        are means of variance 1. With neither, the only Fisher is the empirical one of `loss`.
    """

    name: str
    loss: Callable[[jax.Array, jax.Array, jax.Array], jax.Array]
    score: Callable[[jax.Array, Any, Any], jax.Array]
    label_shape: tuple[int, ...] = ()
    label_dtype: Any = "int32"
    logits_shape: tuple[int, ...] = (-1,)
    likelihood: str | None = None

    def __post_init__(self) -> None:
        if self.likelihood is not None:
            _checks.choice("likelihood", self.likelihood, ("categorical", "gaussian"))
        for name in ("label_shape", "logits_shape"):
            if not isinstance(shape := getattr(self, name), tuple):
                raise InputError(f"{name} must be a tuple, got {shape!r}.")
            if -1 in shape[:-1]:
                raise InputError(f"Only the last axis of {name} may be −1, got {shape}.")
        if self.has_classes and (self.label_shape, self.logits_shape) != ((), (-1,)):
            raise InputError(
                "A categorical problem has one label and one row of logits an example."
            )
        if not self.has_classes and -1 not in self.label_shape and -1 in self.logits_shape:
            raise InputError(
                f"The labels of {self.name} do not count its outputs: give logits_shape."
            )

    @classmethod
    def classification(cls) -> "Problem":
        """One class an example, by cross-entropy. The score is the accuracy."""
        return cls("classification", losses.cross_entropy, _is_correct, likelihood="categorical")

    @classmethod
    def regression(cls) -> "Problem":
        """A real target for each output, by squared error. The score is R²."""
        return cls("regression", losses.squared_error, _r_squared, (-1,), float, (-1,), "gaussian")

    @property
    def has_classes(self) -> bool:
        """Whether a label names an output, so that each task has outputs of its own."""
        return self.likelihood == "categorical"


def with_outputs(shape: tuple[int, ...], num_outputs: int) -> tuple[int, ...]:
    """One of a problem's shapes, with its −1 filled in."""
    return tuple(num_outputs if size == -1 else size for size in shape)


def zero_labels(problem: Problem, size: int, num_outputs: int) -> jax.Array:
    return jnp.zeros((size, *with_outputs(problem.label_shape, num_outputs)), problem.label_dtype)


def _is_correct(logits: jax.Array, batch: Any, task: Any) -> jax.Array:
    return jnp.where(jnp.isfinite(logits.max(-1)), logits.argmax(-1) == batch.labels, jnp.nan)


def _r_squared(outputs: jax.Array, batch: Any, task: Any) -> jax.Array:
    variance = jnp.var(task.labels, 0, where=task.mask[:, None]).sum()
    error = jnp.sum((outputs - batch.labels) ** 2, -1)
    return jnp.where(jnp.isfinite(error), 1 - error / variance, jnp.nan)
