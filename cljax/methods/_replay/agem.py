"""Averaged gradient episodic memory (Chaudhry et al., 2019, arXiv:1812.00420)."""

import jax
import jax.numpy as jnp
import optax

from cljax import _checks
from cljax._types import Params
from cljax.data import Task
from cljax.methods._core import Context, Entry, Mechanism, Step, conditions
from cljax.methods.parts import (
    BalancedBuffer,
    as_varying,
    count_devices,
    example_keys,
    example_positions,
    mean_over_devices,
    select_exemplars,
)


def agem(buffer_size: int = 200, *, replay_size: int | None = None) -> Mechanism:
    """Takes out of the gradient g what would raise the loss on stored examples.

    With r their gradient, g becomes g − (g·r / r·r) r wherever g·r < 0. They never enter the loss,
    and their pass, in training mode like g's, moves no running statistic.

    Args:
      buffer_size: How many examples are kept. Finished tasks share it equally.
      replay_size: How many give r. By default, as many as the batch holds.
    """
    _checks.count("buffer_size", buffer_size)
    _checks.count("replay_size", 1 if replay_size is None else replay_size)

    def gradients(cache: BalancedBuffer, gradient: Params, step: Step) -> Params:
        draw, augment, dropout = jax.random.split(step.key, 3)
        size = replay_size or len(step.batch.mask) * count_devices(step.axis_name)
        batch = step.augmented(cache.sample(draw, size, step.axis_name), augment)
        keys = example_keys(dropout, example_positions(len(batch.mask), step.axis_name))
        task = jnp.where(step.classes.task_given, batch.task, 0)

        def loss(params: Params) -> jax.Array:
            output, _ = step.model.apply(params, step.model_state, batch.inputs, task, keys)
            return step.mean(step.loss(output.logits, batch), batch.mask)

        local = jax.grad(loss)(as_varying(step.params, step.axis_name))
        reference = step.unfrozen(mean_over_devices(local, step.axis_name))
        overlap, square = (optax.tree.vdot(x, reference) for x in (gradient, reference))
        # The derivative of the quotient has square² below the line, which must not underflow.
        conflict = (overlap < 0) & (square > jnp.finfo(jnp.result_type(square)).tiny ** 0.5)
        share = jnp.where(conflict, overlap / jnp.where(conflict, square, 1), 0)
        return optax.tree.add_scale(gradient, -share, reference)

    def end_task(
        cache: BalancedBuffer, task: Task, context: Context
    ) -> tuple[BalancedBuffer, Params]:
        new = select_exemplars(task, buffer_size, context.key, context.axis_name)
        return cache.merge(new), context.params

    return Mechanism(
        "agem",
        init=lambda spec, context: BalancedBuffer.empty(buffer_size, spec),
        gradients=gradients,
        end_task=end_task,
    )


ENTRIES = [
    Entry(
        "agem",
        "averaged gradient episodic memory",
        agem,
        applies=dict.fromkeys(("buffer_size", "replay_size"), conditions.stages(2)),
    )
]
