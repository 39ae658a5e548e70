"""Scores a batch online from the forward pass of the step that learns it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from cljax._jaxprs import pruned
from cljax.data import Stream
from cljax.methods import Mechanism, Method, State, Step
from cljax.methods._core.learner import Learner
from cljax.methods._core.made_from import learner_of, remade
from cljax.training._reuse.independence import EXAMPLES, treats_examples_alone
from cljax.training._reuse.tabulation import blank_batch

SCORE = "online score "  # the start of the names under which the step reports them


def can_share_pass(learner: Learner | None, state: State, stream: Stream) -> bool:
    """Whether a step's output for its new examples is the one that a prediction would compute.

    Dropout, batch statistics, augmentation and a narrower type each rule that out.
    """
    if learner is None or learner.augment or learner.bfloat16:
        return False
    if learner.updates > 1 or learner.accumulate > 1 or any(m.model for m in learner.mechanisms):
        return False
    batch = blank_batch(stream)

    def traced(training: bool) -> Any:
        def output(state: State, inputs: Any, task: jax.Array, keys: jax.Array) -> Any:
            apply, own = learner.bare_network(state.frozen).apply, keys if training else None
            return apply(state.params, state.model_state, inputs, task, own)[0]

        keys = jax.random.split(jax.random.key(0), EXAMPLES)
        whole = jax.make_jaxpr(output)(state, batch.inputs, batch.task, keys)
        return pruned(whole, range(len(whole.out_avals)))

    (program, used), (other, used_by_other) = traced(False), traced(True)
    return used == used_by_other and str(program) == str(other) and treats_examples_alone(program)


def scoring(method: Method, before: State, score: Callable[[Any], dict[str, jax.Array]]) -> Method:
    """The same method, whose step on the state `before` also reports `score(predict)`."""
    learner = learner_of(method)

    def report(_: None, step: Step) -> dict[str, jax.Array]:
        def predict(inputs: Any, task: jax.Array) -> jax.Array:
            return learner.read_out(jax.tree.map(jnp.asarray, before), step.output, task)

        return {SCORE + name: total for name, total in score(predict).items()}

    return remade(method, mechanisms=[*learner.mechanisms, Mechanism(SCORE, report=report)])
