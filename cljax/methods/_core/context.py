"""What a mechanism's hooks can see."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from cljax import _devices, curvature, losses
from cljax._arrays import chunked_sum, length, over_positions
from cljax._errors import InputError
from cljax._factored_logits import Logits, whole
from cljax.data import Batch, Layout, Problem, Task
from cljax.data._masked import token_loss
from cljax.methods._core.classes import Classes, visible_task_ids
from cljax.methods._core.fisher import Network, task_fisher, task_moments
from cljax.methods._core.microbatches import in_microbatches
from cljax.models import Model, Output
from cljax.typing import Params, PyTree


@dataclasses.dataclass(frozen=True, kw_only=True)
class Context:
    """The learner as it stands when a hook is called.

    Attributes:
      model: The one that the learner trains, with any mechanism's wrapper.
      params: Its parameters now.
      model_state: Its running statistics, and any other state.
      classes: Which outputs each task has, and which have been seen.
      task: The index of the task being learnt.
      key: For this hook of this mechanism alone, and the same on all devices. None in prediction.
      axis_name: The mapped axis over which examples are spread, if any.
      optimizer: The learner's. Its `init` and `update` can fit anything of a mechanism's own.
      problem: The one that the learner was given, if any.
    """

    model: Model
    params: Params
    model_state: PyTree
    classes: Classes
    task: jax.Array
    key: Any = None
    axis_name: str | None = None
    optimizer: optax.GradientTransformation = optax.identity()
    problem: Problem | None = None
    _loss: Callable[[jax.Array, jax.Array, jax.Array], jax.Array]
    _augment: Callable[[jax.Array, PyTree], PyTree] | None
    _active_classes: str
    _retrain: Callable[..., tuple[Params, PyTree]]
    _teacher_tables: tuple[Any, Any] = (None, ())  # a network, and each teacher with its outputs

    @property
    def is_sequence(self) -> bool:
        """Whether logits are [example, position, token]."""
        return self.problem is not None and self.problem.is_sequence

    @property
    def layout(self) -> Layout:
        """The problem's: how logits are reduced, distilled and stored."""
        return Layout() if self.problem is None else self.problem.layout

    @property
    def augments(self) -> bool:
        """Whether the learner has an augmentation."""
        return self._augment is not None

    def active(self, task: jax.Array) -> jax.Array:
        """[example, output]: the outputs that are trained for examples of these tasks."""
        if self._active_classes == "task":
            return self.classes.table[task]
        everything = ~self.classes.task_given & (self._active_classes == "all")
        return self.classes.of(task) | everything

    def loss(self, logits: Logits, batch: Batch) -> jax.Array:
        """The learner's loss for each example, among its own task's active outputs, `weighted`."""
        return self.weighted(self._unweighted_loss(logits, batch), batch)

    def weighted(self, values: jax.Array, batch: Batch) -> jax.Array:
        """Scales one value an example, so that `mean` gives the mean by the batch's `weight`.

        If the problem has a `count`, as a sequence has, that mean counts each real target once.
        """
        counted = self.problem is not None and self.problem.count is not None
        return self._weighted_by(self._count_targets(batch) if counted else None, values, batch)

    def per_example(self, values: jax.Array, batch: Batch) -> jax.Array:
        """Reduces one value for each row of the `layout`, `weighted` by the real rows."""
        values = self.layout.per_example(values, batch.labels)
        return self._weighted_by(self.layout.count_rows(batch), values, batch)

    def mean(self, values: jax.Array, mask: jax.Array) -> jax.Array:
        """The mean of one value an example over those in `mask`, and 0 if there is none.

        Across devices this is a share whose average is that mean. A hook's loss must be such a
        share, since the learner averages losses and gradients over devices.
        """
        return jnp.sum(values, where=mask) * self.num_devices / jnp.maximum(self.sum(mask.sum()), 1)

    def forward(
        self, inputs: PyTree, task: jax.Array, params: Params = None, model_state: PyTree = None
    ) -> Output:
        """The model's `Output` in evaluation mode, by default at the current weights and state."""
        params = self.params if params is None else params
        model_state = self.model_state if model_state is None else model_state
        return self._apply(params, model_state, inputs, task, None)

    def activations(
        self, inputs: PyTree, task: jax.Array, params: Params = None, model_state: PyTree = None
    ) -> dict[str, Any]:
        """The values inside the model during `forward`, by name. They can be differentiated.

        A sequence gives each layer's output, as "layers_0", "layers_1" and so on, so a layer's
        input is the entry before. Another flax module gives each submodule's, by its path.
        """
        params = self.params if params is None else params
        model_state = self.model_state if model_state is None else model_state
        if self.model.activations:
            return self.model.activations(
                params, model_state, inputs, self._visible_task_ids(task, inputs)
            )
        if not self.model.layers:
            raise InputError("To show its activations, a Model needs layers or activations.")
        found = {}
        for i, layer in enumerate(self.model.layers):
            found[f"layers_{i}"] = inputs = layer.apply(params, model_state, inputs, None)[0]
        return found

    def retrain(
        self,
        draw: Callable[..., Batch],
        steps: int,
        params: Params = None,
        model_state: PyTree = None,
        *,
        numbered: bool = False,
    ) -> tuple[Params, PyTree]:
        """The parameters and model's state after plain training on the batches `draw(key)`.

        It has the learner's loss, augmentation and freezes, a fresh state of its optimiser, and no
        other mechanism's terms. It starts from the present weights, unless others are given.
        If `numbered`, a batch is `draw(key, number)`, with the number of its step.
        """
        params = self.params if params is None else params
        model_state = self.model_state if model_state is None else model_state
        return self._retrain(
            self.key, draw if numbered else lambda key, _: draw(key), steps, params, model_state
        )

    def augmented(self, batch: Batch, key: jax.Array, places: jax.Array | None = None) -> Batch:
        """Applies the learner's augmentation, if any. Keys are folded by the examples' `places`."""
        if self._augment is None:
            return batch
        places = self.positions(len(batch.mask)) if places is None else places
        keys = _devices.example_keys(key, places)
        return batch._replace(inputs=jax.vmap(self._augment)(keys, batch.inputs))

    def probabilities(self, batch: Batch, params: Params = None) -> jax.Array:
        """The softmax of `forward` over each example's active outputs."""
        logits = self.forward(batch.inputs, batch.task, params).logits
        return jax.nn.softmax(self._masked(logits, batch))

    def total(self, fn: Callable[[Batch], PyTree], task: Task, chunk: int = 1024) -> PyTree:
        """Sums `fn(batch)` over a task on all devices, at most `chunk` examples at a time.

        `fn` must heed the mask.
        """

        def term(places: jax.Array, valid: jax.Array) -> PyTree:
            batch = task.batch(places)
            return fn(batch._replace(mask=batch.mask & valid))

        chunk = task.problem.layout.examples_at_once(chunk)
        return self.sum(chunked_sum(term, task.capacity, chunk))

    def fisher(self, task: Task, kind: str, *, full: bool = False) -> Params:
        """`curvature.diagonal_fisher` or `full_fisher` of a task, at the current parameters.

        If the problem has a `count`, it is Σ (the gradient of an example's summed loss)² over the
        number of real targets. With "sampled" tokens, that estimates one token's Fisher unbiased.
        """
        if full and not task.problem.has_classes:
            raise InputError(f"The full Fisher needs classes, and {task.problem.name} has none.")
        form = "full" if full else "diagonal"
        return task_fisher(self._network(), task, kind, form, self.key, self.axis_name)

    def kronecker_fisher(self, task: Task, kind: str) -> curvature.KroneckerFactors:
        """`curvature.kronecker_fisher` of a task, scaled as `fisher` is."""
        network = self._network()
        return task_fisher(network, task, kind, "kronecker", self.key, self.axis_name)

    def input_moments(self, task: Task) -> curvature.KroneckerFactors:
        """`curvature.input_moments` of a task, at the current parameters."""
        return task_moments(self._network(), task, self.axis_name)

    def draw(self, buffer: Any, size: int, key: Any = None) -> Batch:
        """Samples `size` examples from a buffer over all devices, by default with `key`."""
        return buffer.sample(self.key if key is None else key, size, self.axis_name)

    def offer(self, buffer: Any, batch: Batch, **options: Any) -> Any:
        """Adds all devices' examples to a reservoir. `options` go to its `add`."""
        return buffer.add(batch, self.key, self.axis_name, **options)

    @property
    def num_devices(self) -> int:
        """How many devices share a batch."""
        return _devices.count_devices(self.axis_name)

    def sum(self, tree: PyTree) -> PyTree:
        """Adds up what each device has counted. A mechanism's state must be the same on all."""
        return _devices.sum_over_devices(tree, self.axis_name)

    def average(self, tree: PyTree) -> PyTree:
        """Turns each device's `mean`, or its gradient, into that of the whole batch."""
        return _devices.mean_over_devices(tree, self.axis_name)

    def gather(self, tree: PyTree) -> PyTree:
        """Joins all devices' examples."""
        return _devices.gather_examples(tree, self.axis_name)

    def varying(self, tree: PyTree) -> PyTree:
        """Readies parameters for a `jax.grad` of your own, as `parts.as_varying` does."""
        return _devices.as_varying(tree, self.axis_name)

    def positions(self, size: int) -> jax.Array:
        """Gives the index in the whole batch of each of this device's `size` examples."""
        return _devices.example_positions(size, self.axis_name)

    def example_keys(self, key: jax.Array, size: int) -> jax.Array:
        """Makes a key for each of this device's examples, the same however they are spread."""
        return _devices.example_keys(key, self.positions(size))

    def _apply(
        self, params: Params, model_state: PyTree, inputs: PyTree, task: jax.Array, keys: Any
    ) -> Output:
        def apply(*examples: Any) -> Output:
            return self.model.apply(params, model_state, *examples)[0]

        examples = inputs, self._visible_task_ids(task, inputs), keys
        return in_microbatches(apply, examples, self._microbatches(length(inputs)))

    def _microbatches(self, examples: int) -> int:
        return 1

    def _network(self) -> Network:
        return Network(
            self.params,
            lambda params, batch: self.forward(batch.inputs, batch.task, params),
            self._masked,
            self._unweighted_loss,
        )

    def _visible_task_ids(self, task: jax.Array, inputs: PyTree) -> jax.Array:
        return jnp.broadcast_to(visible_task_ids(self.classes, task), (length(inputs),))

    def _masked(self, logits: jax.Array, batch: Batch) -> jax.Array:
        return losses.mask_logits(logits, over_positions(self.active(batch.task), logits))

    def _unweighted_loss(self, logits: Logits, batch: Batch) -> jax.Array:
        if self._loss is token_loss:  # no other takes logits that are factored
            return token_loss(logits, batch.labels)
        logits = whole(logits)
        values = self._loss(logits, batch.labels, over_positions(self.active(batch.task), logits))
        if jnp.ndim(values) > 1:
            raise InputError(
                f"The loss must give one value an example. For logits of shape {logits.shape} and "
                f"labels of shape {jnp.shape(batch.labels)} it gave {jnp.shape(values)}."
            )
        return values

    def _count_targets(self, batch: Batch) -> jax.Array:
        return self.problem.count_targets(batch) if self.problem else batch.mask

    def _weighted_by(self, counts: jax.Array | None, values: jax.Array, batch: Batch) -> jax.Array:
        if counts is None and batch.weight is None:
            return values
        weights: Any = math.prod(x for x in (counts, batch.weight) if x is not None)
        return values * _devices.relative_weights(weights, batch.mask, self.axis_name, values.dtype)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Step(Context):
    """A `Context` within a training step. Fields are None until the step has made them.

    Attributes:
      batch: The new examples, augmented, with `task` and `mask` filled in.
      original: The same before augmentation: what a buffer should store. With several `updates`,
        it is all masked until the last.
      output: The model on them, in training mode, before the update.
      sampled: What this mechanism's `sample` drew, augmented.
      sampled_output: The model on that, from the same forward pass.
      gradient: The objective's gradient alone, without any mechanism's terms.
      unfrozen: `unfrozen(gradient)` is 0 wherever a parameter is frozen.
      whole_gradient: What the optimiser was given.
      update: How far the parameters finally moved. From `correct` on, `params` are the new ones.
    """

    batch: Batch
    original: Batch
    _bfloat16_model: Model | None  # for the shared pass, if that is in bfloat16
    _accumulate: int = 1  # the microbatches of that pass
    output: Any = None
    sampled: Any = None
    sampled_output: Any = None
    gradient: Params = None
    unfrozen: Any = None
    whole_gradient: Params = None
    update: Params = None

    @property
    def batch_size(self) -> int:
        """How many new examples all devices have, padding included."""
        return length(self.batch.inputs) * self.num_devices

    def _microbatches(self, examples: int) -> int:
        """A hook's own pass is cut as the shared one is, though into no smaller microbatches."""
        each = -(-length(self.original.inputs) // self._accumulate)
        return min(self._accumulate, -(-examples // each))
