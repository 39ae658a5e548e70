"""Prototype-augmented hypernetworks (De La Fuente, Pilligua et al., 2025, arXiv:2505.07450)."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import flax
import jax
import jax.numpy as jnp
import optax

from cljax import InputError, checks, losses
from cljax.data import Batch, Spec, Task
from cljax.methods import Classes, Context, Entry, Mechanism, Step, conditions
from cljax.methods.parts import (
    BACKBONE,
    Teacher,
    draw_examples,
    expand_like,
    feature_shape,
    require_own_params,
    require_task_il,
    select,
    without_head,
)
from cljax.models import Model, Output
from cljax.typing import Params, PyTree, Scalar


class PAHState(NamedTuple):
    teacher: Teacher
    opt_state: PyTree  # the second optimiser's


def pah(
    strength: Scalar = 0.5,
    alignment: Scalar = 1.0,
    temperature: Scalar = 2.0,
    *,
    prototype_size: int = 10,
    prototype_init: str = "resize",
    prototype_rate: Scalar = 1e-3,
    hypernetwork_width: int = 64,
    hypernetwork_depth: int = 2,
    hypernetwork_gain: Scalar = 0.01,
    task_classes: int | None = None,
    divergence: str = "forward",
    over_tasks: str = "mean",
    carry_gradient: bool = False,
    enlarge: bool = True,
) -> Mechanism:
    """Replaces the model's head with one that a hypernetwork makes of the task's prototypes.

    The learner's optimiser descends L_hm + strength · L_sm, where L_sm distils the other tasks'
    heads on the new inputs from the last task's end. Then an AdamW of its own moves those tasks'
    prototypes down alignment · L_sp, the same distillation with the prototypes as the inputs.
    It is for Task-IL, where tasks have outputs of their own. The defaults follow the authors'
    description, where their code differs from it.

    Args:
      strength: The weight of L_sm.
      alignment: The weight of L_sp. Under AdamW it matters little, unless it is 0 or the gradient
        is carried.
      temperature: T in T² · KL, for both.
      prototype_size: The side of the grey square. If inputs are vectors, so are prototypes.
      prototype_init: One training image of the class, by "resize" or by a central "crop", or
        "random", N(0.5, 0.1²). For vectors the first two take the class's mean.
      prototype_rate: The second optimiser's.
      hypernetwork_width: Of its hidden layers.
      hypernetwork_depth: How many it has.
      hypernetwork_gain: Multiplies its last layer's initial weights. The code has 0.1.
      task_classes: The most classes in a task. By default, the classes over the tasks.
      divergence: "forward" is KL(teacher ‖ student). The authors' code has the "reverse".
      over_tasks: The "mean" over old tasks. The code has the "sum".
      carry_gradient: Adds the first optimiser's gradient to the second's, as the code does.
      enlarge: Resizes prototypes to the inputs' size for the backbone. The code does not, which is
        cheaper, but needs a backbone that takes any size.
    """
    for name, value in (("strength", strength), ("alignment", alignment)):
        checks.number(name, value)
    checks.number("temperature", temperature, positive=True)
    checks.number("prototype_rate", prototype_rate)
    checks.count("prototype_size", prototype_size)
    checks.count("hypernetwork_width", hypernetwork_width)
    checks.count("hypernetwork_depth", hypernetwork_depth, least=0)
    checks.number("hypernetwork_gain", hypernetwork_gain)
    checks.count("task_classes", task_classes, optional=True)
    checks.choice("prototype_init", prototype_init, ("resize", "crop", "random"))
    checks.choice("divergence", divergence, ("forward", "reverse"))
    checks.choice("over_tasks", over_tasks, ("mean", "sum"))
    checks.flag("carry_gradient", carry_gradient)
    checks.flag("enlarge", enlarge)
    optimizer = optax.adamw(prototype_rate, eps_root=1e-16, weight_decay=0.01)
    sizes = (
        prototype_size,
        (hypernetwork_width,) * hypernetwork_depth,
        hypernetwork_gain,
        task_classes,
    )

    def distil(student: jax.Array, teacher: jax.Array, active: jax.Array) -> jax.Array:
        pair = (student, teacher) if divergence == "forward" else (teacher, student)
        return losses.distillation(*pair, active, temperature)

    def on_prototypes(
        context: Context, shape: tuple[int, ...], params: Params, model_state: PyTree
    ) -> jax.Array:
        """[task, slot, output]. Each task's prototypes are a batch of their own."""
        own = members(context.classes, slots_of(params))
        x = by_task(params["prototypes"], own)
        if len(shape) == 3:
            x = _resize(x, shape[:2]) if enlarge else x
            x = jnp.broadcast_to(x, (*x.shape[:-1], shape[-1]))

        def logits(x: jax.Array, task: jax.Array) -> jax.Array:
            return context.forward(x, task, params, model_state).logits

        return jax.vmap(logits)(x, jnp.arange(len(x)))

    def init(spec: Spec, context: Context) -> PAHState:
        require_own_params("pah", context, "hypernetwork", "prototypes")
        shape = spec.inputs.shape
        if prototype_init == "crop" and len(shape) == 3 and prototype_size > min(shape[:2]):
            raise InputError(f"Images of shape {shape} have no crop of side {prototype_size}.")
        params = context.params
        try:
            jax.eval_shape(lambda: on_prototypes(context, shape, params, context.model_state))
        except (flax.errors.ScopeParamShapeError, TypeError, InputError):
            raise InputError(
                f"The model cannot take prototypes of side {prototype_size}. Set enlarge=true."
            ) from None
        return PAHState(Teacher.of(context), optimizer.init(params["prototypes"]))

    def begin_task(state: PAHState, task: Task, context: Context) -> tuple[PAHState, Params]:
        params, slots = context.params, slots_of(context.params)
        most = context.classes.table.sum(1).max()
        if not isinstance(most, jax.core.Tracer) and most > slots:
            raise InputError(f"A task has {most} classes, but task_classes is {slots}.")
        if prototype_init == "random":
            return state, params
        new = context.classes.seen & ~state.teacher.classes.seen
        starts = _semantic(task, context, prototype_init)
        return state, {**params, "prototypes": select(new, starts, params["prototypes"])}

    def loss(state: PAHState, step: Step) -> jax.Array:
        teacher, batch = state.teacher, step.batch
        targets = teacher.forward(batch, step).logits

        def one(active: jax.Array) -> jax.Array:
            values = distil(step.output.logits, targets, active)
            return step.mean(step.weighted(values, batch), batch.mask)

        values = jax.vmap(one)(teacher.classes.table)
        return strength * teacher.over_heads(values, step, over_tasks)

    def correct(state: PAHState, step: Step) -> tuple[PAHState, Params]:
        teacher, prototypes = state.teacher, step.params["prototypes"]
        old, table = teacher.other_heads(step), teacher.classes.table
        shape = step.batch.inputs.shape[1:]
        targets = on_prototypes(step, shape, teacher.params, teacher.model_state)
        filled = jnp.arange(targets.shape[1])[None] < table.sum(1, keepdims=True)

        def misalignment(prototypes: jax.Array) -> jax.Array:
            params = {**step.params, "prototypes": prototypes}
            logits = on_prototypes(step, shape, params, step.model_state)
            values = jnp.sum(distil(logits, targets, table[:, None]), 1, where=filled)
            means = values / jnp.maximum(filled.sum(1), 1)
            return alignment * teacher.over_heads(means, step, over_tasks)

        gradient, moving = jax.grad(misalignment)(prototypes), (table & old[:, None]).any(0)
        if carry_gradient:
            gradient, moving = gradient + step.whole_gradient["prototypes"], step.classes.seen
        update, opt_state = optimizer.update(gradient, state.opt_state, prototypes)
        moved = prototypes + expand_like(moving & old.any() & (alignment > 0), update) * update
        state = state._replace(opt_state=select(old.any(), opt_state, state.opt_state))
        return state, {**step.params, "prototypes": moved}

    def end_task(state: PAHState, task: Task, context: Context) -> PAHState:
        return state._replace(teacher=Teacher.of(context))

    def grow(state: PAHState, fresh: PAHState, params: Params, context: Context) -> PAHState:
        if (slots := slots_of(params)) != slots_of(context.params):
            raise InputError(
                f"pah's hypernetwork makes heads of {slots} classes, and this capacity would "
                "change that. Give task_classes at the start."
            )
        return state

    return Mechanism(
        "pah",
        needs_classes=True,
        model=lambda state, model, classes: network(model, classes, *sizes),
        init=init,
        begin_task=begin_task,
        loss=loss,
        correct=correct,
        end_task=end_task,
        grow=grow,
    )


