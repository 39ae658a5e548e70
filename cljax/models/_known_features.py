"""Cuts a model's pass at its features, so that those which are known need not be computed."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from cljax._arrays import is_traced
from cljax._constants import hoist_constants
from cljax._example_table import ExampleTable, fingerprints, looked_up
from cljax._jaxprs import bind, interpret, pruned, without_dead_code
from cljax.models._model import Model, Output
from cljax.typing import Params, PyTree

NetworkOf = Callable[[PyTree], Model]  # from the frozen weights


class TracedPass:
    """One call of a model's `apply`.

    Attributes:
      program: Computes the features alone, from `operands`. It is None unless they are one array
        that follows from the inputs and the weights, and not from a task or a key.
      trained: The places of those that it reads among the leaves of the parameters and the state.
    """

    def __init__(self, network_of: NetworkOf, frozen: PyTree, *arguments: Any) -> None:
        opened, constants = hoist_constants(
            lambda frozen, *rest: network_of(frozen).apply(*rest), frozen, *arguments
        )
        params, state, self._inputs, *others = arguments
        groups = constants, frozen, (params, state), self._inputs, others
        self._leaves = jax.tree.leaves(groups)
        self._whole, shapes = jax.make_jaxpr(opened, return_shape=True)(
            constants, frozen, *arguments
        )
        self._structure: Any = jax.tree.structure(shapes)
        places = jax.tree.unflatten(self._structure, range(len(self._whole.out_avals)))
        self._place = places[0].features
        self.program: Any = None
        if not isinstance(self._place, int):
            return
        program, used = pruned(self._whole, [self._place])
        reads = jax.tree.unflatten(jax.tree.structure(groups), used)
        if any(jax.tree.leaves(reads[-1])) or not program.jaxpr.eqns:
            return
        self.program = program
        self.operands = [x for x, read in zip(self._leaves, used, strict=True) if read]
        self.trained = [i for i, read in enumerate(jax.tree.leaves(reads[2])) if read]
        # Frozen weights and constants never change. A sweep's settings, which are traced, do.
        weights = jax.tree.leaves(groups[2])
        self._changing = [weights[i] for i in self.trained] + [
            x for x, read in zip(constants, reads[0], strict=True) if read and is_traced(x)
        ]

    def fingerprints(self) -> jax.Array:
        """Of all that the features follow from, for each example."""
        return fingerprints(self._inputs, self._changing)

    def features(self) -> jax.Array:
        return interpret(self.program, self.operands, bind)[0]

    def has_features_of(self, other: "TracedPass") -> bool:
        """Whether both compute them in the same way."""
        return self.program is not None and str(self.program) == str(other.program)

    def result(self, features: jax.Array | None = None) -> tuple[Output, PyTree]:
        """Gives what `apply` does. Any given `features` take the place of its own."""
        if features is None:
            return self._structure.unflatten(interpret(self._whole, self._leaves, bind))
        replaced = self._whole.jaxpr.outvars[self._place]

        def rest(given: jax.Array, *leaves: jax.Array) -> list[jax.Array]:
            def rule(equation: Any, inputs: list[Any]) -> list[Any]:
                pairs = zip(equation.outvars, bind(equation, inputs), strict=True)
                return [given if variable is replaced else x for variable, x in pairs]

            return interpret(self._whole, leaves, rule)

        lean = without_dead_code(jax.make_jaxpr(rest)(features, *self._leaves))
        return self._structure.unflatten(core.jaxpr_as_fun(lean)(features, *self._leaves))


def with_known_features(network_of: NetworkOf, frozen: PyTree, table: ExampleTable) -> Model:
    """The same network, which looks its features up wherever they are those of evaluation."""

    def apply(
        params: Params, state: PyTree, inputs: PyTree, task: jax.Array, keys: jax.Array | None
    ) -> tuple[Output, PyTree]:
        traced = TracedPass(network_of, frozen, params, state, inputs, task, keys)
        evaluated = traced
        if keys is not None:
            evaluated = TracedPass(network_of, frozen, params, state, inputs, task, None)
        if not traced.has_features_of(evaluated) or not table.holds(traced.program.out_avals[0]):
            return traced.result()
        wanted = traced.fingerprints()
        return traced.result(looked_up(table, wanted, traced.program, traced.operands))

    return network_of(frozen)._replace(apply=apply)
