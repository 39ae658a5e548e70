"""Fits the rows of the head by least squares."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax import InputError, checks
from cljax.data import Batch, Spec, Task
from cljax.methods import Context, Mechanism
from cljax.methods.parts import head_name
from cljax.typing import Params, Scalar


class Moments(NamedTuple):
    gram: jax.Array  # ZᵀZ
    cross: jax.Array  # ZᵀY
    examples: jax.Array  # N


def least_squares_head(
    ridge: Scalar = 1e-4, scale: Scalar = 1.0, *, cumulative: bool = False
) -> Mechanism:
    """Fits the head's rows for the new classes, at the start of every task but the first.

    With Z the task's N feature vectors and a column of ones, and Y its one-hot labels, the rows and
    their biases become scale · (ZᵀZ + ridge · N · I)⁻¹ ZᵀY. Other rows are left alone, so it does
    nothing in Domain-IL. The model must be a sequence that ends in a dense layer.

    With `cumulative`, ZᵀZ, ZᵀY and N also hold the finished tasks, each with the features that it
    ended with, and the rows of all classes seen are fitted at every task's start and end. If the
    features stand still, that is the fit to all the data at once. It keeps the square of the last
    layer's width in numbers, and no example.
    """
    checks.number("ridge", ridge, positive=True)
    checks.number("scale", scale)
    checks.flag("cumulative", cumulative)

    def fitted(moments: Moments, classes: jax.Array, context: Context) -> Params:
        name, (gram, cross, count) = head_name(context), moments
        head = context.params[name]
        gram += ridge * count * jnp.eye(len(gram), dtype=gram.dtype)
        rows = scale * jnp.linalg.solve(gram, cross)
        kernel = jnp.where(classes[None], rows[: len(head["kernel"])], head["kernel"])
        bias = {"bias": jnp.where(classes, rows[-1], head["bias"])} if "bias" in head else {}
        return {**context.params, name: {**head, "kernel": kernel, **bias}}

    def init(spec: Spec, context: Context) -> Any:
        head = context.params[head_name(context)]
        if "kernel" not in head or head["kernel"].shape[1:] != (spec.num_classes,):
            raise InputError("least_squares_head needs a model that ends in a dense layer.")
        if not cumulative:
            return context.classes.seen
        one = jnp.zeros(1, jnp.int32)
        return _moments(Batch(spec.zeros(1), one, one, one != 0), context)

    def begin_task(seen: jax.Array, task: Task, context: Context) -> tuple[jax.Array, Params]:
        own = context.total(lambda batch: _moments(batch, context), task)
        new = context.classes.seen & ~seen & seen.any()
        return context.classes.seen, fitted(own, new, context)

    def refit(old: Moments, task: Task, context: Context) -> tuple[Moments, Params]:
        total = optax.tree.add(old, context.total(lambda batch: _moments(batch, context), task))
        return total, fitted(total, context.classes.seen, context)

    def preview(old: Moments, task: Task, context: Context) -> tuple[Moments, Params]:
        return old, refit(old, task, context)[1]

    if cumulative:
        return Mechanism(
            "least_squares_head", init=init, begin_task=preview, end_task=refit, needs_classes=True
        )
    return Mechanism("least_squares_head", init=init, begin_task=begin_task, needs_classes=True)


def _moments(batch: Batch, context: Context) -> Moments:
    z = context.forward(batch.inputs, batch.task).features
    ones = int("bias" in context.params[head_name(context)])
    z = jnp.pad(z, ((0, 0), (0, ones)), constant_values=1)
    z = jnp.where(batch.mask[:, None], z, 0).astype(jnp.promote_types(z.dtype, "float32"))
    y = jax.nn.one_hot(batch.labels, len(context.classes.seen), dtype=z.dtype)
    weighted = z if batch.weight is None else z * batch.weight.astype(z.dtype)[:, None]
    gram, cross = (jnp.matmul(weighted.T, other, precision="highest") for other in (z, y))
    return Moments(gram, cross, batch.mask.sum())
