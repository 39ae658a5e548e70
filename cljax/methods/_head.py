"""Starts new classes' rows of the head at their least-squares fit."""

from typing import Any

import jax
import jax.numpy as jnp

from cljax import _checks
from cljax._types import Params, Scalar
from cljax.data import Batch, Spec, Task
from cljax.methods._context import Context
from cljax.methods._interface import Mechanism


def least_squares_head(ridge: Scalar = 1e-4, scale: Scalar = 1.0) -> Mechanism:
    """At the start of every task but the first, fits the head's rows for the new classes.

    With Z the task's N feature vectors and a column of ones, and Y its one-hot labels, the rows and
    their biases become scale · (ZᵀZ + ridge · N · I)⁻¹ ZᵀY. Other rows are left alone, so it does
    nothing in Domain-IL. The model must be a sequence that ends in a dense layer.
    """
    _checks.number("ridge", ridge, positive=True)
    _checks.number("scale", scale)

    def init(spec: Spec, context: Context) -> jax.Array:
        head = context.params[head_name(context)]
        if "kernel" not in head or head["kernel"].shape[1:] != (spec.num_classes,):
            raise _checks.InputError("least_squares_head needs a model that ends in a dense layer.")
        return context.classes.seen

    def begin_task(seen: jax.Array, task: Task, context: Context) -> tuple[jax.Array, Params]:
        name = head_name(context)
        head = context.params[name]

        def moments(batch: Batch) -> tuple[jax.Array, ...]:
            z = context.forward(batch.inputs, batch.task).features
            z = jnp.pad(z, ((0, 0), (0, int("bias" in head))), constant_values=1)
            z = jnp.where(batch.mask[:, None], z, 0).astype(jnp.promote_types(z.dtype, "float32"))
            y = jax.nn.one_hot(batch.labels, len(seen), dtype=z.dtype)
            gram, cross = (jnp.matmul(z.T, other, precision="highest") for other in (z, y))
            return gram, cross, batch.mask.sum()

        gram, cross, count = context.total(moments, task)
        gram += ridge * count * jnp.eye(len(gram), dtype=gram.dtype)
        rows = scale * jnp.linalg.solve(gram, cross)
        new = context.classes.seen & ~seen & seen.any()
        head = {**head, "kernel": jnp.where(new[None], rows[: len(head["kernel"])], head["kernel"])}
        if "bias" in head:
            head["bias"] = jnp.where(new, rows[-1], head["bias"])
        return context.classes.seen, {**context.params, name: head}

    return Mechanism("least_squares_head", init=init, begin_task=begin_task)


def head_name(context: Context) -> Any:
    layers = context.model.layers
    if not layers or layers[-1].name not in context.params:
        raise _checks.InputError(
            "To find the head, the model must be a Sequential whose last layer has parameters."
        )
    return layers[-1].name
