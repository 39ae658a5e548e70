"""BiC: corrects the bias towards new classes (Wu et al., 2019, arXiv:1905.13260)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax import checks, losses
from cljax.data import Batch, Spec, Task
from cljax.methods import Context, Entry, Mechanism, Step
from cljax.methods.parts import (
    MAX_INT32,
    BalancedBuffer,
    Storage,
    Teacher,
    class_counts,
    concatenate,
    draw_examples,
    empty_exemplars,
    herd_exemplars,
    in_chunks,
    memory_share,
    ranks_within,
    sample_exemplars,
    take,
    union_mean,
    unpack_bytes,
)
from cljax.models import Output
from cljax.typing import Scalar

_NEWTON_STEPS = 30
_PULL = 1e-4  # towards α = 1 and β = 0, which would run off if the held-out set were separable


class Correction(NamedTuple):
    classes: jax.Array  # [class]: those that it applies to
    line: jax.Array  # α and β

    def __call__(self, logits: jax.Array) -> jax.Array:
        return jnp.where(self.classes[None], self.line[0] * logits + self.line[1], logits)


class HeldOut(NamedTuple):
    """The examples that a task does not train on."""

    new: Batch  # of the task
    old: jax.Array  # which of the memory's


class BiCState(NamedTuple):
    memory: BalancedBuffer
    teacher: Teacher
    correction: Correction  # the teacher's, and between tasks the learner's too
    held: HeldOut
    old: jax.Array  # [class]
    share: jax.Array  # the memory's, of the examples to train on
    training: Any  # whether a task is under way


def bic(
    buffer_size: int = 200,
    temperature: Scalar = 2.0,
    *,
    held_out: float = 0.1,
    replay_size: int | None = None,
    buffer: str = "balanced",
    store_bytes: bool = False,
) -> Mechanism:
    """Trains with replay and distillation, and then fits z → αz + β to the new classes' logits.

    The loss is λ · distillation + (1 − λ) · cross-entropy, where λ is the old classes' share. As in
    the paper, the distillation has no factor T². The teacher includes its correction. α and β are
    fitted on examples that the task did not train on, with every class weighing the same.

    Args:
      buffer_size: As in `icarl`, and at least twice the number of classes.
      temperature: The distillation's.
      held_out: The share of each old class's exemplars to fit on. New classes give as many.

    The other arguments are those of `icarl`.
    """
    storage = Storage.of(buffer_size, buffer, store_bytes, usual="balanced")
    checks.number("temperature", temperature, positive=True)
    checks.number("held_out", held_out, positive=True, most=0.5)
    checks.count("replay_size", replay_size, optional=True)

    def init(spec: Spec, context: Context) -> BiCState:
        memory = empty_exemplars("bic", storage, spec, 2)
        held = HeldOut(BalancedBuffer.empty(buffer_size // 2, spec).examples, memory.examples.mask)
        dtype = jax.eval_shape(lambda: context.forward(spec.zeros(1), context.task)).logits.dtype
        none = jnp.zeros(spec.num_classes, bool)
        correction, share = Correction(none, jnp.array([1, 0], dtype)), jnp.zeros((), dtype)
        teacher = Teacher.of(context)
        return BiCState(memory, teacher, correction, held, none, share, jnp.array(False))

    def begin_task(state: BiCState, task: Task, context: Context) -> BiCState:
        old = state.teacher.classes.seen & (class_counts(task, context) == 0)
        held = _hold_out(held_out, state.memory.examples, old, task, context)
        share = memory_share(_without(state.memory, held.old), task, context, held.new.mask.sum())
        return state._replace(held=held, old=old, share=share, training=True)

    def sample(state: BiCState, step: Step) -> Batch:
        return sample_exemplars(_without(state.memory, state.held.old), step, replay_size)

    def objective(state: BiCState, step: Step) -> jax.Array:
        def loss(batch: Batch, logits: jax.Array) -> jax.Array:
            taught = state.correction(state.teacher.forward(batch, step).logits)
            distilled = losses.distillation(logits, taught, state.old, temperature) / temperature**2
            weight = (state.old.sum() / jnp.maximum(step.classes.seen.sum(), 1)).astype(
                logits.dtype
            )
            distilled = step.weighted(distilled, batch)
            return weight * distilled + (1 - weight) * step.loss(logits, batch)

        trained = step.batch.mask & ~_among(step.original, state.held.new)
        new = loss(step.batch._replace(mask=trained), step.output.logits)
        stored = loss(step.sampled, step.sampled_output.logits)
        return union_mean(step, state.share, new, stored, trained)

    def end_task(state: BiCState, task: Task, context: Context) -> BiCState:
        held_old = take(_without(state.memory, ~state.held.old).examples, slice(buffer_size // 2))
        held, seen = concatenate(unpack_bytes(held_old), state.held.new), context.classes.seen

        def logits_at(places: jax.Array) -> jax.Array:
            return context.forward(take(held.inputs, places), held.task[places]).logits

        logits = in_chunks(logits_at, len(held.mask))
        new = seen & ~state.old
        return state._replace(
            memory=herd_exemplars("bic", state.memory, task, context),
            teacher=Teacher.of(context),
            correction=Correction(new, fit_line(logits, held.labels, held.mask, new, seen)),
            training=False,
        )

    def readout(state: BiCState, output: Output, context: Context) -> jax.Array:
        return jnp.where(state.training, output.logits, state.correction(output.logits))

    return Mechanism(
        "bic",
        init=init,
        begin_task=begin_task,
        sample=sample,
        objective=objective,
        end_task=end_task,
        readout=readout,
        needs_classes=True,
    )


def fit_line(
    logits: jax.Array, labels: jax.Array, mask: jax.Array, new: jax.Array, seen: jax.Array
) -> jax.Array:
    """The α and β of least cross-entropy. It is convex in them, so Newton's method finds them."""
    counts = jnp.zeros(len(seen), logits.dtype).at[labels].add(mask.astype(logits.dtype))
    weights = mask / jnp.maximum(counts[labels] * jnp.sum(counts > 0), 1)
    start, lengths = jnp.array([1, 0], logits.dtype), 0.5 ** jnp.arange(24, dtype=logits.dtype)

    def loss(line: jax.Array) -> jax.Array:
        errors = losses.cross_entropy(Correction(new, line)(logits), labels, seen)
        return jnp.sum(weights * jnp.where(mask, errors, 0)) + _PULL * jnp.sum((line - start) ** 2)

    def improve(line: jax.Array, _: None) -> tuple[jax.Array, None]:
        move = jnp.linalg.solve(jax.hessian(loss)(line), jax.grad(loss)(line))
        tried = line[None] - lengths[:, None] * move[None]
        # The longest step that is no worse than rounding, so that it ends on whole ones.
        allowed = loss(line) * (1 + 10 * jnp.finfo(line.dtype).eps)
        return tried[jnp.argmax(jax.vmap(loss)(tried) <= allowed)], None

    return jax.lax.scan(improve, start, length=_NEWTON_STEPS)[0]


