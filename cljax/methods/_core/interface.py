"""A method, its state, and the mechanisms it is made of."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from cljax.data import Spec, Task
from cljax.methods._core.classes import Classes
from cljax.methods._core.context import Context, Step
from cljax.models import Model, Output
from cljax.typing import Params, PyTree


class Method(NamedTuple):
    """Pure functions over one state, as an optax optimiser is.

    A `learner`'s `begin_task`, `step` and `end_task` also take `axis_name=`, for use under `pmap`
    or `shard_map` with the state and key replicated and the examples spread over devices.

    Attributes:
      init: `init(key, spec)` gives a state, whose shapes and types only `grow` changes.
      begin_task: `begin_task(state, task, key)` gives a state.
      step: `step(state, batch, key)` gives a state and a dict of scalars that includes "loss".
      end_task: `end_task(state, task, key)` gives a state.
      predict: `predict(state, inputs, task)` gives logits, masked to the classes that may be
        predicted. `task` is one index or one an example. Only Task-IL needs it, and there a missing
        or impossible one gives NaN.
    """

    init: Callable[[jax.Array, Spec], Any]
    begin_task: Callable[..., Any]
    step: Callable[..., tuple[Any, dict[str, jax.Array]]]
    end_task: Callable[..., Any]
    predict: Callable[..., jax.Array]


class State(NamedTuple):
    """A `learner`'s state: a pytree of plain arrays.

    Attributes:
      params: The weights that are trained.
      model_state: What the model keeps beside them, such as running statistics.
      opt_state: The optimiser's state.
      mechanisms: Each mechanism's state, by its name. One without an `init` has no entry.
      classes: Which outputs the tasks have brought so far.
      task: The latest task that began, or −1 after steps without any.
      frozen: The model's frozen weights, so that they reach compiled code as arguments. With None,
        as in a result's state and a checkpoint's, the learner reads the model's own.
      names: [output, 2]: a hash of each class's name, or 0 where the spec gave none. Read it with
        `outputs_of`. It is None in a problem without classes.
    """

    params: Params
    model_state: PyTree
    opt_state: PyTree
    mechanisms: dict[str, PyTree]
    classes: Classes
    task: jax.Array
    frozen: Any = None
    names: Any = None


class Mechanism(NamedTuple):
    """A part of a method, with its own state. It fills only the hooks that it needs.

    A step calls them in the order below. Several mechanisms' hooks run in the order given to
    `learner`. Only one mechanism may have `objective` or `rule`, and only one `probe`.

    Attributes:
      name: The key of its state in `State.mechanisms`.
      model: `(state, model, classes)` gives the `Model` that the learner uses instead of `model`.
        The mechanism's state is None until its own `init`, which follows the model's, has made it.
        Each wraps the model of the one before.
      init: `(spec, context)` gives its state.
      begin_task: `(state, task, context)` gives its state. To change the weights, it gives a tuple
        of its state and the parameters, and may add the model's state as a third.
      sample: `(state, step)` gives a `Batch`, or a list of them, to join the forward pass.
      objective: `(state, step)` gives a scalar that replaces the learner's loss.
      rule: `(state, step)` gives a gradient that replaces that loss's, and a dict of scalars to
        report, "loss" among them.
      loss: `(state, step)` gives a term to add, from the shared forward pass.
      penalty: `(state, params)` gives a term to add that needs no data.
      gradients: `(state, gradients, step)` gives the gradients, after the sum over devices.
      trainable: `(state, tree, context)` gives a mask shaped like `tree`, which is the parameters
        or the model's state. Where it is False, they do not change in a step. Masks stack.
      probe: `(state, step)` gives the `Batch` for the optimiser's `outputs=`, if not the step's.
      ages: `(state, step)` gives a list of trees like the parameters, whose leaves broadcast to
        theirs: the steps since a weight's `reset`. The least stands in for the optimiser's count
        of steps, such as Adam's.
      correct: `(state, step)` gives its state, or that and the parameters, after the optimiser's
        move.
      reset: `(state, step)` gives a mask shaped like the parameters. Where it is True, the
        optimiser's moments go back to their start. With `ages`, so does its count of steps.
      statistics: `(state, model_state, step)` gives the model's state, from the one that the
        step's forward pass left.
      observe: `(state, step)` gives its state, once the parameters have settled.
      report: `(state, step)` gives a dict of scalars for the step's `info`. Devices average them.
      end_task: As `begin_task`.
      readout: `(state, output, context)` gives the logits from which to predict. Each finds those
        of the one before in `output`.
      needs_classes: Whether a problem without classes, such as a regression, is refused.
      needs_boundaries: Whether it is refused without `begin_task` and `end_task`, or in words what
        would free it of them. By default it is if it has either hook.
      takes_sequences: Whether a token at each position will do in place of classes.
      takes_weights: Whether examples may have weights. Set it to False if it learns from them by
        other means than the learner's losses and Fishers, which heed those.
      reassociates: Whether the step goes through `optim.reassociate`. That pays if `gradients`
        multiplies a layer's gradient by a matrix.
      own_pass: Whether `loss` reads nothing of the shared pass. With `accumulate` it is then taken
        once, and not for each microbatch.
      grow: `(state, fresh, params, context)` gives its state for a larger capacity, or raises an
        `InputError` that says why it cannot. `fresh` and `context` are those of `init` at that
        capacity, and `params` are the old ones. It is needed only if an array changes along an axis
        that counts neither classes nor tasks: `methods.grow` pads the others itself.
    """

    name: str
    model: Callable[[Any, Model, Classes], Model] | None = None
    init: Callable[[Spec, Context], PyTree] | None = None
    begin_task: Callable[[Any, Task, Context], PyTree] | None = None
    sample: Callable[[Any, Step], Any] | None = None
    objective: Callable[[Any, Step], jax.Array] | None = None
    rule: Callable[[Any, Step], tuple[Params, dict[str, jax.Array]]] | None = None
    loss: Callable[[Any, Step], jax.Array] | None = None
    penalty: Callable[[Any, Params], jax.Array] | None = None
    gradients: Callable[[Any, Params, Step], Params] | None = None
    trainable: Callable[[Any, PyTree, Context], PyTree] | None = None
    probe: Callable[[Any, Step], Any] | None = None
    correct: Callable[[Any, Step], PyTree] | None = None
    observe: Callable[[Any, Step], PyTree] | None = None
    end_task: Callable[[Any, Task, Context], PyTree] | None = None
    readout: Callable[[Any, Output, Context], jax.Array] | None = None
    needs_classes: bool = False
    reset: Callable[[Any, Step], PyTree] | None = None
    report: Callable[[Any, Step], dict[str, jax.Array]] | None = None
    needs_boundaries: bool | str | None = None
    takes_sequences: bool = False
    ages: Callable[[Any, Step], list[PyTree]] | None = None
    statistics: Callable[[Any, PyTree, Step], PyTree] | None = None
    takes_weights: bool = True
    reassociates: bool = False
    own_pass: bool = False
    grow: Callable[[Any, Any, Params, Context], PyTree] | None = None
