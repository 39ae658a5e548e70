"""iCaRL: distillation, herding and the nearest mean (Rebuffi et al., 2017, arXiv:1611.07725)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax import checks, losses
from cljax.data import Batch, Spec, Task
from cljax.methods import Context, Entry, Mechanism, Step
from cljax.methods.parts import (
    BalancedBuffer,
    Features,
    Storage,
    Teacher,
    class_counts,
    empty_exemplars,
    exact_matmul,
    features_in_chunks,
    features_of,
    herd_exemplars,
    memory_share,
    sample_exemplars,
    take,
    union_mean,
    unit_rows,
    unpack_bytes,
    zero_means,
)
from cljax.models import Output


class ICaRLState(NamedTuple):
    memory: BalancedBuffer
    teacher: Teacher
    old: jax.Array  # [class]: those whose targets are the teacher's
    share: jax.Array  # the memory's, of the examples to train on
    means: jax.Array  # [class, feature], of length 1, as of the last task's end


def icarl(
    buffer_size: int = 200,
    *,
    replay_size: int | None = None,
    buffer: str = "balanced",
    store_bytes: bool = False,
) -> Mechanism:
    """Trains sigmoids on a task and the memory, and predicts by the nearest mean of exemplars.

    An old class's target is the previous network's sigmoid, and a new one's is the label. The loss
    is a mean over all outputs, as the paper's rate of 2 assumes. The means are taken at each task's
    end, so a class is not predicted before then.

    Args:
      buffer_size: How many examples are kept. Herding chooses them, in equal shares for classes.
      replay_size: How many are replayed in a step. By default, as many as the batch holds. They
        weigh as much in the loss as the memory does in the union of it and the task.
      buffer: It is always "balanced".
      store_bytes: As in `er`.
    """
    storage = Storage.of(buffer_size, buffer, store_bytes, usual="balanced")
    checks.count("replay_size", replay_size, optional=True)

    def init(spec: Spec, context: Context) -> ICaRLState:
        memory = empty_exemplars("icarl", storage, spec, 1)
        means, none = zero_means("icarl", spec, context), jnp.zeros(spec.num_classes, bool)
        return ICaRLState(memory, Teacher.of(context), none, jnp.zeros((), means.dtype), means)

    def begin_task(state: ICaRLState, task: Task, context: Context) -> ICaRLState:
        old = state.teacher.classes.seen & (class_counts(task, context) == 0)
        share = memory_share(state.memory, task, context)
        return state._replace(old=old, share=share)

    def objective(state: ICaRLState, step: Step) -> jax.Array:
        def loss(batch: Batch, logits: jax.Array) -> jax.Array:
            taught = jax.nn.sigmoid(state.teacher.forward(batch, step).logits)
            labels = jax.nn.one_hot(batch.labels, logits.shape[1], dtype=logits.dtype)
            terms = optax.sigmoid_binary_cross_entropy(logits, jnp.where(old, taught, labels))
            values = jnp.sum(terms, 1, where=step.active(batch.task) | old) / logits.shape[1]
            return step.weighted(values, batch)

        old = state.old[None]
        new = loss(step.batch, step.output.logits)
        stored = loss(step.sampled, step.sampled_output.logits)
        return union_mean(step, state.share, new, stored, step.batch.mask)

    def end_task(state: ICaRLState, task: Task, context: Context) -> ICaRLState:
        memory = herd_exemplars("icarl", state.memory, task, context)
        stored = memory.examples
        z = features_in_chunks(
            "icarl", lambda places: unpack_bytes(take(stored, places)), buffer_size, context
        )
        sums = Features(unit_rows(z), stored.labels, stored.mask).sums(len(state.means))
        return state._replace(memory=memory, teacher=Teacher.of(context), means=unit_rows(sums))

    def readout(state: ICaRLState, output: Output, context: Context) -> jax.Array:
        cosines = exact_matmul(unit_rows(features_of("icarl", output)), state.means.T)
        return losses.mask_logits(cosines, state.teacher.classes.seen)

    return Mechanism(
        "icarl",
        init=init,
        begin_task=begin_task,
        sample=lambda state, step: sample_exemplars(state.memory, step, replay_size),
        objective=objective,
        end_task=end_task,
        readout=readout,
        needs_classes=True,
    )


ENTRIES = [
    Entry(
        "icarl",
        "iCaRL: distillation, herding, and the nearest mean of exemplars",
        icarl,
        scenarios=("class",),
        hyperparameter=None,
    )
]
