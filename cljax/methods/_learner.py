"""Makes a method of a model, an optimiser and any number of mechanisms."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cljax import _checks, _devices, losses
from cljax._arrays import length
from cljax._types import PyTree
from cljax.data import Batch, Spec, Task
from cljax.methods import _hooks
from cljax.methods._context import Classes, Context, Step
from cljax.methods._interface import Mechanism, Method, State
from cljax.methods._step import training_step
from cljax.models import Model
from cljax.models._adapters import as_model


def learner(
    model: Any,
    optimizer: optax.GradientTransformation,
    *mechanisms: Mechanism,
    loss: Callable[[jax.Array, jax.Array, jax.Array], jax.Array] = losses.cross_entropy,
    augment: Callable[[jax.Array, PyTree], PyTree] | None = None,
    active_classes: str = "seen",
    restart_optimizer: bool = False,
    bfloat16: bool = False,
) -> Method:
    """A method. With no mechanisms it is plain training.

    >>> from cljax import methods, models
    >>> method = learner(models.mlp(10), optax.adam(1e-3), methods.ewc(100.0), methods.derpp())

    Args:
      model: A flax linen module or a `models.Model`, with one output for each class of the stream.
      optimizer: Its `update` is also given `value=` (the loss), `grad=`, `task=`, and for
        `optim.hcgd` the batch's probabilities as `outputs=`, `outputs_mask=` and `axis_name=`.
      *mechanisms: What the method adds to plain training.
      loss: `loss(logits, labels, active)` gives one value an example. A regression takes
        `losses.squared_error`.
      augment: `augment(key, input)` changes one example, such as `data.crop_and_flip`. Each step
        applies it to the new examples and to replayed ones. Buffers store them unchanged.
      active_classes: The outputs that are trained outside Task-IL: those "seen" so far, "all", or
        only those of the example's own "task". Prediction is always among the classes seen.
      restart_optimizer: Whether each task begins with a fresh optimiser state.
      bfloat16: Whether a step's shared forward and backward pass run in it. The state, the losses,
        Fishers, solvers, teachers and predictions keep their own types.
    """
    model = as_model(model)
    _hooks.check(mechanisms)
    _checks.choice("active_classes", active_classes, ("seen", "all", "task"))
    _checks.flag("restart_optimizer", restart_optimizer)
    _checks.flag("bfloat16", bfloat16)
    classifies = loss is losses.cross_entropy

    def in_use(states: dict[str, PyTree], classes: Classes) -> Model:
        for name, hook in _hooks.having(mechanisms, "model"):
            return hook(states.get(name), model, classes)
        return model

    def fields(state: State, key: jax.Array | None, axis_name: str | None) -> dict[str, Any]:
        shared = {k: getattr(state, k) for k in ("params", "model_state", "classes", "task")}
        shared["model"] = in_use(state.mechanisms, state.classes)
        protocol = {"_loss": loss, "_augment": augment, "_active_classes": active_classes}
        return {"key": key, "axis_name": axis_name, **shared, **protocol}

    def init(key: jax.Array, spec: Spec) -> State:
        if spec.regression and classifies:
            raise _checks.InputError("A regression needs a loss, such as losses.squared_error.")
        if spec.regression and (refused := [m.name for m in mechanisms if m.needs_classes]):
            raise _checks.InputError(f"{refused[0]} needs classes, and this is a regression.")
        shared = spec.regression and spec.scenario == "domain"  # so no output is ever masked
        table = jnp.full((spec.num_tasks, spec.num_classes), shared)
        classes = Classes(table, jnp.array(spec.scenario == "task"))
        params, model_state = in_use({}, classes).init(_hooks.subkey(key, "model"), spec)
        state = State(params, model_state, optimizer.init(params), {}, classes, jnp.int32(0))

        def started(state: State, some: list[Mechanism]) -> State:
            context = Context(**fields(state, key, None))
            hooks = _hooks.having(some, "init")
            states = {name: hook(spec, _hooks.view(context, name, "init")) for name, hook in hooks}
            return state._replace(mechanisms=state.mechanisms | states)

        state = started(state, [m for m in mechanisms if m.model])  # the model may need its state
        context = Context(**fields(state, key, None))
        shape = jax.eval_shape(lambda: context.forward(spec.zeros(1), state.task)).logits.shape
        if shape != (1, spec.num_classes):
            raise _checks.InputError(
                f"The model gives logits of shape {shape} for one example, but there are "
                f"{spec.num_classes} classes."
            )
        # Weak types would make the first step compile apart from the rest.
        return jax.tree.map(_strong, started(state, [m for m in mechanisms if not m.model]))

    def boundary(
        which: str, state: State, task: Task, key: jax.Array, axis_name: str | None
    ) -> State:
        for name, hook in _hooks.having(mechanisms, which):
            context = _hooks.view(Context(**fields(state, key, axis_name)), name, which)
            old = state.mechanisms.get(name), state.params
            own, params = _hooks.same_form(hook(old[0], task, context), old, f"{name}.{which}")
            states = state.mechanisms if own is None else {**state.mechanisms, name: own}
            state = state._replace(params=params, mechanisms=states)
        return state

    def begin_task(
        state: State, task: Task, key: jax.Array, *, axis_name: str | None = None
    ) -> State:
        table = jnp.asarray(state.classes.table)
        _check_capacity(task, *table.shape)
        outputs = (
            task.labels[:, None] if task.labels.ndim == 1 else jnp.arange(table.shape[1])[None]
        )
        counts = jnp.zeros(table.shape, jnp.int32)
        counts = counts.at[task.owners[:, None], outputs].add(task.mask[:, None])
        classes = state.classes._replace(table=table | (_devices.total(counts, axis_name) > 0))
        index = task.index if axis_name is None else jax.lax.pmax(task.index, axis_name)
        state = state._replace(classes=classes, task=index)
        state = boundary("begin_task", state, task, key, axis_name)
        if not restart_optimizer:
            return state
        fresh = _hooks.same_form(optimizer.init(state.params), state.opt_state, "The optimiser")
        return state._replace(opt_state=fresh)

    def step(
        state: State, batch: Batch, key: jax.Array, *, axis_name: str | None = None
    ) -> tuple[State, dict[str, jax.Array]]:
        state = jax.tree.map(jnp.asarray, state)
        batch = _complete(batch, state.task, classifies)
        own: dict[str, Any] = {"batch": batch, "original": batch, "_bfloat16": bfloat16}
        context = Step(**fields(state, key, axis_name) | own)
        return training_step(mechanisms, optimizer, state, context)

    def end_task(
        state: State, task: Task, key: jax.Array, *, axis_name: str | None = None
    ) -> State:
        return boundary("end_task", jax.tree.map(jnp.asarray, state), task, key, axis_name)

    def predict(state: State, inputs: PyTree, task: Any = None) -> jax.Array:
        state = jax.tree.map(jnp.asarray, state)
        context = Context(**fields(state, None, None))
        task = jnp.broadcast_to(jnp.asarray(-1 if task is None else task), (length(inputs),))
        output = context.forward(inputs, task)
        logits = output.logits
        for name, hook in _hooks.having(mechanisms, "readout"):
            logits = hook(state.mechanisms.get(name), output, context)
        active = state.classes.of(task)
        # The classes of a task that has not begun are unknown, so in Task-IL none is ruled out.
        unknown = state.classes.task_given & ~active.any(-1, keepdims=True)
        absent = state.classes.task_given & ((task < 0) | (task >= len(state.classes.table)))
        return jnp.where(absent[:, None], jnp.nan, losses.mask_logits(logits, active | unknown))

    return Method(init, begin_task, step, end_task, predict)


def _strong(x: Any) -> jax.Array:
    x = jnp.asarray(x)
    return x.astype(x.dtype) if x.weak_type else x


def _complete(batch: Batch, current: jax.Array, classifies: bool) -> Batch:
    size, labels = length(batch.inputs), jnp.asarray(batch.labels)
    if labels.shape[: None if classifies else 1] != (size,):
        raise _checks.InputError(
            f"{size} inputs need labels of shape ({size},), not {labels.shape}."
        )
    task = jnp.asarray(current if batch.task is None else batch.task, jnp.int32)
    mask = jnp.asarray(True if batch.mask is None else batch.mask, bool)
    task, mask = (jnp.broadcast_to(x, (size,)) for x in (task, mask))
    return batch._replace(labels=labels, task=task, mask=mask)


def _check_capacity(task: Task, num_tasks: int, num_classes: int) -> None:
    """Traced values cannot be checked. There, a label beyond the capacity makes the loss NaN."""
    for what, values, limit in (
        ("task", task.owners, num_tasks),
        ("class", task.labels, num_classes),
    ):
        if isinstance(values, jax.core.Tracer) or values.ndim > 1:
            continue
        if len(outside := np.setdiff1d(values, np.arange(limit))):
            raise _checks.InputError(
                f"There is no {what} {outside[0]}: the state was made for 0 to {limit - 1}."
            )
