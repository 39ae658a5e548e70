"""The table of a frozen backbone's features, which a prompt method's queries are too."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax._arrays import length, select
from cljax._devices import shard_batch
from cljax._example_table import ExampleTable
from cljax._jaxprs import pruned
from cljax.data import Stream
from cljax.methods import State
from cljax.methods._core.learner import Learner
from cljax.methods._core.made_from import Known
from cljax.models._known_features import TracedPass
from cljax.training._reuse import tabulation
from cljax.training._reuse.tabulation import Chunks
from cljax.typing import PyTree


class _Split(NamedTuple):
    """Some of the tasks of `stream.train`, or of another of its splits."""

    name: str
    tasks: tuple[int, ...]
    sizes: tuple[int, ...]

    @classmethod
    def of(cls, stream: Stream, name: str) -> "_Split":
        sizes = getattr(stream, name).sizes
        tasks = _covering_stages(stream) if name == "train" else tuple(range(len(sizes)))
        return cls(name, tasks, tuple(sizes[i] for i in tasks))

    def inputs(self, stream: Stream, numbers: jax.Array) -> PyTree:
        """Past the last example they are 0, as in the empty slots of a buffer."""
        tasks, ends = getattr(stream, self.name), np.cumsum(self.sizes, dtype=np.int32)
        own = jnp.minimum(numbers, ends[-1] - 1)
        which = jnp.searchsorted(ends, own, "right", method="compare_all")
        places = jnp.asarray(self.tasks)[which], own - jnp.asarray(ends - self.sizes)[which]
        source = tasks._source
        inputs = source.prepare(source.read(tasks._rows[places]), tasks._owners[places])
        return select(numbers < ends[-1], inputs, jax.tree.map(jnp.zeros_like, inputs))


class FeaturePlan(NamedTuple):
    """Which examples the table holds. Each split has chunks of its own, and ends in a blank."""

    splits: tuple[_Split, ...]
    chunk: int
    serves_steps: bool  # whether a step would find its examples

    @property
    def chunks(self) -> Chunks:
        return Chunks(int(self._starts[-1]), self.chunk)

    @property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *(sum(split.sizes) // self.chunk + 1 for split in self.splits)])

    def entries(
        self, learner: Learner, state: State, stream: Stream, number: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Gives a chunk's fingerprints and features. It reads only the state's weights."""
        which = (number >= self._starts[1:-1]).sum()
        numbers = (number - jnp.asarray(self._starts)[which]) * self.chunk + jnp.arange(self.chunk)
        readers = [lambda x, split=split: split.inputs(stream, x) for split in self.splits]
        inputs = shard_batch(jax.lax.switch(which, readers, shard_batch(numbers.astype(jnp.int32))))
        traced = _traced(learner, state, stream, inputs)
        return traced.fingerprints(), traced.features()


def plan_features(
    learner: Learner,
    state: State,
    stream: Stream,
    scored_on: str,
    visits: int,
    unchanged: Callable[[], State],
) -> FeaturePlan | None:
    """Gives None if the features may change, or if a table would not pay.

    Args:
      scored_on: The split that is evaluated, which comes first in the budget.
      visits: How many new examples the steps of all runs take.
      unchanged: Marks the leaves of the state that a step hands on as they were.
    """
    hooks = learner.mechanisms
    if learner.model.frozen is None and not any(m.trainable for m in hooks):
        return None
    traced = _traced(learner, state, stream, tabulation.blank_batch(stream).inputs)
    if traced.program is None or (traced.trained and _is_wrapped(learner)):
        return None
    if not (flops := tabulation.flops_worth_saving(traced.program, stream)):
        return None
    if traced.trained:
        still = jax.tree.leaves(unchanged()[:2])
        if not all(still[i] for i in traced.trained):
            return None
    if not _is_read(learner, state, stream, traced):
        return None
    training = [_Split.of(stream, name) for name in ("train", "anchored") if getattr(stream, name)]
    passes_over_tasks = any(m.readout and m.end_task for m in hooks)
    serves = _serves_steps(learner, state, stream, traced)
    repeats = passes_over_tasks or (serves and visits >= sum(training[0].sizes))
    splits = [_Split.of(stream, scored_on), *(training if repeats else ())]
    examples = np.cumsum([sum(split.sizes) for split in splits])
    fit = examples[examples * tabulation.entry_bytes(traced.program) <= tabulation.BUDGET]
    if not len(fit):
        return None
    return FeaturePlan(
        tuple(splits[: len(fit)]), Chunks.of(int(fit[-1]), flops).size, serves and len(fit) > 1
    )


def _traced(
    learner: Learner, state: State, stream: Stream, inputs: PyTree, training: bool = False
) -> TracedPass:
    weights, size = (state.params, state.model_state), length(inputs)
    if _is_wrapped(learner):  # the state holds the wrapper's, and the features read none of these
        init = learner.bare_network(state.frozen).init
        shapes = jax.eval_shape(init, jax.random.key(0), stream.spec)
        weights = jax.tree.map(jnp.zeros_like, shapes)
    keys = jax.random.split(jax.random.key(0), size) if training else None
    task = jnp.zeros(size, jnp.int32)
    return TracedPass(learner.bare_network, state.frozen, *weights, inputs, task, keys)


def _is_wrapped(learner: Learner) -> bool:
    return any(mechanism.model for mechanism in learner.mechanisms)


def _is_read(learner: Learner, state: State, stream: Stream, traced: Any) -> bool:
    """Whether a prediction would use a table. A wrapper may go through the layers instead."""
    (features,), batch = traced.program.out_avals, tabulation.blank_batch(stream)

    def predict(values: jax.Array) -> jax.Array:
        table = ExampleTable.of(jnp.zeros((len(values), 2), jnp.uint32), values)
        knowing = dataclasses.replace(learner, known=Known(table))
        return knowing.predict(state, batch.inputs, batch.task)

    return pruned(jax.make_jaxpr(predict)(features), [0])[1][0]


def _serves_steps(learner: Learner, state: State, stream: Stream, evaluated: TracedPass) -> bool:
    """Whether a step meets the examples as they are stored, and treats them as evaluation does."""
    if learner.augment or learner.bfloat16:
        return False
    inputs = tabulation.blank_batch(stream).inputs
    return _is_wrapped(learner) or evaluated.has_features_of(
        _traced(learner, state, stream, inputs, training=True)
    )


def _covering_stages(stream: Stream) -> tuple[int, ...]:
    """Picks few stages that hold all tasks, since a schedule may bring one back."""
    chosen: list[int] = []
    covered: set[int] = set()
    for stage, tasks in sorted(enumerate(stream.schedule), key=lambda pair: -len(pair[1])):
        if not covered.issuperset(tasks):
            chosen.append(stage)
            covered.update(tasks)
    return tuple(chosen)
