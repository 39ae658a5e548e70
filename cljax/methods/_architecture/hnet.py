"""Hypernetworks (von Oswald et al., 2020, arXiv:1906.00695), whole or partial (Hemati et al., 2023,
arXiv:2306.10724).
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax import InputError, checks
from cljax.data import Spec, Task
from cljax.methods import Context, Entry, Mechanism, Step, conditions
from cljax.methods.parts import (
    BACKBONE,
    any_under_vmap,
    expand_like,
    layers_of,
    require_own_params,
    require_task_il,
    select,
    take,
    tasks_in,
)
from cljax.models import Model, Output
from cljax.typing import Params, PyTree, Scalar

_HIDDEN = (50, 32)
_FILTER = 32


class HnetState(NamedTuple):
    old: Params  # the hypernetwork at the last task's end
    finished: jax.Array  # [task]
    current: jax.Array  # [task]: those in training
    latest: jax.Array  # the task that ended last


def hnet(
    beta: Scalar = 0.5,
    lookahead: Scalar = 1e-3,
    *,
    frozen_layers: int = 0,
    embedding_size: int = 32,
    embedding_init: str = "random",
) -> Mechanism:
    """Generates the model's kernels from a learnt embedding of the task, and holds old ones still.

    The gradient gains that of beta · mean_j ‖h(e_j; Θ − lookahead · g) − h_old(e_j)‖² over the
    other finished tasks j, where g, the objective's gradient, counts as a constant. The reported
    loss leaves this term out. Biases, scales and running statistics are stored for each task.

    Args:
      beta: β.
      lookahead: The size of the step that is anticipated: the learning rate, in the authors' code.
      frozen_layers: So many of a sequence's first layers with parameters are not generated. They
        learn the first task and are then frozen. HN-k is k + 1 on a ResNet: the stem and k stages.
      embedding_size: Of a task's embedding.
      embedding_init: "random", N(0, 1), or a copy of the "previous" task's.
    """
    checks.number("beta", beta)
    checks.number("lookahead", lookahead)
    checks.count("frozen_layers", frozen_layers, least=0)
    checks.count("embedding_size", embedding_size)
    checks.choice("embedding_init", embedding_init, ("random", "previous"))

    def init(spec: Spec, context: Context) -> HnetState:
        require_own_params("hnet", context, "embeddings", "vectors")
        none = jnp.zeros(spec.num_tasks, bool)
        return HnetState(context.params["hypernetwork"], none, none, jnp.int32(0))

    def begin_task(state: HnetState, task: Task, context: Context) -> tuple[HnetState, Params]:
        current, params = tasks_in(task, context), dict(context.params)
        new = current & ~state.finished & state.finished.any()
        for name in ("vectors", "embeddings")[: 1 + (embedding_init == "previous")]:
            copies = take(params[name], jnp.full(len(new), state.latest))
            params[name] = select(new, copies, params[name])
        return state._replace(current=current), params

    def gradients(state: HnetState, gradient: Params, step: Step) -> Params:
        old = state.finished & ~state.current

        def mean_drift(ahead: Params) -> jax.Array:
            values = drift(ahead, state.old, step.params["embeddings"])
            return jnp.sum(values, where=old) / jnp.maximum(old.sum(), 1)

        now, own = step.params["hypernetwork"], step.gradient["hypernetwork"]
        pull = jax.grad(mean_drift)(optax.tree.add_scale(now, -lookahead, own))
        return {
            **gradient,
            "hypernetwork": optax.tree.add_scale(gradient["hypernetwork"], beta, pull),
        }

    def trainable(state: HnetState, tree: PyTree, context: Context) -> PyTree:
        def mask(path: tuple[Any, ...], x: jax.Array) -> Any:
            name = getattr(path[0], "key", None)
            if name in ("vectors", "embeddings"):
                return expand_like(state.current, x)
            return ~state.finished.any() if name == BACKBONE else True

        return jax.tree.map_with_path(mask, tree)

    def end_task(state: HnetState, task: Task, context: Context) -> HnetState:
        old, finished = context.params["hypernetwork"], state.finished | state.current
        return HnetState(old, finished, state.current, context.task)

    return Mechanism(
        "hnet",
        model=lambda state, model, classes: _network(model, frozen_layers, embedding_size),
        init=init,
        begin_task=begin_task,
        gradients=gradients,
        trainable=trainable,
        end_task=end_task,
    )


def weights_of(params: Params, task: Any) -> Params:
    """The model's own parameters for one task."""
    kernels = generate(params["hypernetwork"], params["embeddings"][task])
    made = jax.tree.map(
        lambda kernel, vector: vector if kernel is None else kernel,
        kernels,
        take(params["vectors"], task),
        is_leaf=lambda x: x is None,
    )
    return {**params[BACKBONE], **made} if params[BACKBONE] else made