def _hold_out(
    share: Scalar, stored: Batch, old: jax.Array, task: Task, context: Context
) -> HeldOut:
    """Draws as many of each class, but never over half of one. The first task has none."""
    room, (for_old, for_new) = len(stored.mask) // 2, jax.random.split(context.key)
    counts = jnp.zeros(len(old), jnp.int32).at[stored.labels].add(stored.mask)
    counts = jnp.where(old, counts, class_counts(task, context))
    each = jnp.maximum(share * stored.mask.sum() / jnp.maximum(old.sum(), 1), 1).round()
    wanted = jnp.minimum(each, counts // 2) * old.any()

    is_old, noise = stored.mask & old[stored.labels], jax.random.bits(for_old, stored.mask.shape)
    ranks = ranks_within(jnp.where(is_old, stored.labels, MAX_INT32), noise)
    drawn = draw_examples(task, room, context, for_new, by="class")
    empty = optax.tree.zeros_like(unpack_bytes(take(stored, slice(room))))
    drawn = BalancedBuffer(empty, jnp.full(room, MAX_INT32)).merge(drawn)  # a task may be smaller
    new = drawn.examples._replace(mask=drawn.ranks < wanted[drawn.examples.labels])
    return HeldOut(new, is_old & (ranks < wanted[stored.labels]))


def _without(memory: BalancedBuffer, held: jax.Array) -> BalancedBuffer:
    """Removes the `held` examples, and moves those that remain to the front."""
    examples = memory.examples._replace(mask=memory.examples.mask & ~held)
    return take(memory._replace(examples=examples), jnp.argsort(~examples.mask, stable=True))


def _among(batch: Batch, held: Batch) -> jax.Array:
    """Which examples are held out. A batch has no indices, so inputs are compared."""

    def is_same(place: jax.Array) -> jax.Array:
        same = batch.labels == held.labels[place]
        for x, other in zip(*map(jax.tree.leaves, (batch.inputs, held.inputs)), strict=True):
            # Two programs may round one normalisation differently.
            near = jnp.isclose(x, other[place][None], rtol=1e-6, atol=1e-6)
            same &= near.reshape(len(x), -1).all(1)
        return same & held.mask[place]

    def in_turn(places: jax.Array) -> jax.Array:
        last, none = jnp.max(jnp.where(held.mask, places + 1, 0)), batch.labels != batch.labels
        return jax.lax.fori_loop(0, last, lambda place, found: found | is_same(place), none)

    # At each turn of that loop, a GPU would wait for the host.
    return jax.lax.platform_dependent(
        jnp.arange(len(held.mask)), cpu=in_turn, default=lambda x: jax.vmap(is_same)(x).any(0)
    )


ENTRIES = [
    Entry(
        "bic",
        "BiC: replay and distillation, with the new classes' bias corrected",
        bic,
        scenarios=("class",),
        hyperparameter="temperature",
        small={"buffer_size": 14},
    )
]
