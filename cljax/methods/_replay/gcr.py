"""Gradient coreset replay (Tiwari et al., 2022, arXiv:2111.11210)."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax import InputError, checks, losses
from cljax.data import Batch, Spec, Task
from cljax.methods import Context, Entry, Mechanism, Step
from cljax.methods.parts import (
    MAX_INT32,
    AnyReservoir,
    Storage,
    as_reservoir,
    concatenate,
    match_gradients,
    ranks_within,
    sample_or_current_batch,
    select,
    take,
    unit_rows,
    unpack_bytes,
    widened_logits,
)
from cljax.typing import Scalar

_TEMPERATURE = 0.07


class GCRState(NamedTuple):
    """Examples have their "logits" and their "weight" as extras."""

    coreset: Batch  # the filled slots come first
    candidates: AnyReservoir  # of the task in progress
    earlier: jax.Array  # how many examples the finished tasks had
    size: jax.Array  # how many this one has
    seen: jax.Array  # how many of them have come


def gcr(
    buffer_size: int = 200,
    alpha: Scalar = 0.1,
    beta: Scalar = 0.5,
    gamma: Scalar | None = None,
    *,
    replay_size: int | None = None,
    only_correct: bool = True,
    buffer: str = "reservoir",
    store_bytes: bool = False,
) -> Mechanism:
    """Replays a weighted coreset, chosen so that its gradient is that of all the candidates.

    Each term has a fresh batch, whose weights are normalised to sum to 1. Batches mix the coreset
    with a reservoir of the current task, in proportion to the examples seen. At a task's end both
    are cut to one coreset. Tasks share it equally, and a task's classes by their counts. Within a
    class, matching pursuit works on the last layer's gradients, so the model must give features.

    Args:
      buffer_size: The coreset's capacity, and the reservoir's too.
      alpha: The weight of the squared error from the stored logits, as in `der`.
      beta: The weight of the learner's loss on the stored labels.
      gamma: The weight of a supervised contrastive loss on the normalised logits of two augmented
        views. None leaves it out, as the authors' code does by default, and saves two batches.
      replay_size: The size of each batch. By default, as many as are new.
      only_correct: Whether the reservoir takes only correctly classified examples. The authors'
        code does that unless there is one epoch.
      buffer: As in `er`, for the current task's candidates.
      store_bytes: As in `er`.
    """
    storage = Storage.of(buffer_size, buffer, store_bytes)
    for name, value in (("alpha", alpha), ("beta", beta), ("gamma", 0 if gamma is None else gamma)):
        checks.number(name, value)
    checks.count("replay_size", replay_size, optional=True)
    checks.flag("only_correct", only_correct)

    def init(spec: Spec, context: Context) -> GCRState:
        output = jax.eval_shape(lambda: take(context.forward(spec.zeros(1), context.task), 0))
        if output.features is None:
            raise InputError("gcr needs a model that returns (logits, features).")
        extras = {"logits": output.logits, "weight": jnp.zeros((), output.logits.dtype)}
        empty = storage.reservoir(spec, extras)
        return GCRState(empty.examples, empty, *jnp.zeros(3, jnp.int32))

    def begin_task(state: GCRState, task: Task, context: Context) -> GCRState:
        return state._replace(size=context.sum(task.size))

    def sample(state: GCRState, step: Step) -> list[Batch]:
        def draw(key: jax.Array) -> Batch:
            one, two, mix = jax.random.split(key, 3)
            new = sample_or_current_batch(
                state.candidates, dataclasses.replace(step, key=one), replay_size
            )
            size = replay_size or step.batch_size
            old = step.draw(as_reservoir(state.coreset), size, two)
            keys = step.example_keys(mix, len(old.mask))
            seen = state.seen * (state.candidates.offered > 0)
            is_old = jax.vmap(jax.random.uniform)(keys) * (state.earlier + seen) < state.earlier
            return select(is_old & state.coreset.mask.any(), old, new)

        batches = [draw(key) for key in jax.random.split(step.key, 2 if gamma is None else 3)]
        return batches + batches[2:]  # the step augments each on its own

    def loss(state: GCRState, step: Step) -> jax.Array:
        def weighted(values: jax.Array, batch: Batch) -> jax.Array:
            weights = jnp.where(batch.mask, batch.extras["weight"] * batch.weight, 0)
            total = step.sum(weights.sum())
            share = weights * step.num_devices / jnp.where(total > 0, total, 1)
            return jnp.sum(share * jnp.where(batch.mask, values, 0))

        batches, logits = step.sampled, [output.logits for output in step.sampled_output]
        active = step.active(batches[0].task)
        error = step.layout.logit_error(logits[0], batches[0].extras["logits"], active)
        value = alpha * weighted(error, batches[0])
        value += beta * weighted(step.loss(logits[1], batches[1]._replace(weight=None)), batches[1])
        if gamma is None:
            return value
        views = jnp.where(step.classes.seen[None, None], jnp.stack(logits[2:], 1), 0)
        return value + gamma * weighted(contrastive(views, batches[2], step), batches[2])

    def observe(state: GCRState, step: Step) -> GCRState:
        batch, logits = step.original, step.output.logits
        seen = state.seen + step.sum(batch.mask.sum())
        right = losses.mask_logits(logits, step.active(batch.task)).argmax(-1) == batch.labels
        extras = {"logits": logits, "weight": jnp.ones_like(logits[:, 0])}
        batch = batch._replace(mask=batch.mask & (right | (not only_correct)), extras=extras)
        candidates = step.offer(state.candidates, batch)
        return state._replace(candidates=candidates, seen=jnp.minimum(seen, state.size))

    def end_task(state: GCRState, task: Task, context: Context) -> GCRState:
        pool = concatenate(state.coreset, state.candidates.examples)
        output = context.forward(unpack_bytes(pool).inputs, pool.task)

        def replay_loss(logits: jax.Array) -> jax.Array:
            active = context.active(pool.task)
            error = context.layout.logit_error(logits, pool.extras["logits"], active)
            values = alpha * context.weighted(error, pool) + beta * context.loss(logits, pool)
            return jnp.sum(values, where=pool.mask)

        # An example's gradient of the last layer is the outer product of these two, with a 1.
        delta, z = jax.grad(replay_loss)(output.logits), output.features.reshape(len(pool.mask), -1)
        by_output, by_input = (jnp.matmul(x, x.T, precision="highest") for x in (delta, z))
        coreset = _select(pool, by_output * (by_input + 1), buffer_size, context.key)
        empty = optax.tree.zeros_like(state.candidates)
        earlier, none = state.earlier + state.seen, jnp.int32(0)
        return GCRState(coreset, empty, earlier, none, none)

    def grow(state: GCRState, fresh: GCRState, *_: Any) -> GCRState:
        outputs = fresh.coreset.extras["logits"].shape[1]

        def widened(stored: Batch) -> Batch:
            logits = widened_logits(stored.extras["logits"], outputs)
            return stored._replace(extras=stored.extras | {"logits": logits})

        candidates = state.candidates._replace(examples=widened(state.candidates.examples))
        return state._replace(coreset=widened(state.coreset), candidates=candidates)

    return Mechanism(
        "gcr",
        needs_classes=True,
        init=init,
        begin_task=begin_task,
        sample=sample,
        loss=loss,
        observe=observe,
        end_task=end_task,
        grow=grow,
    )


def contrastive(views: jax.Array, batch: Batch, context: Context) -> jax.Array:
    """SupCon (Khosla et al., 2020) of [example, view, feature], for each example."""
    z, places = unit_rows(views), context.positions(len(views))
    others, labels, mask = context.gather((z, batch.labels, batch.mask))
    scores = jnp.einsum("ivf,jwf->ivjw", z, others) / _TEMPERATURE
    same_place = places[:, None] == jnp.arange(len(mask))[None]
    itself = same_place[:, None, :, None] & jnp.eye(2, dtype=bool)[None, :, None]
    counted = mask[None, None, :, None] & ~itself
    log_p = jax.nn.log_softmax(losses.mask_logits(scores, counted), (2, 3))
    alike = counted & (batch.labels[:, None] == labels[None])[:, None, :, None]
    return -jnp.mean(jnp.sum(log_p, (2, 3), where=alike) / jnp.maximum(alike.sum((2, 3)), 1), 1)


def _select(pool: Batch, gram: jax.Array, size: int, key: jax.Array) -> Batch:
    tasks = jnp.where(pool.mask, pool.task, MAX_INT32)
    groups = jnp.where(
        pool.mask, pool.task * pool.extras["logits"].shape[1] + pool.labels, MAX_INT32
    )
    together = groups[:, None] == groups[None]
    noise = jax.random.uniform(key, groups.shape)
    # Each task lines up with its classes spread evenly, and the fronts of the lines are counted.
    spread = (ranks_within(groups, noise) + 0.5) / together.sum(1)
    line = jnp.where(pool.mask, ranks_within(tasks, spread), MAX_INT32)
    counted = pool.mask & (ranks_within(0 * line, line) < size)
    quota = jnp.sum(together & counted[None], 1)

    weights = jnp.where(pool.mask, pool.extras["weight"], 0)
    weights = match_gradients(gram, weights, groups, quota, size)
    kept = ranks_within(groups, noise - (weights > 0)) < quota  # free slots are filled at random
    pool = pool._replace(
        mask=kept, extras=pool.extras | {"weight": jnp.where(weights > 0, weights, 1)}
    )
    return take(pool, jnp.argsort(~kept, stable=True)[:size])


ENTRIES = [
    Entry(
        "gcr",
        "replay of a coreset that matches gradients",
        gcr,
        hyperparameter=None,
        small={"gamma": 0.1},
    )
]