def _network(model: Model, frozen_layers: int, embedding_size: int) -> Model:
    def init(key: jax.Array, spec: Spec) -> tuple[Params, PyTree]:
        require_task_il("hnet", spec)
        for_model, for_generator, embeddings = jax.random.split(key, 3)
        (made, state), stored = model.init(for_model, spec), {}
        if frozen_layers:
            names = [one.name for one in layers_of("hnet", model) if one.name in made]
            stored = {name: made[name] for name in names[:frozen_layers]}
            made = {name: made[name] for name in made if name not in stored}
        kernels = jax.tree.map(lambda x: x if x.ndim > 1 else None, made)
        if not jax.tree.leaves(kernels):
            raise InputError(f"With frozen_layers={frozen_layers}, no kernel is left to make.")
        dtype = jax.tree.leaves(kernels)[0].dtype

        def each(x: jax.Array) -> jax.Array:
            return jnp.broadcast_to(x, (spec.num_tasks, *x.shape))

        return {
            BACKBONE: stored,
            "hypernetwork": init_hypernetwork(for_generator, kernels, embedding_size, dtype),
            "embeddings": jax.random.normal(embeddings, (spec.num_tasks, embedding_size), dtype),
            "vectors": jax.tree.map(lambda x: None if x.ndim > 1 else each(x), made),
        }, jax.tree.map(each, state)

    def apply(
        params: Params, state: PyTree, inputs: PyTree, task: jax.Array, keys: jax.Array | None
    ) -> tuple[Output, PyTree]:
        """One pass for each task that the batch has an example of."""

        def run(t: jax.Array, before: Any, own: PyTree) -> tuple[Output, PyTree]:
            output, new = model.apply(weights_of(params, t), own, inputs, task, keys)
            output = output if before is None else select(task == t, output, before)
            return output, select((task == t).any(), new, own)

        def turn(before: Output, now: tuple[jax.Array, PyTree]) -> tuple[Output, PyTree]:
            t, own = now
            present = (task == t).any()
            own = select(present, own, own)  # typed as the new state is under `shard_map`
            # Within the `cond` too, or an absent task would fill a pass's residuals with zeros.
            passes = jax.checkpoint(run, prevent_cse=False), lambda t, *same: same
            return jax.lax.cond(any_under_vmap(present), *passes, t, before, own)

        # The compiler drops this call. Without the checkpoint, absent tasks would keep residuals.
        zeros = jax.tree.map(jnp.zeros_like, run(task[0], None, take(state, 0))[0])
        tasks = jnp.arange(len(params["embeddings"]))
        return jax.lax.scan(jax.checkpoint(turn, prevent_cse=False), zeros, (tasks, state))

    return Model(init, apply)


class Head(NamedTuple):
    """Each map has its bias as its last row."""

    filters: jax.Array  # [code + 1, filter, vector]
    shared: jax.Array  # [vector + 1, *the filter's shape]


def init_hypernetwork(key: jax.Array, kernels: Params, embedding_size: int, dtype: Any) -> Params:
    """Makes a hypernetwork whose first kernels have the scale of `kernels`.

    An embedding becomes a code. For each kernel, a linear head turns the code into one vector a
    filter, and a linear map that the kernel's filters share turns each vector into its filter.
    """
    keys = (jax.random.fold_in(key, i) for i in itertools.count())

    def draw(*shape: int) -> jax.Array:
        return jax.random.normal(next(keys), shape, dtype)

    def head(kernel: jax.Array) -> Head:
        # The two factors are equally large, so that one rate suits both.
        scale = (jnp.mean(kernel**2) / _FILTER) ** 0.25
        filters = scale * draw(_HIDDEN[-1] + 1, kernel.shape[-1], _FILTER) / 2**0.5
        return Head(filters, scale * draw(_FILTER + 1, *kernel.shape[:-1]).at[-1].set(0))

    widths = itertools.pairwise((embedding_size, *_HIDDEN))
    trunk = [draw(fan + 1, out).at[-1].set(0) * (2 / fan) ** 0.5 for fan, out in widths]
    return {"trunk": trunk, "heads": jax.tree.map(head, kernels)}


def generate(params: Params, embedding: jax.Array) -> Params:
    code = _code(params, embedding[None])

    def kernel(head: Head) -> jax.Array:
        return jnp.einsum("fv,v...->...f", _vectors(head, code)[0], head.shared)

    return jax.tree.map(kernel, params["heads"], is_leaf=is_head)


def drift(params: Params, old: Params, embeddings: jax.Array) -> jax.Array:
    """‖generate(params, e) − generate(old, e)‖² for each embedding e, with no kernel made.

    A kernel E A differs from E′A′ by [E − E′, E′] [A; A − A′], whose norm needs only small Gram
    matrices. Each term is a product of two differences, so nothing large cancels.
    """
    codes = _code(params, embeddings), _code(old, embeddings)
    total = jnp.zeros(len(embeddings), embeddings.dtype)
    heads = (jax.tree.leaves(own["heads"], is_leaf=is_head) for own in (params, old))
    for now, before in zip(*heads, strict=True):
        e, e_old = _vectors(now, codes[0]), _vectors(before, codes[1])
        left = jnp.concatenate([e - e_old, e_old], -1)
        right = jnp.concatenate([now.shared, now.shared - before.shared]).reshape(
            left.shape[-1], -1
        )
        gram = jnp.matmul(right, right.T, precision="highest")
        total += jnp.sum(jnp.matmul(left, gram, precision="highest") * left, (1, 2))
    return total


def is_head(node: Any) -> bool:
    return isinstance(node, Head)


def _code(params: Params, x: jax.Array) -> jax.Array:
    for layer in params["trunk"]:
        x = jax.nn.relu(_with_one(x) @ layer)
    return _with_one(x / x.shape[-1] ** 0.5)


def _vectors(head: Head, code: jax.Array) -> jax.Array:
    return _with_one(jnp.tensordot(code, head.filters, 1))


def _with_one(x: jax.Array) -> jax.Array:
    return jnp.concatenate([x, jnp.ones_like(x[..., :1])], -1)


ENTRIES = [
    Entry(
        "hnet",
        "a hypernetwork that generates the weights",
        hnet,
        scenarios=("task",),
        hyperparameter="beta",
        applies={
            "beta": conditions.stages(2),
            "lookahead": [conditions.stages(2), conditions.nonzero("beta")],
            "embedding_init": conditions.stages(2),
        },
        small={"embedding_size": 4, "learning_rate": 0.02},
    )
]
