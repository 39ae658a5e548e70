"""What a learner's `init` refuses: a model, loss or mechanisms that do not suit the stream."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from cljax._arrays import over_positions
from cljax._errors import InputError
from cljax.data import Problem, Spec
from cljax.data._problem import with_outputs, zero_labels
from cljax.methods._core.context import Context
from cljax.methods._core.hooks import hook_names
from cljax.methods._core.interface import Mechanism


def check_problem(
    spec: Spec,
    given: Problem | None,
    loss: Callable[..., jax.Array],
    mechanisms: Sequence[Mechanism],
) -> None:
    """The spec's problem must be the one `given`, and suit the loss and every mechanism."""
    problem = spec.problem
    built_in = problem in (Problem.classification(), Problem.regression())
    if given != problem and not (given is None and built_in):
        raise InputError(
            f"The stream's problem is {problem.name}. Give the learner problem=stream.problem."
        )
    if problem.has_classes:
        return
    logits = jnp.zeros((1, *with_outputs(problem.logits_shape, spec.num_classes)))
    labels = zero_labels(problem, 1, spec.num_classes)
    active = over_positions(jnp.ones((1, spec.num_classes), bool), logits)
    jax.eval_shape(loss, logits, labels, active)  # it raises if it wants classes
    for mechanism in mechanisms:
        if mechanism.needs_classes and not (problem.is_sequence and mechanism.takes_sequences):
            raise InputError(f"{mechanism.name} needs classes, and this is a {problem.name}.")


def check_separable(mechanisms: Sequence[Mechanism]) -> None:
    """Refuses mechanisms whose terms may compare one example with another, or with the batch."""
    for mechanism in mechanisms:
        hooks = hook_names(mechanism)
        if hooks & {"objective", "rule"} or ("sample" in hooks and mechanism.needs_classes):
            raise InputError(f"{mechanism.name} needs its batch whole, so accumulate must be 1.")


def check_logits(context: Context, spec: Spec) -> None:
    shape = jax.eval_shape(lambda: context.forward(spec.zeros(1), context.task)).logits.shape
    expected = (1, *with_outputs(spec.problem.logits_shape, spec.num_classes))
    if shape != expected:
        raise InputError(
            f"The model gives logits of shape {shape} for one example, but there are "
            f"{spec.num_classes} classes, which need {expected}."
        )


def check_weights(weights: jax.Array | None, mechanisms: Sequence[Mechanism]) -> None:
    """Refuses examples' weights that a mechanism would ignore."""
    for mechanism in mechanisms if weights is not None else ():
        if not mechanism.takes_weights:
            raise InputError(f"{mechanism.name} counts all examples alike, so it takes no weights.")
