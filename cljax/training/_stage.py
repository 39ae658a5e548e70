"""The pieces of one stage of training, shared by `train` and `run` so that they agree."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import _checks
from cljax.data import Stream, Task
from cljax.methods import Method
from cljax.training._evaluate import evaluate, held_out


class Progress(NamedTuple):
    state: Any
    totals: dict[str, jax.Array]  # of each reported scalar, weighted by the batch's examples
    examples: jax.Array
    failed_at: jax.Array  # the first step whose loss was not finite, or −1


class Outcome(NamedTuple):
    accuracy: jax.Array
    info: dict[str, jax.Array]
    failed_at: jax.Array


class Stages:
    """Every key is folded from the run's by stage, purpose and number, and none is split."""

    def __init__(
        self,
        method: Method,
        stream: Stream,
        epochs: int | None,
        steps: int | None,
        batch_size: int,
        evaluate_on: str,
    ) -> None:
        if epochs is not None and steps is not None:
            raise _checks.InputError("Give epochs or steps, not both.")
        _checks.count("epochs", 1 if epochs is None else epochs)
        _checks.count("steps", 1 if steps is None else steps)
        _checks.count("batch_size", batch_size)
        held_out(stream, evaluate_on)
        self.method, self.epochs, self.steps = method, epochs or 1, steps
        self.batch_size, self.evaluate_on = batch_size, evaluate_on
        self.trained = tuple(map(tuple, stream.trained.tolist()))
        self._step = jax.jit(method.step)  # so that `begin` and `step` share one trace

    def length(self, size: Any) -> tuple[Any, Any]:
        """The steps in an epoch and in the whole stage, for a task of `size` examples."""
        epoch = -(-size // self.batch_size)
        return epoch, self.steps or self.epochs * epoch

    def init(self, key: jax.Array, stream: Stream) -> Any:
        return self.method.init(jax.random.fold_in(key, 0), stream.spec)

    def evaluate(self, state: Any, stream: Stream) -> jax.Array:
        return evaluate(self.method, state, stream, self.evaluate_on)

    def begin(self, state: Any, key: jax.Array, stream: Stream, stage: Any) -> Progress:
        task = stream.train[stage]
        state = self.method.begin_task(state, task, _key(key, stage, 0))
        batch = task.batch(jnp.arange(self.batch_size))
        info = self._step.eval_shape(state, batch, key)[1]
        totals = {
            k: jnp.zeros(v.shape, jnp.promote_types(v.dtype, "float32")) for k, v in info.items()
        }
        return Progress(state, totals, jnp.zeros((), jnp.float32), jnp.int32(-1))

    def shuffle(self, key: jax.Array, task: Task, stage: Any, epoch: Any) -> jax.Array:
        return task.shuffle(jax.random.fold_in(_key(key, stage, 1), epoch))

    def step(
        self, progress: Progress, key: jax.Array, task: Task, stage: Any, order: jax.Array, n: Any
    ) -> Progress:
        """Step `n` of the stage, whose epoch has this `order`."""
        first = n % self.length(task.size)[0] * self.batch_size
        batch = task.batch(first + jnp.arange(self.batch_size), order)
        key = jax.random.fold_in(_key(key, stage, 2), n)
        state, info = self._step(progress.state, batch, key)
        count = batch.mask.sum().astype(jnp.float32)
        totals = {name: total + count * info[name] for name, total in progress.totals.items()}
        fails = (progress.failed_at < 0) & ~jnp.isfinite(info["loss"])
        failed_at = jnp.where(fails, n, progress.failed_at).astype(jnp.int32)
        return Progress(state, totals, progress.examples + count, failed_at)

    def end(self, progress: Progress, key: jax.Array, stream: Stream, stage: Any) -> Any:
        return self.method.end_task(progress.state, stream.train[stage], _key(key, stage, 3))

    def outcome(self, progress: Progress, accuracy: jax.Array, size: Any) -> Outcome:
        # The last update is followed by no loss, so only the evaluation can show that it failed.
        late = jnp.where(jnp.isnan(accuracy).any(), self.length(size)[1], -1)
        failed_at = jnp.where(progress.failed_at < 0, late, progress.failed_at).astype(jnp.int32)
        info = {name: total / progress.examples for name, total in progress.totals.items()}
        return Outcome(accuracy, info, failed_at)


def _key(key: jax.Array, stage: Any, purpose: int) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(key, stage + 1), purpose)
