"""The tables of teachers' outputs for a stage's examples."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from cljax._devices import shard_batch
from cljax._example_table import ExampleTable
from cljax._jaxprs import pruned
from cljax.data import Batch, Stream, Task
from cljax.methods import State
from cljax.methods._core.learner import Learner
from cljax.methods._core.teacher import fingerprints_of, teachers_in
from cljax.models import Output
from cljax.training._reuse import tabulation
from cljax.training._reuse.tabulation import Chunks

_LEAST_PASSES = 2  # over a stage's examples, of which a table takes one


class TeacherPlan(NamedTuple):
    """How each of a state's teachers gets its table, or None for one that gets none."""

    chunks: tuple[Chunks | None, ...]

    def tables(self, learner: Learner, state: State, task: Task) -> tuple[ExampleTable | None, ...]:
        def table(teacher: int, chunks: Chunks) -> ExampleTable:
            def entries(number: jax.Array) -> tuple[jax.Array, Output]:
                batch = task.batch(shard_batch(number * chunks.size + jnp.arange(chunks.size)))
                return fingerprints_of(batch), _taught(learner, teacher, state, batch)

            return tabulation.tabulated(entries, chunks.number)

        return tuple(chunks and table(i, chunks) for i, chunks in enumerate(self.chunks))


def plan_teachers(
    learner: Learner,
    state: State,
    stream: Stream,
    visits: int,
    runs: int,
    unchanged: Callable[[], State],
) -> TeacherPlan | None:
    """Gives None if no teacher's table would pay.

    Args:
      visits: How many new examples the steps of one run take.
      runs: How many share a device, and so the budget.
      unchanged: Marks the leaves of the state that a step hands on as they were.
    """
    capacity, count = max(stream.train.sizes), len(teachers_in(state.mechanisms))
    if not count or learner.augment or visits < _LEAST_PASSES * capacity * len(stream.train):
        return None
    still = jax.tree.leaves(unchanged()._replace(frozen=None))

    def chunks(teacher: int) -> Chunks | None:
        def taught(own: State, batch: Batch) -> Output:
            return _taught(learner, teacher, own._replace(frozen=state.frozen), batch)

        whole = jax.make_jaxpr(taught)(state._replace(frozen=None), tabulation.blank_batch(stream))
        program, used = pruned(whole, range(len(whole.out_avals)))
        if any(read and not kept for read, kept in zip(used, still, strict=False)):
            return None
        flops = tabulation.flops_worth_saving(program, stream)
        fits = runs * count * capacity * tabulation.entry_bytes(program) <= tabulation.BUDGET
        return Chunks.of(capacity, flops) if flops and fits else None

    plan = TeacherPlan(tuple(map(chunks, range(count))))
    return plan if any(plan.chunks) else None


def _taught(learner: Learner, teacher: int, state: State, batch: Batch) -> Output:
    return teachers_in(state.mechanisms)[teacher].forward(batch, learner.context(state))
