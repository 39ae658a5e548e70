"""What a mechanism's hooks can see."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import _devices, curvature, losses
from cljax._arrays import chunked_sum, length
from cljax._types import Params, PyTree
from cljax.data import Batch, Task
from cljax.models import Model, Output


class Classes(NamedTuple):
    """Which outputs belong to which task, as far as the tasks have begun."""

    table: jax.Array  # [task, output]
    task_given: jax.Array  # True in Task-IL

    @property
    def seen(self) -> jax.Array:
        return self.table.any(0)

    def of(self, task: jax.Array) -> jax.Array:
        """The outputs among which to predict: the task's own in Task-IL, else all those seen."""
        own = self.table[task]
        return jnp.where(self.task_given, own, jnp.broadcast_to(self.seen, own.shape))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Context:
    """The learner as it stands when a hook is called.

    Attributes:
      task: The index of the task being learnt.
      key: For this hook of this mechanism alone, and the same on all devices. None in prediction.
      axis_name: The mapped axis over which examples are spread, if any.
    """

    model: Model
    params: Params
    model_state: PyTree
    classes: Classes
    task: jax.Array
    key: Any = None
    axis_name: str | None = None
    _loss: Callable[[jax.Array, jax.Array, jax.Array], jax.Array]
    _augment: Callable[[jax.Array, PyTree], PyTree] | None
    _active_classes: str

    def active(self, task: jax.Array) -> jax.Array:
        """[example, output]: the outputs that are trained for examples of these tasks."""
        if self._active_classes == "task":
            return self.classes.table[task]
        everything = ~self.classes.task_given & (self._active_classes == "all")
        return self.classes.of(task) | everything

    def loss(self, logits: jax.Array, batch: Batch) -> jax.Array:
        """The learner's loss for each example, each among its own task's active outputs."""
        return self._loss(logits, batch.labels, self.active(batch.task))

    def mean(self, values: jax.Array, mask: jax.Array) -> jax.Array:
        """The mean of one value an example over those in `mask`, and 0 if there is none.

        Across devices this is a share whose average is that mean. A hook's loss must be such a
        share, since the learner averages losses and gradients over devices.
        """
        count = jnp.maximum(_devices.total(mask.sum(), self.axis_name), 1)
        return jnp.sum(values, where=mask) * _devices.count(self.axis_name) / count

    def forward(
        self, inputs: PyTree, task: jax.Array, params: Params = None, model_state: PyTree = None
    ) -> Output:
        """The model in evaluation mode, by default at the current parameters and state."""
        params = self.params if params is None else params
        model_state = self.model_state if model_state is None else model_state
        task = jnp.broadcast_to(jnp.where(self.classes.task_given, task, 0), (length(inputs),))
        return self.model.apply(params, model_state, inputs, task, None)[0]

    def augmented(self, batch: Batch, key: jax.Array, places: jax.Array | None = None) -> Batch:
        """After the learner's augmentation, if any. Keys are folded by the examples' `places`."""
        if self._augment is None:
            return batch
        if places is None:
            places = _devices.positions(len(batch.mask), self.axis_name)
        keys = _devices.example_keys(key, places)
        return batch._replace(inputs=jax.vmap(self._augment)(keys, batch.inputs))

    def probabilities(self, batch: Batch, params: Params = None) -> jax.Array:
        """The softmax of `forward` over each example's active outputs."""
        logits = self.forward(batch.inputs, batch.task, params).logits
        return jax.nn.softmax(losses.mask_logits(logits, self.active(batch.task)))

    def total(self, fn: Callable[[Batch], PyTree], task: Task) -> PyTree:
        """The sum of `fn(batch)` over a task's batches on all devices. `fn` must heed the mask."""

        def term(places: jax.Array, valid: jax.Array) -> PyTree:
            batch = task.batch(places)
            return fn(batch._replace(mask=batch.mask & valid))

        return _devices.total(chunked_sum(term, task.capacity, 1024), self.axis_name)

    def fisher(self, task: Task, kind: str, *, full: bool = False) -> Params:
        """`curvature.diagonal_fisher` or `full_fisher` of a task, at the current parameters."""

        def logits(params: Params, places: jax.Array) -> jax.Array:
            batch = task.batch(places)
            output = self.forward(batch.inputs, batch.task, params)
            return losses.mask_logits(output.logits, self.active(batch.task))

        diagonal = functools.partial(curvature.diagonal_fisher, regression=task.labels.ndim > 1)
        return (curvature.full_fisher if full else diagonal)(
            logits,
            self.params,
            jnp.arange(task.capacity),
            task.labels,
            kind=kind,
            key=self.key,
            mask=task.mask,
            axis_name=self.axis_name,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Step(Context):
    """A `Context` within a training step. Fields are None until the step has made them.

    Attributes:
      batch: The new examples, augmented, with `task` and `mask` filled in.
      original: The same before augmentation: what a buffer should store.
      output: The model on them, in training mode, before the update.
      sampled: What this mechanism's `sample` drew, augmented.
      sampled_output: The model on that, from the same forward pass.
      gradient: The objective's gradient alone, without any mechanism's terms.
      unfrozen: `unfrozen(gradient)` is 0 wherever a parameter is frozen.
      whole_gradient: What the optimiser was given.
      update: How far the parameters finally moved. In `observe`, `params` are the new ones.
    """

    batch: Batch
    original: Batch
    _bfloat16: bool
    output: Any = None
    sampled: Any = None
    sampled_output: Any = None
    gradient: Params = None
    unfrozen: Any = None
    whole_gradient: Params = None
    update: Params = None
