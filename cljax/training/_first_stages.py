"""Trains the first stage once for all the runs that differ only in settings that it cannot feel.

A regulariser's strength is such a setting, since there is nothing to protect yet.
"""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax.training._memory import size_of
from cljax.training._parallel.executor import Groups
from cljax.training._programs import Epoch, Programs, RunInputs
from cljax.training._reuse.dependence import FREE, depends_on
from cljax.training._reuse.tabulation import BUDGET
from cljax.training._runner import Runner


def felt_settings(programs: Programs) -> frozenset[str]:
    """Names the traced settings that may change the state before the first stage's end."""
    names, zero = programs.run.settings, np.int32(0)
    if not programs.executor.precompiles or programs.stream.train._source.host is not None:
        return frozenset(names)

    def first_stage(inputs: RunInputs, weights: Any, shared: Any, stop: jax.Array) -> Any:
        state, run = programs.init.traced(inputs, weights, shared.streams.first)
        progress = programs.begin.traced(state, run, shared, zero)
        epoch = Epoch(programs.shuffle.traced(run, shared, zero, stop))
        if programs.tables.teachers:
            epoch = epoch._replace(
                teachers=programs.teach.traced(progress.state, run, shared, zero)
            )
        advance = programs.advance[programs.stages.batch_sizes[0]]
        return advance.traced(progress, run, epoch, None, shared, zero, stop, stop)

    inputs, *rest = arguments = *programs.init_shapes, programs.shared, zero
    marks, others = jax.tree.map(lambda _: FREE, (inputs, rest))
    marks = marks._replace(settings={name: frozenset([name]) for name in names})
    return depends_on(jax.make_jaxpr(first_stage)(*arguments), jax.tree.leaves((marks, others)))


class FirstStages:
    """The runs' progress after their first stage's steps, by their seed and the `felt` settings."""

    def __init__(self, programs: Programs, felt: frozenset[str]) -> None:
        self._programs, self._felt = programs, sorted(felt)
        self._trained: dict[Hashable, Any] = {}

    def distinct(self, runs: RunInputs) -> np.ndarray:
        """Picks one of each set of runs that share a stage, or none if sharing would not pay."""
        first = {key: i for i, key in reversed([*enumerate(self._keys(runs))])}
        each = size_of(self._programs.state) // len(self._programs.run.member)
        pays = len(first) < len(runs.seed) and len(first) * each <= BUDGET
        return np.array(sorted(first.values()) if pays else [], int)

    def train(self, runs: RunInputs, bar: Any) -> None:
        """A run that fails is not kept, since even 0 times its setting may have been NaN."""
        groups = Runner(self._programs, runs, strict=False).take_steps(bar)
        each = (_one(group, i) for group in groups for i in range(len(group.failed_at)))
        for key, progress in zip(self._keys(runs), each, strict=True):
            if progress.failed_at[0] < 0:
                self._trained[key] = progress

    def progress_of(self, runs: RunInputs) -> Groups | None:
        """Gives copies, or None unless all these runs' are known."""
        found = [self._trained.get(key) for key in self._keys(runs)]
        if any(progress is None for progress in found):
            return None
        size = len(self._programs.run.member)
        return [_joined(found[start : start + size]) for start in range(0, len(found), size)]

    def _keys(self, runs: RunInputs) -> list[Hashable]:
        columns = runs.seed, runs.member, *(runs.settings[name] for name in self._felt)
        return list(zip(*(column.tolist() for column in columns), strict=True))


@jax.jit
def _one(group: Any, place: jax.Array) -> Any:
    return jax.tree.map(lambda x: x[place][None], group)


@jax.jit
def _joined(runs: list[Any]) -> Any:
    return jax.tree.map(lambda *xs: jnp.copy(jnp.concatenate(xs)), *runs)
