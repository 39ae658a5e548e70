"""GDumb (Prabhu, Torr and Dokania, 2020, doi:10.1007/978-3-030-58536-5_31)."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax import InputError, checks
from cljax.data import Batch, Spec, Task
from cljax.methods import Context, Entry, Mechanism, Step, conditions
from cljax.methods.parts import (
    BalancedReservoir,
    Storage,
    as_reservoir,
    fresh_weights,
    reshuffled_index,
    take,
    when,
)
from cljax.typing import Params, PyTree


class GDumbState(NamedTuple):
    memory: BalancedReservoir
    batches: jax.Array  # that have come


def gdumb(
    buffer_size: int = 200,
    retrain_steps: int = 1000,
    *,
    replay_size: int = 16,
    retrain_every: int | None = None,
    buffer: str = "balanced",
    store_bytes: bool = False,
) -> Mechanism:
    """Keeps the first examples of each class, and trains a fresh network on those alone.

    A step only fills the memory, and its move of the weights is undone. A class that is short of
    its share takes a random slot of the largest, and so does a task within a class. At each task's
    end the weights are drawn anew and trained with the learner's optimiser and augmentation.

    Args:
      retrain_steps: Of that training, which passes over the memory in a new order each time.
      replay_size: The size of its batches.
      retrain_every: Also trains after every so many batches, and so needs no boundaries. The
        model's running statistics cannot be trained in a step, so it must have none. With no task
        to tell a class's examples apart, it keeps a uniform sample of them, and not the first.

    The other arguments are those of `er`.
    """
    Storage.of(buffer_size, buffer, store_bytes, usual="balanced")
    checks.count("retrain_steps", retrain_steps)
    checks.count("replay_size", replay_size)
    checks.count("retrain_every", retrain_every, optional=True)

    def init(spec: Spec, context: Context) -> GDumbState:
        if retrain_every and jax.tree.leaves(context.model_state):
            raise InputError("gdumb's retrain_every is for a model with no running statistics.")
        memory = BalancedReservoir.empty(buffer_size, spec, store_bytes=store_bytes)
        return GDumbState(memory, jnp.int32(0))

    def retrained(memory: BalancedReservoir, context: Context) -> tuple[Params, PyTree]:
        for_weights, for_order, for_steps = jax.random.split(context.key, 3)
        filled = jnp.clip(memory.offered, 1, buffer_size)

        def draw(_: Any, number: Any) -> Batch:
            positions = number * replay_size + jnp.arange(replay_size)
            batch = take(memory.examples, reshuffled_index(for_order, positions, filled))
            return context.draw(as_reservoir(batch), replay_size)

        fresh = fresh_weights(context, draw(None, 0).inputs, for_weights)
        fresh = optax.tree.cast_like(fresh, (context.params, context.model_state))
        stepping = dataclasses.replace(context, key=for_steps)
        return stepping.retrain(draw, retrain_steps, *fresh, numbered=True)

    def correct(state: GDumbState, step: Step) -> tuple[GDumbState, Params]:
        new = step.original._replace(extras=None)
        memory = step.offer(state.memory, new, greedy=retrain_every is None)
        came = memory.offered > state.memory.offered
        state = GDumbState(memory, state.batches + came)
        still = optax.tree.sub(step.params, step.update)
        if retrain_every is None:
            return state, still
        due = came & (state.batches % retrain_every == 0)
        return state, when(due, lambda: retrained(memory, step)[0], still)

    def end_task(state: GDumbState, task: Task, context: Context) -> tuple[Any, ...]:
        return state, *retrained(state.memory, context)

    return Mechanism(
        "gdumb",
        init=init,
        correct=correct,
        end_task=end_task,
        needs_classes=True,
        needs_boundaries=retrain_every is None and "set retrain_every, or it never trains",
    )


ENTRIES = [
    Entry(
        "gdumb",
        "a fresh network, trained on a class-balanced memory alone",
        gdumb,
        applies={
            "updates": conditions.never("a method that learns in its steps"),
            "lr_schedule": (
                "a method that learns in its steps, or else a schedule that is the optimiser's own",
                lambda config: config["lr_schedule"] not in ("cosine", "step"),
            ),
            "restart_optimizer": conditions.never("a method that keeps its optimiser's state"),
        },
        defaults={"epochs": 1},
        small={"retrain_steps": 5},
        discards_steps=True,
    )
]
