"""Contrastive continual learning with importance sampling (Li et al., 2024, arXiv:2403.04599)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import checks, losses
from cljax.data import Batch, Spec, Task
from cljax.methods import Context, Entry, Mechanism, Step, conditions
from cljax.methods.parts import (
    BACKBONE,
    MAX_INT32,
    Storage,
    Teacher,
    as_reservoir,
    concatenate,
    example_keys,
    feature_shape,
    fetch_examples,
    fit_probe,
    pack_bytes,
    ranks_within,
    require_own_params,
    sample_or_current_batch,
    select,
    take,
    unit_rows,
    unpack_bytes,
    without_head,
)
from cljax.models import Model, Output
from cljax.typing import Params, PyTree, Scalar

_TEACHER_TEMPERATURE, _STUDENT_TEMPERATURE = 0.1, 0.2


class CCLISState(NamedTuple):
    buffer: Batch  # with g as extras; the filled slots come first
    teacher: Teacher
    probe: tuple[jax.Array, jax.Array]  # kernel and bias
    stale: jax.Array  # whether a task has begun since it was fitted


def cclis(
    buffer_size: int = 200,
    strength: Scalar = 0.6,
    temperature: Scalar = 0.5,
    *,
    replay_size: int | None = None,
    embedding_size: int = 128,
    passes: int = 5,
    probe_steps: int = 200,
    buffer: str = "balanced",
    store_bytes: bool = False,
) -> Mechanism:
    """Learns features that gather each class at a prototype, and predicts with a linear probe.

    The model's head gives way to a projection to unit embeddings z_j, and s_cj = p_c·z_j / τ. The
    loss is the mean of −s_ci + log Σ_j exp(s_cj) / w_cj over new and replayed examples i, with c
    the class of i. The weights w undo the buffer's bias toward examples near other classes.

    At a task's end the probe is fitted to the backbone's features of that task and the buffer, and
    a buffer is drawn from both. Each is balanced by class, and within a class by task. During a
    task, the nearest prototype predicts.

    Args:
      buffer_size: How many examples are kept.
      strength: The weight of the cross-entropy from the last task's softmax over old prototypes,
        at temperature 0.1, to the present one, at 0.2.
      temperature: τ.
      replay_size: How many are replayed in a step. By default, as many as the batch holds.
      embedding_size: Of z.
      passes: Augmented passes over which an example's score is averaged. One serves if the learner
        has no augmentation.
      probe_steps: Full-batch steps of the probe.

    The other arguments are those of `icarl`.
    """
    checks.number("strength", strength)
    checks.number("temperature", temperature, positive=True)
    storage = Storage.of(buffer_size, buffer, store_bytes, usual="balanced")
    checks.count("replay_size", replay_size, optional=True)
    checks.count("embedding_size", embedding_size)
    checks.count("passes", passes)
    checks.count("probe_steps", probe_steps)

    def init(spec: Spec, context: Context) -> CCLISState:
        require_own_params("cclis", context, "projection")
        z = jax.eval_shape(lambda: context.forward(spec.zeros(1), context.task).features)
        kernel = jnp.zeros((z.shape[1], spec.num_classes), z.dtype)
        empty = storage.cache(spec, kernel[0, 0]).examples
        return CCLISState(empty, Teacher.of(context), (kernel, kernel[0]), jnp.array(True))

    def begin_task(state: CCLISState, task: Task, context: Context) -> CCLISState:
        return state._replace(stale=jnp.array(True))

    def sample(state: CCLISState, step: Step) -> Batch:
        return sample_or_current_batch(as_reservoir(state.buffer), step, replay_size)

    def objective(state: CCLISState, step: Step) -> jax.Array:
        # A g of 0 marks a new example.
        new = step.batch._replace(extras=jnp.zeros_like(step.output.logits[:, 0]))
        batch, teacher = concatenate(new, step.sampled), state.teacher
        cosines, old = (
            concatenate(step.output.logits, step.sampled_output.logits),
            teacher.classes.seen,
        )
        scores = cosines / temperature
        everywhere = step.gather((scores, batch.labels, batch.extras, batch.mask))
        log_sums = log_partition(*everywhere, old=old)  # type: ignore[misc]
        values = -jnp.take_along_axis(scores - log_sums[None], batch.labels[:, None], 1)[:, 0]

        before = teacher.forward(batch, step).logits
        p = jax.nn.softmax(losses.mask_logits(before / _TEACHER_TEMPERATURE, old))
        log_q = jax.nn.log_softmax(losses.mask_logits(cosines / _STUDENT_TEMPERATURE, old))
        return step.mean(values - strength * jnp.sum(p * log_q, 1, where=old[None]), batch.mask)

    def end_task(state: CCLISState, task: Task, context: Context) -> CCLISState:
        buffer, seen = state.buffer, context.classes.seen
        augment, draw = jax.random.split(context.key)
        own = context.gather((task.labels, task.owners, task.mask))
        labels, tasks, mask = concatenate((buffer.labels, buffer.task, buffer.mask), own)
        plain = _outputs(buffer, task, context, None)
        active = context.classes.of(tasks)
        probe = fit_probe(plain.features, labels, active, mask, probe_steps, tasks)

        cosines = plain.logits[None]
        if context.augments:
            keys = jax.random.split(augment, passes)
            cosines = jax.lax.map(lambda key: _outputs(buffer, task, context, key).logits, keys)
        g = proposal(cosines / temperature, labels, mask, seen)
        # The largest of log g plus Gumbel noise are a draw from g without replacement.
        noise = jax.vmap(jax.random.gumbel)(example_keys(draw, jnp.arange(len(g))))
        groups = jnp.where(mask, labels + len(seen) * tasks, MAX_INT32)
        ranks = ranks_within(groups, -jnp.log(jnp.where(mask, g, 1)) - noise)
        # A class's tasks take turns.
        ranks = ranks_within(jnp.where(mask, labels, MAX_INT32), ranks)
        kept = jnp.argsort(jnp.where(mask, ranks, MAX_INT32), stable=True)[:buffer_size]
        stored = take(buffer._replace(extras=None), jnp.minimum(kept, buffer_size - 1))
        fresh = pack_bytes(fetch_examples(task, kept - buffer_size, context), stored)
        buffer = select(kept < buffer_size, stored, fresh)._replace(mask=mask[kept], extras=g[kept])
        return CCLISState(buffer, Teacher.of(context), probe, jnp.array(False))

    def readout(state: CCLISState, output: Output, context: Context) -> jax.Array:
        probed = output.features @ state.probe[0] + state.probe[1][None]
        return jnp.where(state.stale, output.logits / temperature, probed)

    return Mechanism(
        "cclis",
        needs_classes=True,
        takes_weights=False,
        model=lambda state, model, classes: _network(model, embedding_size),
        init=init,
        begin_task=begin_task,
        sample=sample,
        objective=objective,
        end_task=end_task,
        readout=readout,
    )


def log_partition(
    scores: jax.Array, labels: jax.Array, g: jax.Array, mask: jax.Array, old: jax.Array
) -> jax.Array:
    """log Σ_j exp(s_cj) / w_cj for each class c, of scores [example, class].

    w_cj is g_j times the batch's count of j's class, where c is `old` and j is a replayed example
    (g_j > 0) of another class. Otherwise it is 1.
    """
    members = (labels[:, None] == jnp.arange(len(old))[None]) & mask[:, None]
    weighted = (mask & (g > 0))[:, None] & old[None] & ~members
    w = jnp.where(weighted, (g * members.sum(0)[labels])[:, None], 1)
    return jax.nn.logsumexp(losses.mask_logits(scores - jnp.log(w), mask[:, None]), 0)


def proposal(scores: jax.Array, labels: jax.Array, mask: jax.Array, seen: jax.Array) -> jax.Array:
    """g, which sums to 1 in each class, of scores [pass, example, class]."""
    shares = jax.nn.softmax(losses.mask_logits(scores, mask[None, :, None]), 1).mean(0)
    others = seen[None] & (labels[:, None] != jnp.arange(len(seen))[None])
    g = jnp.where(mask, jnp.where(others.any(1), jnp.sum(shares, 1, where=others), 1), 0)
    totals = jnp.zeros(len(seen), g.dtype).at[labels].add(g)[labels]
    return g / jnp.where(totals > 0, totals, 1)


def _outputs(buffer: Batch, task: Task, context: Context, key: jax.Array | None) -> Output:
    """Runs the model on the buffer and then all devices' task, augmented if there is a key."""

    def forward(batch: Batch, places: jax.Array) -> Output:
        batch = batch if key is None else context.augmented(batch, key, places)
        return context.forward(batch.inputs, batch.task)

    size, first = len(buffer.mask), context.positions(task.capacity)[0]
    chunks = -(-task.capacity // 512)
    places = jnp.arange(chunks * -(-task.capacity // chunks)).reshape(chunks, -1)
    parts = jax.lax.map(lambda own: forward(task.batch(own), size + first + own), places)
    whole = jax.tree.map(lambda x: x.reshape(places.size, -1)[: task.capacity], parts)
    return concatenate(forward(unpack_bytes(buffer), jnp.arange(size)), context.gather(whole))


def _network(model: Model, embedding_size: int) -> Model:
    """Makes a model whose logits are cosines with prototypes. Its features are the backbone's."""
    backbone = without_head(model)

    def init(key: jax.Array, spec: Spec) -> tuple[Params, PyTree]:
        for_backbone, *keys = jax.random.split(key, 4)
        params, state = backbone.init(for_backbone, spec)
        z = feature_shape(backbone, params, state, spec)
        shapes = (z.size, z.size), (z.size, embedding_size), (embedding_size, spec.num_classes)
        draw: Any = jax.nn.initializers.he_normal()
        *kernels, prototypes = (draw(*pair, z.dtype) for pair in zip(keys, shapes, strict=True))
        projection = [{"kernel": kernel, "bias": jnp.zeros_like(kernel[0])} for kernel in kernels]
        return {
            BACKBONE: params,
            "projection": projection,
            "prototypes": prototypes.T,
        }, state

    def apply(
        params: Params, state: PyTree, inputs: PyTree, task: jax.Array, keys: jax.Array | None
    ) -> tuple[Output, PyTree]:
        (_, z), state = backbone.apply(params[BACKBONE], state, inputs, task, keys)
        first, second = params["projection"]
        hidden = jax.nn.relu(z @ first["kernel"] + first["bias"][None])
        embedding = hidden @ second["kernel"] + second["bias"][None]
        return Output(unit_rows(embedding) @ unit_rows(params["prototypes"]).T, z), state

    return Model(init, apply)


ENTRIES = [
    Entry(
        "cclis",
        "contrastive replay with importance sampling",
        cclis,
        hyperparameter=None,
        applies={
            "passes": ("a run with augment", lambda config: config["augment"] is not None),
            "strength": conditions.stages(2),
        },
        small={"probe_steps": 10, "embedding_size": 4},
    )
]
