"""Progressive neural networks (Rusu et al., 2016, arXiv:1606.04671)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax.data import Spec, Task
from cljax.methods import Classes, Context, Entry, Mechanism
from cljax.methods.parts import (
    any_under_vmap,
    layers_of,
    require_own_params,
    require_task_il,
    select,
    take,
)
from cljax.models import Layer, Model, Output
from cljax.typing import Params, PyTree


class Columns(NamedTuple):
    params: Params  # the finished columns', along a leading axis with room for every task
    model_state: PyTree
    finished: jax.Array  # how many, and so the number of the one in training
    of_task: jax.Array  # each task's column, or −1


def pnn() -> Mechanism:
    """Gives each task a fresh copy of the model, which also reads the earlier copies' activity.

    Every layer with parameters but the first gets U relu(V (a ⊙ h)) added to its output, where h is
    that layer's input in the earlier columns. U and V act on the last axis, and an image h is first
    resized to the output's sides. The model must be a sequence.

    Only the column in training is among the parameters. Finished ones are in this mechanism's
    state, statistics included, and never change: a task that comes back learns nothing more.
    """

    def init(spec: Spec, context: Context) -> Columns:
        require_own_params("pnn", context, "column", "laterals")
        params, state = jax.tree.map(
            lambda x: jnp.zeros((spec.num_tasks, *x.shape), x.dtype),
            (context.params, context.model_state),
        )
        return Columns(params, state, jnp.int32(0), jnp.full(spec.num_tasks, -1, jnp.int32))

    def begin_task(columns: Columns, task: Task, context: Context) -> tuple[Columns, Params]:
        table = context.classes.table
        of_task = jnp.where(table.any(1) & (columns.of_task < 0), columns.finished, columns.of_task)
        example = take(task.batch(jnp.arange(1)).inputs, 0)
        spec = Spec(example, table.shape[1], len(table), "task", problem=task.problem)
        return columns._replace(of_task=of_task), context.model.init(context.key, spec)[0]

    def end_task(columns: Columns, task: Task, context: Context) -> Columns:
        used = (columns.of_task == columns.finished).any()
        params, state = jax.tree.map(
            lambda room, x: room.at[columns.finished].set(x, mode="drop"),
            (columns.params, columns.model_state),
            (context.params, context.model_state),
        )
        return Columns(params, state, columns.finished + used, columns.of_task)

    return Mechanism("pnn", model=_network, init=init, begin_task=begin_task, end_task=end_task)


def _network(columns: Columns | None, model: Model, classes: Classes) -> Model:
    layers, room = layers_of("pnn", model), len(classes.table)

    def init(key: jax.Array, spec: Spec) -> tuple[Params, PyTree]:
        require_task_il("pnn", spec)
        params, state = model.init(jax.random.fold_in(key, 0), spec)
        _, sides = _shapes(layers, params, state, spec.zeros(1))
        laterals = []
        for i, (h, y) in enumerate(sides, 1):
            a, v, u = jax.random.split(jax.random.fold_in(key, i), 3)
            width, shape = h.shape[-1], (room, h.shape[-1], h.shape[-1])
            lateral = {
                "scale": 0.1 * jax.random.normal(a, (room,), h.dtype),
                "down": jax.random.normal(v, shape, h.dtype) * (2 / width) ** 0.5,
                "up": jax.random.normal(u, (width, y.shape[-1]), h.dtype) * width**-0.5,
            }
            laterals.append(lateral)
        return {"column": params, "laterals": laterals}, state

    def apply(
        params: Params, state: PyTree, inputs: PyTree, task: jax.Array, keys: jax.Array | None
    ) -> tuple[Output, PyTree]:
        def zeros(x: Any, *axes: int) -> jax.Array:  # typed as the inputs are under `shard_map`
            return jnp.zeros_like(jax.tree.leaves(inputs)[0], x.dtype, (*axes, *x.shape))

        output, sides = _shapes(layers, params["column"], state, inputs)
        start = jax.tree.map(zeros, output), [zeros(h, room) for h, _ in sides]
        if columns is None:  # a later mechanism's network is being initialised
            output, _, state = _column(layers, params, state, inputs, start[1], keys)
            return output, state
        wanted = columns.of_task[task]

        def needed(j: jax.Array) -> jax.Array:
            return (j < columns.finished) & (j <= wanted.max())

        def with_column(j: jax.Array, before: Any) -> Any:
            own, own_state = take((columns.params, columns.model_state), j)
            output, activity, _ = _column(layers, own, own_state, inputs, before[1], None)
            activity = select(needed(j), activity, take(before[1], j))
            kept = [every.at[j].set(h) for every, h in zip(before[1], activity, strict=True)]
            return select(needed(j) & (wanted == j), output, before[0]), kept

        def turn(before: Any, j: jax.Array) -> tuple[Any, None]:
            runs = any_under_vmap(needed(j))
            return jax.lax.cond(runs, with_column, lambda j, before: before, j, before), None

        (finished, earlier), _ = jax.lax.scan(turn, start, jnp.arange(room))
        output, _, state = _column(layers, params, state, inputs, earlier, keys)
        return select(wanted == columns.finished, output, finished), state

    return Model(init, apply)


def _column(
    layers: tuple[Layer, ...],
    params: Params,
    state: PyTree,
    x: PyTree,
    earlier: list[jax.Array],
    keys: jax.Array | None,
) -> tuple[Output, list[jax.Array], PyTree]:
    """The output, what later columns read of this one, and the next state."""
    own, activity = params["column"], []
    laterals = dict(
        zip(_joints(layers, own), zip(params["laterals"], earlier, strict=True), strict=True)
    )
    for i, layer in enumerate(layers):
        h, (x, state) = x, layer.apply(own, state, x, keys)
        if i in laterals:
            lateral, others = laterals[i]
            down = lateral["scale"][:, None, None] * lateral["down"]
            x += jax.nn.relu(jnp.einsum("t...i,tij->...j", others, down)) @ lateral["up"]
            activity.append(_fit(h, x))
    return Output(x, h), activity, state


def _shapes(
    layers: tuple[Layer, ...], params: Params, state: PyTree, inputs: PyTree
) -> tuple[Output, list[tuple[Any, Any]]]:
    """Gives the shapes of the output, and of each lateral connection's input and output."""

    def run(x: PyTree) -> tuple[Output, list[tuple[Any, Any]]]:
        sides = []
        for i, layer in enumerate(layers):
            h, x = x, layer.apply(params, state, x, None)[0]
            sides += [(_fit(h, x), x)] if i in _joints(layers, params) else []
        return Output(x, h), sides

    return jax.eval_shape(run, inputs)


def _joints(layers: tuple[Layer, ...], params: Params) -> list[int]:
    return [i for i, layer in enumerate(layers) if layer.name in params][1:]


def _fit(h: jax.Array, y: jax.Array) -> jax.Array:
    """`h` with the axes that `y` has between the examples and the channels."""
    if h.ndim != y.ndim:
        h = h.mean(range(1, h.ndim - 1), keepdims=True).reshape(len(h), *[1] * (y.ndim - 2), -1)
    return jax.image.resize(h, (*y.shape[:-1], h.shape[-1]), "linear")


ENTRIES = [Entry("pnn", "progressive networks: a frozen column a task", pnn, scenarios=("task",))]
