"""Decides which values a run computes once, and computes them for its stages."""

import functools
import operator
from typing import Any, NamedTuple

import jax

from cljax._example_table import ExampleTable
from cljax._jaxprs import unchanged_outputs
from cljax._meshes import explicit_mesh
from cljax.data import Stream
from cljax.methods import State
from cljax.methods._core.made_from import Known, knowing, learner_of
from cljax.training._frozen import join_frozen
from cljax.training._reuse.features import FeaturePlan, plan_features
from cljax.training._reuse.tabulation import tabulated
from cljax.training._reuse.teachers import TeacherPlan, plan_teachers
from cljax.training._stage import Constants, Stages


class TablePlan(NamedTuple):
    """The tables of a run. A state is given to its functions without the frozen weights."""

    features: FeaturePlan | None = None  # for the whole run
    teachers: TeacherPlan | None = None  # anew for each stage

    def constants(self, stream: Stream, frozen: Any, features: ExampleTable | None) -> Constants:
        in_steps = features if self.features and self.features.serves_steps else None
        return Constants(stream, frozen, Known(features), Known(in_steps))

    def with_features(self, stages: Stages, state: State, constants: Constants) -> Constants:
        if self.features is None:
            return constants
        entries = functools.partial(self.feature_chunk, stages, state, constants)
        return self.constants(*constants[:2], tabulated(entries, self.features.chunks.number))

    def feature_chunk(self, stages: Stages, state: State, constants: Constants, number: Any) -> Any:
        learner, state = learner_of(stages.method), join_frozen(state, constants.frozen)
        return self.features and self.features.entries(learner, state, constants.stream, number)

    def teach(
        self, stages: Stages, state: State, constants: Constants, stage: Any
    ) -> tuple[Any, ...]:
        """Makes the teachers' tables, from any state within the stage."""
        if self.teachers is None:
            return ()
        learner = learner_of(knowing(stages.method, constants.known_in_steps))
        state = join_frozen(state, constants.frozen)
        return self.teachers.tables(learner, state, constants.stream.train[stage])


def plan_tables(
    stages: Stages,
    state: Any,
    key: jax.Array,
    constants: Constants,
    runs: int = 1,
    runs_a_device: int = 1,
) -> TablePlan:
    """Decides from shapes alone. All `runs` share the features, and each has its own teachers."""
    learner, stream = learner_of(stages.method), constants.stream
    if learner is None or stream.problem.is_sequence or explicit_mesh((state, constants)):
        return TablePlan()
    state, found = join_frozen(state, constants.frozen), []
    visits = sum(map(operator.mul, stages.totals, stages.batch_sizes))

    def plan(state: State, key: jax.Array, constants: Constants) -> None:
        @functools.cache
        def unchanged() -> State:
            sources = unchanged_outputs(stages.traced_step(state, key, constants).jaxpr)
            structure: Any = jax.tree.structure(state)
            return structure.unflatten([sources[i] == i for i in range(structure.num_leaves)])

        stream, on = constants.stream, stages.options.evaluate_on
        features = plan_features(learner, state, stream, on, runs * visits, unchanged)
        teachers = None
        if stages.options.boundaries:
            teachers = plan_teachers(learner, state, stream, visits, runs_a_device, unchanged)
        found.append(TablePlan(features, teachers))

    jax.eval_shape(plan, state, key, constants)
    return found[0]
