"""Working memory in function space (Benjamin, Rolnick & Kording, 2019, arXiv:1805.08289)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax import checks, function_space
from cljax.data import Batch, Spec, Task
from cljax.methods import Context, Entry, Mechanism, Step, conditions
from cljax.methods.parts import BalancedBuffer, Storage, lean_logits, pack_bytes, take, unpack_bytes
from cljax.typing import Params, Scalar

# Keys are folded from a mechanism's name, so with one name both draw the same examples.
_NAME = "memory"


class Memory(NamedTuple):
    cache: BalancedBuffer  # with probabilities as extras, and no labels
    anchor: Params  # the parameters at the latest task's end; None unless linearised


def function_memory(
    buffer_size: int = 1024,
    strength: Scalar = 1.3,
    *,
    replay_size: int = 128,
    measure: str = "exact",
    distance: str = "mean",
    buffer: str = "by-task",
    store_bytes: bool = False,
) -> Mechanism:
    """Adds (strength / 2) × the distance from cached inputs' probabilities at their task's end.

    It is also known as FDR. Both the stored and the present probabilities are those of evaluation
    mode, so dropout adds nothing to the distance, and the cache moves no running statistic.

    For a sequence, the distance is over real tokens. At each position it keeps the probabilities of
    the 8 likeliest tokens, and takes all others as one.

    Args:
      buffer_size: How many inputs are kept. Finished tasks share it equally.
      strength: The penalty's weight, which papers call λ.
      replay_size: How many are drawn in a step. `buffer_size` or more takes them all.
      measure: "exact", or "jvp" for the network linearised at the latest task's end.
      distance: "mean", "l2" or "squared", as in `cljax.function_space`.

    The other arguments are those of `agem`.
    """
    storage = Storage.of(buffer_size, buffer, store_bytes, usual="by-task")
    _check(strength, replay_size)
    checks.choice("measure", measure, function_space.MEASURES)
    checks.choice("distance", distance, function_space.KINDS)

    def init(spec: Spec, context: Context) -> Memory:
        one = Batch(spec.zeros(1), jnp.zeros(1, jnp.int32), jnp.zeros(1, jnp.int32))
        outputs = jax.eval_shape(lambda: take(_to_store(context, one), 0))
        cache = storage.cache(spec, outputs)
        return Memory(cache, context.params if measure == "jvp" else None)

    def loss(memory: Memory, step: Step) -> jax.Array:
        batch = step.draw(memory.cache, replay_size)
        if measure == "exact":
            now = _outputs(step, batch, step.params)
        else:
            anchor = step.varying(memory.anchor)
            moved = optax.tree.sub(step.params, anchor)
            now = jnp.add(*jax.jvp(lambda p: _outputs(step, batch, p), (anchor,), (moved,)))
        stored = step.layout.stored_probabilities(batch.extras)
        among: dict[str, Any] = {"mask": step.layout.real_rows(batch), "axis_name": step.axis_name}
        value = function_space.memory_penalty(now, stored, distance, **among)
        return strength * step.varying(value)

    def end_task(memory: Memory, task: Task, context: Context) -> Memory:
        batch, ranks = storage.exemplars(task, context)
        batch = unpack_bytes(pack_bytes(batch, memory.cache.examples))  # as it will come back
        # Of the labels, only a sequence's mask is kept.
        batch = batch._replace(labels=batch.labels.clip(max=0), extras=_to_store(context, batch))
        anchor = context.params if measure == "jvp" else None
        return Memory(memory.cache.merge(BalancedBuffer(batch, ranks)), anchor)

    return Mechanism(
        _NAME,
        init=init,
        loss=loss,
        end_task=end_task,
        needs_classes=True,
        takes_sequences=True,
        own_pass=True,
    )


def _to_store(context: Context, batch: Batch) -> Any:
    def of_batch(batch: Batch) -> Any:
        logits = lean_logits(context.forward(batch.inputs, batch.task))
        return context.layout.store_probabilities(logits, context.active(batch.task))

    size = len(batch.task)
    if (at_once := context.layout.examples_at_once(size)) == size:
        return of_batch(batch)
    return jax.lax.map(lambda one: take(of_batch(take(one, None)), 0), batch, batch_size=at_once)


def _outputs(step: Step, batch: Batch, params: Params) -> jax.Array:
    logits = lean_logits(step.forward(batch.inputs, batch.task, params))
    return step.layout.probabilities_like(batch.extras, logits, step.active(batch.task))


def retrain(
    buffer_size: int = 1024,
    strength: Scalar = 1.0,
    *,
    replay_size: int = 128,
    buffer: str = "by-task",
    store_bytes: bool = False,
) -> Mechanism:
    """`function_memory`'s control: adds strength × the learner's loss on the same cache, labelled.

    With the same key the two keep the same examples and draw the same batches.
    """
    storage = Storage.of(buffer_size, buffer, store_bytes, usual="by-task")
    _check(strength, replay_size)

    def loss(cache: BalancedBuffer, step: Step) -> jax.Array:
        batch = step.draw(cache, replay_size)
        batch = step.augmented(batch, jax.random.fold_in(step.key, 1))
        logits = lean_logits(step.forward(batch.inputs, batch.task))
        return strength * step.mean(step.loss(logits, batch), batch.mask)

    return Mechanism(
        _NAME,
        init=lambda spec, context: storage.cache(spec),
        loss=loss,
        end_task=storage.keep_exemplars,
        own_pass=True,
    )


def _check(strength: Scalar, replay_size: int) -> None:
    checks.number("strength", strength)
    checks.count("replay_size", replay_size)


ENTRIES = [
    Entry(
        "function-memory",
        "working memory: holds the outputs on cached inputs still",
        function_memory,
        hyperparameter="strength",
        applies=conditions.regulariser(function_memory, "strength"),
    ),
    Entry(
        "retrain",
        "retraining on the same cache, with labels",
        retrain,
        hyperparameter="strength",
        applies=conditions.regulariser(retrain, "strength"),
    ),
]