def network(
    model: Model,
    classes: Classes,
    size: int,
    hidden: Sequence[int],
    gain: Scalar,
    task_classes: int | None,
) -> Model:
    """Puts a backbone under heads that a hypernetwork generates from one prototype a class."""
    num_tasks, num_classes = classes.table.shape
    slots = task_classes or -(-num_classes // num_tasks)
    backbone = without_head(model)

    def init(key: jax.Array, spec: Spec) -> tuple[Params, PyTree]:
        require_task_il("pah", spec)
        for_backbone, noise, *keys = jax.random.split(key, len(hidden) + 3)
        params, state = backbone.init(for_backbone, spec)
        z = feature_shape(backbone, params, state, spec)
        shape = (num_classes, *_shape(spec.inputs, size))
        prototypes = 0.5 + 0.1 * jax.random.normal(noise, shape, z.dtype)
        widths = itertools.pairwise([slots * prototypes[0].size, *hidden, slots * z.size])
        he = jax.nn.initializers.variance_scaling(2, "fan_in", "normal")
        layers = [he(key, fan, z.dtype) for key, fan in zip(keys, widths, strict=True)]
        layers[-1] *= gain
        return {BACKBONE: params, "hypernetwork": layers, "prototypes": prototypes}, state

    def apply(
        params: Params, state: PyTree, inputs: PyTree, task: jax.Array, keys: jax.Array | None
    ) -> tuple[Output, PyTree]:
        (_, z), state = backbone.apply(params[BACKBONE], state, inputs, task, keys)
        own = members(classes, slots)
        heads = generate(params["hypernetwork"], by_task(params["prototypes"], own))
        rows = jnp.zeros((num_classes, z.shape[1]), heads.dtype).at[own].add(heads, mode="drop")
        crowded = classes.table.sum(1).max() > slots  # an error, where the labels are not traced
        return Output(jnp.where(crowded, jnp.nan, z @ rows.T), z), state

    return Model(init, apply)


def members(classes: Classes, slots: int) -> jax.Array:
    """[task, slot]: each task's classes in order, and then an index past the last class."""
    absent = classes.table.shape[1]
    return jax.vmap(lambda own: jnp.nonzero(own, size=slots, fill_value=absent)[0])(classes.table)


def by_task(prototypes: jax.Array, members: jax.Array) -> jax.Array:
    """[task, slot, ...], with 0 in the slots that no class has."""
    return prototypes.at[members].get(mode="fill", fill_value=0)


def generate(layers: Sequence[jax.Array], prototypes: jax.Array) -> jax.Array:
    """The heads, [task, slot, feature], of the prototypes `by_task`."""
    x = prototypes.reshape(len(prototypes), -1)
    for weights in layers[:-1]:
        x = jax.nn.leaky_relu(x @ weights, 0.01)
    return (x @ layers[-1]).reshape(*prototypes.shape[:2], -1)


def slots_of(params: Params) -> int:
    return len(params["hypernetwork"][0]) // params["prototypes"][0].size


def _shape(inputs: PyTree, size: int) -> tuple[int, ...]:
    if not hasattr(inputs, "shape") or not jnp.issubdtype(inputs.dtype, jnp.floating):
        raise InputError(f"pah needs images or vectors of floats as inputs, got {inputs}.")
    return (size, size, 1) if len(inputs.shape) == 3 else inputs.shape


def _semantic(task: Task, context: Context, how: str) -> jax.Array:
    """A start for each class of `task`, shaped as the prototypes."""
    blank = jnp.zeros_like(context.params["prototypes"])
    if blank.ndim != 4:

        def sums(batch: Batch) -> tuple[jax.Array, jax.Array]:
            labels = jnp.where(batch.mask, batch.labels, len(blank))
            counts = jnp.zeros(len(blank), blank.dtype).at[labels].add(1, mode="drop")
            return blank.at[labels].add(batch.inputs, mode="drop"), counts

        total, counts = context.total(sums, task)
        return total / expand_like(jnp.maximum(counts, 1), total)
    batch, ranks = draw_examples(task, len(blank), context, by="class")
    x, side = batch.inputs.mean(-1, keepdims=True), blank.shape[1]
    top, left = ((whole - side) // 2 for whole in x.shape[1:3])
    x = x[:, top : top + side, left : left + side] if how == "crop" else _resize(x, (side, side))
    return blank.at[jnp.where(ranks == 0, batch.labels, len(blank))].set(x, mode="drop")


def _resize(images: jax.Array, sides: tuple[int, ...]) -> jax.Array:
    return jax.image.resize(images, (*images.shape[:-3], *sides, 1), "linear")


_ALIGNS = [conditions.stages(2), conditions.nonzero("alignment")]
_IMAGES = "images", lambda config: not config["features"] and config.get("input_axes", 3) == 3

ENTRIES = [
    Entry(
        "pah",
        "prototype-augmented hypernetworks",
        pah,
        scenarios=("task",),
        hyperparameter="temperature",
        applies={
            **dict.fromkeys(
                ("strength", "alignment", "temperature", "divergence"), conditions.stages(2)
            ),
            "over_tasks": conditions.stages(3),
            **dict.fromkeys(("prototype_rate", "carry_gradient"), _ALIGNS),
            "prototype_size": _IMAGES,
            "enlarge": [_IMAGES, *_ALIGNS],
            "hypernetwork_width": conditions.nonzero("hypernetwork_depth"),
        },
        small={"prototype_rate": 0.01, "hypernetwork_gain": 0.1, "learning_rate": 0.02},
    )
]
