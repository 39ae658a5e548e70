"""What is predicted: the form of a label, the loss and the score."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from cljax import checks, losses
from cljax._arrays import over_positions
from cljax._errors import InputError
from cljax.data import _masked
from cljax.data._layout import Layout
from cljax.data._token_layout import TokenLayout

MAE, MSE = "_mae", "_mse"


@dataclasses.dataclass(frozen=True)
class Problem:
    """The kind of problem that a stream poses. Give one of your own to `from_tasks` and `learner`.

    >>> import optax
    >>> robust = Problem(
    ...     "robust regression",
    ...     loss=lambda z, labels, active: optax.huber_loss(z, labels).sum(-1),
    ...     score=lambda z, batch, task: -abs(z - batch.labels).mean(-1),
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
      count: `count(labels)` gives each example's number of real targets, if some may be masked.
        `loss` and `score` are then means over those, every mean over examples is weighted by it,
        and results hold the loss beside the accuracy.
    """

    name: str
    loss: Callable[[jax.Array, jax.Array, jax.Array], jax.Array]
    score: Callable[[jax.Array, Any, Any], jax.Array]
    label_shape: tuple[int, ...] = ()
    label_dtype: Any = "int32"
    logits_shape: tuple[int, ...] = (-1,)
    likelihood: str | None = None
    count: Callable[[jax.Array], jax.Array] | None = None

    def __post_init__(self) -> None:
        if self.likelihood is not None:
            checks.choice("likelihood", self.likelihood, ("categorical", "gaussian"))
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
        return cls(
            "classification", losses.cross_entropy, _masked.is_correct, likelihood="categorical"
        )

    @classmethod
    def regression(cls) -> "Problem":
        """A real target for each output, by squared error. The score is R², beside MAE and RMSE."""
        return cls("regression", losses.squared_error, _r_squared, (-1,), float, (-1,), "gaussian")

    @classmethod
    def sequence(cls, length: int, vocabulary: int) -> "Problem":
        """A token of the `vocabulary` at each of `length` positions. A negative label is masked.

        The loss is the cross-entropy and the score is the accuracy, both over the real tokens.
        """
        checks.count("length", length)
        checks.count("vocabulary", vocabulary)
        shapes = (length,), "int32", (length, vocabulary)
        return cls(
            "sequence",
            _masked.token_loss,
            _masked.token_accuracy,
            *shapes,
            "categorical",
            _masked.count_real,
        )

    @classmethod
    def multi_label(cls) -> "Problem":
        """A label of 0 or 1 for each output, or a negative one where it is unknown.

        The loss is the binary cross-entropy and the score is the accuracy, over the known labels.
        """
        return cls(
            "multi-label",
            _masked.binary_loss,
            _masked.binary_accuracy,
            (-1,),
            float,
            count=_masked.count_real,
        )

    @property
    def has_classes(self) -> bool:
        """Whether a label names an output, so that each task has outputs of its own."""
        return self.likelihood == "categorical" and not self.is_sequence

    @property
    def is_sequence(self) -> bool:
        """Whether it has a token at each position, as `sequence` makes it."""
        counted = self.count is not None and len(self.label_shape) == 1
        return self.likelihood == "categorical" and counted

    @property
    def layout(self) -> Layout:
        """How its logits are reduced, distilled and stored."""
        return TokenLayout(*self.logits_shape) if self.is_sequence else Layout()

    @property
    def metrics(self) -> dict[str, Callable[[jax.Array, Any, Any], jax.Array]]:
        """What is measured after each stage, by name. Each is called as `score` is."""
        loss = {} if self.count is None else {"loss": self.prediction_loss}
        return {"accuracy": self.score, **loss, **self._errors}

    @property
    def _errors(self) -> dict[str, Callable[[jax.Array, Any, Any], jax.Array]]:
        """A regression's, in the targets' own units. No metric of a user's has their names."""
        errors: Any = {MAE: _absolute_error, MSE: _squared_error}
        return errors if self == Problem.regression() else {}

    def prediction_loss(self, logits: jax.Array, batch: Any, task: Any = None) -> jax.Array:
        """Computes each example's loss from the logits of `predict`, which has masked them."""
        every = jnp.ones((len(logits), logits.shape[-1]), bool)
        return self.loss(logits, batch.labels, over_positions(every, logits))

    def count_targets(self, batch: Any) -> jax.Array:
        """Counts each example's real targets. A masked example has none."""
        if self.count is None:
            return batch.mask
        return jnp.where(batch.mask, self.count(batch.labels), 0)


def with_outputs(shape: tuple[int, ...], num_outputs: int) -> tuple[int, ...]:
    """Fills in the −1 of one of a problem's shapes."""
    return tuple(num_outputs if size == -1 else size for size in shape)


def zero_labels(problem: Problem, size: int, num_outputs: int) -> jax.Array:
    return jnp.zeros((size, *with_outputs(problem.label_shape, num_outputs)), problem.label_dtype)


def _absolute_error(outputs: jax.Array, batch: Any, task: Any) -> jax.Array:
    return abs(_differences(outputs, batch, task)).mean(-1)


def _squared_error(outputs: jax.Array, batch: Any, task: Any) -> jax.Array:
    return (_differences(outputs, batch, task) ** 2).mean(-1)


def _differences(outputs: jax.Array, batch: Any, task: Any) -> jax.Array:
    scale = task._source.target_scale
    return (outputs - batch.labels) * (1 if scale is None else scale[None])


def _r_squared(outputs: jax.Array, batch: Any, task: Any) -> jax.Array:
    variance = jnp.var(task.labels, 0, where=task.mask[:, None]).sum()
    error = jnp.sum((outputs - batch.labels) ** 2, -1)
    return jnp.where(jnp.isfinite(error), 1 - error / variance, jnp.nan)
