"""Makes a method of a model, an optimiser and any number of mechanisms."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from cljax import checks, losses
from cljax._arrays import drop_weak_types, floats_as, length, over_positions, same_form
from cljax._batch import completed
from cljax._errors import InputError
from cljax._meshes import with_auto_axes_like
from cljax.data import Batch, Problem, Spec, Task
from cljax.data._names import hashed_names
from cljax.methods._core import boundaries, hooks
from cljax.methods._core.classes import Classes, with_classes_in, with_classes_of
from cljax.methods._core.context import Context, Step
from cljax.methods._core.interface import Mechanism, Method, State
from cljax.methods._core.made_from import Known, made_from
from cljax.methods._core.meshes import on_any_mesh, with_own_shardings
from cljax.methods._core.step import training_step
from cljax.methods._core.teacher import teachers_in
from cljax.methods._core.validation import (
    check_logits,
    check_problem,
    check_separable,
    check_weights,
)
from cljax.models import Model, Output
from cljax.models._adapters import as_model
from cljax.models._frozen import trained_part
from cljax.models._known_features import with_known_features
from cljax.models._stored import as_arrays
from cljax.optim._consolidate import has_task_ends
from cljax.optim._reassociate import reassociate
from cljax.typing import Params, PyTree


def learner(
    model: Any,
    optimizer: optax.GradientTransformation,
    *mechanisms: Mechanism,
    loss: Callable[[jax.Array, jax.Array, jax.Array], jax.Array] = losses.cross_entropy,
    augment: Callable[[jax.Array, PyTree], PyTree] | None = None,
    active_classes: str = "seen",
    restart_optimizer: bool = False,
    bfloat16: bool = False,
    problem: Problem | None = None,
    updates: int = 1,
    accumulate: int = 1,
) -> Method:
    """Makes a method from a model, an optimiser and mechanisms. With none it is plain training.

    >>> from cljax import methods, models
    >>> method = learner(models.mlp(10), optax.adam(1e-3), methods.ewc(100.0), methods.derpp())

    Args:
      model: A linen, NNX or Equinox module or a `models.Model`, with one output for each class of
        the stream.
      optimizer: Its `update` is also given `value=` (the loss), `grad=`, `task=`, and for
        `optim.hcgd` the batch's probabilities as `outputs=`, `outputs_mask=` and `axis_name=`.
      *mechanisms: What the method adds to plain training.
      loss: `loss(logits, labels, active)` gives one value an example. A regression takes
        `losses.squared_error`.
      augment: `augment(key, input)` changes one example, such as `data.crop_and_flip`. Each step
        applies it to the new examples and to replayed ones. Buffers store them unchanged.
      active_classes: The outputs that are trained outside Task-IL: those "seen" so far, "all", or
        only those of the example's own "task". Prediction is always among the classes seen.
        With "all" a step adds its batch's to those. So it does with "seen", if no task has begun
        and no mechanism needs boundaries. Otherwise only `begin_task` does, and a step on any other
        class has a loss of NaN.
      restart_optimizer: Whether each task begins with a fresh optimiser state.
      bfloat16: Whether a step's shared forward and backward pass run in it. The state, the losses,
        Fishers, solvers, teachers and predictions keep their own types.
      problem: The stream's, in place of `loss`. It is needed for all but a classification and a
        regression.
      updates: How often a step moves the parameters on its batch, each time with other replayed
        examples. Buffers are offered the batch once, in the last. A step reports their mean.
      accumulate: In how many microbatches a step passes over its new and replayed examples, to save
        memory. They are weighted by their real targets, so the gradient is the whole batch's. A
        pass that a hook makes for itself is divided too. Batch statistics are each microbatch's.
    """
    checks.choice("active_classes", active_classes, ("seen", "all", "task"))
    checks.flag("restart_optimizer", restart_optimizer)
    checks.flag("bfloat16", bfloat16)
    checks.count("updates", updates)
    checks.count("accumulate", accumulate)
    if problem is not None and loss not in (losses.cross_entropy, problem.loss):
        raise InputError("A problem has its own loss. Give loss or problem, not both.")
    model, named = as_model(model), hooks.check_mechanisms(mechanisms)
    made = Learner(
        model,
        optimizer,
        named,
        boundaries.why_boundaries(named, active_classes),
        loss if problem is None else problem.loss,
        problem,
        augment,
        active_classes,
        restart_optimizer,
        bfloat16,
        updates,
        accumulate,
    )
    return made_from(made, _as_method)


def _as_method(made: "Learner") -> Method:
    method = Method(made.init, made.begin_task, made.step, made.end_task, made.predict)
    return on_any_mesh(method, made.model.frozen)


@dataclasses.dataclass(frozen=True, eq=False)
class Learner:
    """`learner`'s arguments, and the five functions of them."""

    model: Model
    optimizer: optax.GradientTransformation
    mechanisms: list[Mechanism]
    why_boundaries: str | None  # None if it can do without
    loss: Callable[[jax.Array, jax.Array, jax.Array], jax.Array]
    problem: Problem | None
    augment: Callable[[jax.Array, PyTree], PyTree] | None
    active_classes: str
    restart_optimizer: bool
    bfloat16: bool
    updates: int
    accumulate: int
    known: Known = Known()  # what the training loop has computed for it

    def init(self, key: jax.Array, spec: Spec) -> State:
        check_problem(spec, self.problem, self.loss, self.mechanisms)
        if self.accumulate > 1:
            check_separable(self.mechanisms)
        if self.why_boundaries and not spec.boundaries:
            raise InputError(self.why_boundaries)
        all_shared = not spec.problem.has_classes and spec.scenario == "domain"
        table = jnp.full((spec.num_tasks, spec.num_classes), all_shared)
        classes = Classes(table, jnp.array(spec.scenario == "task"))
        frozen = as_arrays(self.model.frozen)
        network = self._network({}, classes, frozen)
        params, model_state = network.init(hooks.subkey(key, "model"), spec)
        opt_state = self.optimizer.init(params)
        if has_task_ends(opt_state):
            raise InputError(
                "A learner does not call optim.consolidate, so the optimiser's ewc, si, owm or the "
                "like would do nothing. Give it that mechanism instead, such as methods.ewc(100.0)."
            )
        names = hashed_names(spec.names, spec.num_classes) if spec.problem.has_classes else None
        state = State(params, model_state, opt_state, {}, classes, jnp.int32(0), frozen, names)

        states = with_auto_axes_like(
            params, functools.partial(self._first_states, spec), state, key
        )
        return drop_weak_types(state._replace(mechanisms=states))

    def _first_states(self, spec: Spec, state: State, key: jax.Array) -> dict[str, PyTree]:
        def started(state: State, some: list[Mechanism]) -> State:
            context, inits = Context(**self._fields(state, key)), hooks.with_hook(some, "init")
            states = {k: init(spec, hooks.for_hook(context, k, "init")) for k, init in inits}
            return state._replace(mechanisms=state.mechanisms | states)

        for mechanism in self.mechanisms:  # the network may need the states of those that wrap it
            state = started(state, [mechanism]) if mechanism.model else state
        check_logits(Context(**self._fields(state, key)), spec)
        return started(state, [m for m in self.mechanisms if not m.model]).mechanisms

    def begin_task(
        self, state: State, task: Task, key: jax.Array, *, axis_name: str | None = None
    ) -> State:
        check_weights(task.weights, self.mechanisms)
        classes = with_classes_of(task, state.classes, axis_name)
        index = task.index if axis_name is None else jax.lax.pmax(task.index, axis_name)
        state = state._replace(classes=classes, task=index)
        state = self._boundary("begin_task", state, task, key, axis_name)
        if not self.restart_optimizer:
            return state
        fresh = same_form(self.optimizer.init(state.params), state.opt_state, "The optimiser")
        return state._replace(opt_state=fresh)

    def step(
        self, state: State, batch: Batch, key: jax.Array, *, axis_name: str | None = None
    ) -> tuple[State, dict[str, jax.Array]]:
        check_weights(batch.weight, self.mechanisms)
        state = jax.tree.map(jnp.asarray, state)
        batch = completed(batch, boundaries.current_task(state))
        if self.active_classes == "all":  # any label trains, so any must become one to predict
            state = state._replace(classes=with_classes_in(batch, state.classes, axis_name))
        elif not self.why_boundaries:
            state = boundaries.with_classes_unless_begun(state, batch, axis_name)
        state, info = self._updates(state, batch, key, axis_name)
        # Before any task has begun no output is active, and a loss could pass for a true one.
        begun = state.classes.seen.any()
        if not isinstance(begun, jax.core.Tracer) and not begun:
            reason = self.why_boundaries or "Task-IL needs boundaries."
            warnings.warn(f"No task has begun, so the loss is NaN. {reason}", stacklevel=2)
        info["loss"] = jnp.where(begun, info["loss"], jnp.nan)
        return state, info

    def end_task(
        self, state: State, task: Task, key: jax.Array, *, axis_name: str | None = None
    ) -> State:
        for mechanism in self.mechanisms if task.anchored else ():
            if mechanism.observe and not mechanism.end_task:
                hooks.warn_of_idle_anchor(mechanism.name)
        return self._boundary("end_task", jax.tree.map(jnp.asarray, state), task, key, axis_name)

    def predict(self, state: State, inputs: PyTree, task: Any = None) -> jax.Array:
        state = jax.tree.map(jnp.asarray, state)
        task = jnp.broadcast_to(jnp.asarray(-1 if task is None else task), (length(inputs),))
        return self.read_out(state, self.context(state).forward(inputs, task), task)

    def read_out(self, state: State, output: Output, task: jax.Array) -> jax.Array:
        """Turns the network's output into a prediction."""
        context, classes = self.context(state), state.classes
        for name, readout in hooks.with_hook(self.mechanisms, "readout"):
            output = output._replace(logits=readout(state.mechanisms.get(name), output, context))
        active, logits = classes.of(task), output.logits
        # The classes of a task that has not begun are unknown, so in Task-IL none is ruled out.
        unknown = classes.task_given & ~active.any(-1, keepdims=True)
        absent = classes.task_given & ((task < 0) | (task >= len(classes.table)))
        absent, allowed = (over_positions(x, logits) for x in (absent[:, None], active | unknown))
        return jnp.where(absent, jnp.nan, losses.mask_logits(logits, allowed))

    def context(self, state: State, key: Any = None) -> Context:
        """Gives what hooks see outside training."""
        return Context(**self._fields(state, key))

    def bare_network(self, frozen: PyTree) -> Model:
        """Gives the model without its frozen weights, and with no mechanism's wrapper."""
        return trained_part(with_own_shardings(self.model), frozen)

    def _updates(
        self, state: State, batch: Batch, key: jax.Array, axis_name: str | None
    ) -> tuple[State, dict[str, jax.Array]]:
        if self.updates == 1:
            return self._update(self.mechanisms, state, batch, key, axis_name)

        def update(state: State, left: jax.Array) -> tuple[State, dict[str, jax.Array]]:
            folded = jax.random.fold_in(key, left)
            return self._update(self.mechanisms, state, batch, folded, axis_name, left == 0)

        state, reports = jax.lax.scan(update, state, jnp.arange(self.updates), reverse=True)
        return state, {name: values.mean(0) for name, values in reports.items()}

    def _update(
        self,
        mechanisms: list[Mechanism],
        state: State,
        batch: Batch,
        key: jax.Array,
        axis_name: str | None,
        last: Any = True,
    ) -> tuple[State, dict[str, jax.Array]]:
        """Moves the parameters once. `last` says whether that is the last time on this batch."""
        batch, bfloat16_model = completed(batch, boundaries.current_task(state)), None
        if self.bfloat16:
            frozen = state.frozen or jax.tree.map(jnp.asarray, self.model.frozen)
            frozen = frozen and (floats_as(jnp.bfloat16, frozen[0]), frozen[1])
            bfloat16_model = self._network(state.mechanisms, state.classes, frozen)
        step = Step(
            **self._fields(state, key, axis_name),
            batch=batch,
            original=batch._replace(mask=batch.mask & last),
            _bfloat16_model=bfloat16_model,
            _accumulate=self.accumulate,
        )
        train = functools.partial(training_step, mechanisms, state, step)
        return (reassociate(train) if any(m.reassociates for m in mechanisms) else train)()

    def _network(self, states: dict[str, PyTree], classes: Classes, frozen: PyTree) -> Model:
        """Puts the model, without its frozen weights, inside each mechanism's wrapper."""
        network = self.bare_network(frozen)
        if self.known.features is not None:
            network = with_known_features(self.bare_network, frozen, self.known.features)
        for name, wrap in hooks.with_hook(self.mechanisms, "model"):
            network = wrap(states.get(name), network, classes)
        return network

    def _fields(
        self, state: State, key: Any = None, axis_name: str | None = None
    ) -> dict[str, Any]:
        """Gives the fields that a `Context` and a `Step` share."""
        teachers = teachers_in(state.mechanisms) if self.known.teachers else ()
        network = self._network(state.mechanisms, state.classes, state.frozen)
        return {
            **{name: getattr(state, name) for name in ("params", "model_state", "classes")},
            "task": boundaries.current_task(state),
            "model": network,
            "key": key,
            "axis_name": axis_name,
            "optimizer": self.optimizer,
            "problem": self.problem,
            "_loss": self.loss,
            "_augment": self.augment,
            "_active_classes": self.active_classes,
            "_retrain": functools.partial(self._retrain, state, axis_name),
            "_teacher_tables": (network, [*zip(teachers, self.known.teachers, strict=True)]),
        }

    def _boundary(
        self, which: str, state: State, task: Task, key: jax.Array, axis_name: str | None
    ) -> State:
        for name, hook in hooks.with_hook(self.mechanisms, which):
            context = hooks.for_hook(Context(**self._fields(state, key, axis_name)), name, which)
            old = state.mechanisms.get(name), state.params, state.model_state
            new = hook(old[0], task, context)
            own, params, model_state = hooks.hook_result(new, old, f"{name}.{which}")
            states = state.mechanisms if own is None else {**state.mechanisms, name: own}
            state = state._replace(params=params, model_state=model_state, mechanisms=states)
        return state

    def _retrain(
        self,
        state: State,
        axis_name: str | None,
        key: jax.Array,
        draw: Callable[[jax.Array, jax.Array], Batch],
        steps: int,
        params: Params,
        model_state: PyTree,
    ) -> tuple[Params, PyTree]:
        """Carries out `Context.retrain`."""
        checks.count("steps", steps, least=0)
        freezes = [Mechanism(m.name, trainable=m.trainable) for m in self.mechanisms]

        def step(trained: tuple[PyTree, ...], number: jax.Array) -> tuple[tuple[PyTree, ...], None]:
            now = State(*trained, *state[3:])  # type: ignore[call-arg]
            for_batch, for_step = jax.random.split(jax.random.fold_in(key, number))
            moved, _ = self._update(freezes, now, draw(for_batch, number), for_step, axis_name)
            return (moved.params, moved.model_state, moved.opt_state), None

        start = drop_weak_types((params, model_state, self.optimizer.init(params)))
        return jax.lax.scan(step, start, jnp.arange(steps))[0][:2]
