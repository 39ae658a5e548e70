"""Which examples each step of a run gets: epoch by epoch, or with no boundaries."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax._arrays import MAX_INT32
from cljax._errors import InputError
from cljax._permutation import mixed, shuffled
from cljax.data import Batch, Stream

BEGIN, SHUFFLE, STEP, END = range(4)  # what a stage's keys are for

# From an epoch's order, a step's number and its stored inputs if they have been read: the step's
# batch, and which of its examples the stage shows for the first time.
Reader = Callable[[Any, Any, Any], tuple[Batch, jax.Array]]


def stage_key(key: jax.Array, stage: Any, purpose: int) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(key, stage + 1), purpose)


class EpochBatches:
    """Each stage passes over its own examples, and the last batch of each pass is masked.

    Attributes:
      per_epoch: [member, stage]: the steps that one `order` serves. Outside a stack there is one
        member. They are Python's integers, which do not overflow.
      totals: The same for the steps of the whole stage.
    """

    def __init__(
        self, stream: Stream, epochs: int, steps: int | None, batch_sizes: list[int], shuffle: bool
    ) -> None:
        self.shuffles = shuffle
        sizes = stream.train._all_sizes.astype(object)
        self.per_epoch = -(-sizes // np.array(batch_sizes, object))
        self.totals = epochs * self.per_epoch if steps is None else np.full_like(sizes, steps)

    def length(self, stream: Stream, stage: Any) -> tuple[jax.Array, jax.Array]:
        """Counts this stream's steps in an epoch and in the whole stage."""
        own = stream.train._own
        return own(self.per_epoch)[stage], own(self.totals)[stage]

    def places(self, stream: Stream, stage: Any, n: Any, batch_size: int) -> jax.Array:
        """Gives the places in the epoch's order that step `n` of the stage trains on."""
        return n % self.length(stream, stage)[0] * batch_size + jnp.arange(batch_size)

    def order(self, key: jax.Array, stream: Stream, stage: Any, epoch: Any) -> Any:
        task = stream.train[stage]
        if not self.shuffles:
            return jnp.arange(task.capacity, dtype=jnp.int32)
        return task.shuffle(jax.random.fold_in(stage_key(key, stage, SHUFFLE), epoch))

    def reader(self, stream: Stream, stage: Any, batch_size: int) -> Reader:
        task, per_epoch = stream.train[stage], self.length(stream, stage)[0]

        def read(order: jax.Array, n: Any, stored: Any) -> tuple[Batch, jax.Array]:
            batch = task._batch(self.places(stream, stage, n, batch_size), order, stored)
            return batch, batch.mask & (n < per_epoch)

        return read

    def source_rows(self, stream: Stream, stage: Any, places: jax.Array, order: Any) -> jax.Array:
        """Gives the stored rows that the batch at `places` reads."""
        return stream.train[stage]._source_rows(places, order)

    def step_key(self, key: jax.Array, stream: Stream, stage: Any, n: Any) -> jax.Array:
        return jax.random.fold_in(stage_key(key, stage, STEP), n)


class ExampleWindow(NamedTuple):
    """Labels, tasks and rows of consecutive examples."""

    labels: jax.Array
    owners: jax.Array
    rows: jax.Array
    real: jax.Array  # False past the end of the run
    first: jax.Array  # whether it is of its stage's first pass


class ContinuousBatches(EpochBatches):
    """All stages' epochs are concatenated, and cut into batches wherever those fall.

    A batch counts towards the stage of its last example. So when a stage is evaluated, nothing of
    the next has been learnt, and a stage that is shorter than a batch may have no step.
    """

    def __init__(
        self, stream: Stream, epochs: int, steps: int | None, batch_sizes: list[int], shuffle: bool
    ) -> None:
        if len(set(batch_sizes)) > 1:
            raise InputError("Without boundaries there is one batch_size, not one for each stage.")
        super().__init__(stream, epochs, steps, batch_sizes, shuffle)
        self.batch_size = size = batch_sizes[0]
        sizes = stream.train._all_sizes.astype(object)
        lengths = epochs * sizes if steps is None else self.totals * size
        self.cuts = np.cumsum(np.insert(lengths, 0, 0, 1), 1)  # [member, stage + 1], in examples
        if 2 * self.cuts.max() + size > MAX_INT32:  # a window may reach past the end
            raise InputError(
                f"Without boundaries, a run takes at most {MAX_INT32 // 2:,} examples."
            )
        self.starts = np.column_stack([self.cuts[:, :-1] // size, -(-self.cuts[:, -1] // size)])
        self.totals = np.diff(self.starts)
        if steps is None:
            self.per_epoch = np.maximum(-(-self.totals // epochs), 1)

    def order(self, key: jax.Array, stream: Stream, stage: Any, epoch: Any) -> ExampleWindow:
        tasks, size = stream.train, self.batch_size
        cuts, starts = tasks._own(self.cuts), tasks._own(self.starts)
        step = starts[stage] + epoch * self.length(stream, stage)[0]
        wanted = step * size + jnp.arange(self.per_epoch.max() * size, dtype=jnp.int32)
        end, last_batch = cuts[-1], (starts[-1] - 1) * size
        # Padding repeats the last batch's own examples, as its statistics need.
        at = jnp.where(wanted < end, wanted, last_batch + wanted % size % (end - last_batch))
        stages = jnp.searchsorted(cuts, at, "right").astype(jnp.int32) - 1
        sizes = tasks._own(tasks._all_sizes)[stages]
        passes, places = jnp.divmod(at - cuts[stages], sizes)
        if self.shuffles:
            salt = jax.random.bits(stage_key(key, 0, SHUFFLE), (), jnp.uint32)
            places = shuffled(places, sizes, mixed(mixed(salt, stages), passes))
        columns = (x[stages, places] for x in (tasks._labels, tasks._owners, tasks._rows))
        return ExampleWindow._make((*columns, wanted < end, passes == 0))

    def reader(self, stream: Stream, stage: Any, batch_size: int) -> Reader:
        source = stream.train._source

        def read(window: ExampleWindow, n: Any, stored: Any) -> tuple[Batch, jax.Array]:
            places = self.places(stream, stage, n, batch_size)
            labels, owners, rows, real, first = (x[places] for x in window)
            labels = labels if source.targets is None else source.targets[rows]
            stored = source.read(rows) if stored is None else stored
            inputs, labels = source.examples(stored, labels, owners)
            task, weight = jnp.zeros_like(owners), source.weights_of(rows)
            return Batch(inputs, labels, task, real, weight=weight), real & first

        return read

    def source_rows(self, stream: Stream, stage: Any, places: jax.Array, order: Any) -> jax.Array:
        return order.rows[places]

    def step_key(self, key: jax.Array, stream: Stream, stage: Any, n: Any) -> jax.Array:
        return super().step_key(key, stream, 0, stream.train._own(self.starts)[stage] + n)
