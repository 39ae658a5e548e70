"""`check_method` passes a sound method of a user's, and fails each kind of unsound one."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
import pytest
from contract import CHECKS, check_only

from cljax import InputError, methods, testing
from cljax.methods import Mechanism, parts

pytestmark = pytest.mark.slow


def refit(pull=1.0):
    """It uses only public parts, and the hooks that no built-in method does."""

    def inner(context, batch, params=None):
        return context.activations(batch.inputs, batch.task, params)["layers_2"]

    def loss(teacher, step):
        moved = inner(step, step.batch) - inner(step, step.batch, teacher.params)
        return pull * step.mean((moved**2).sum(-1), step.batch.mask)

    def end_task(teacher, task, context):
        return parts.Teacher.of(context), context.params

    return Mechanism(
        "refit",
        init=lambda spec, context: parts.Teacher.of(context),
        loss=loss,
        reset=lambda teacher, step: jax.tree.map(lambda x: x.ndim == 1, step.params),
        report=lambda teacher, step: {"pull": loss(teacher, step)},
        end_task=end_task,
    )


def test_a_users_method_passes_every_check_and_is_not_left_registered():
    before = dict(methods.registry())
    outcomes = testing.check_method(methods.Entry("refit", "", refit, hyperparameter="pull"))
    assert outcomes == dict.fromkeys(CHECKS, "passed") and methods.registry() == before


def squares(step):
    return (step.output.logits**2).sum(-1)


UNSOUND = {
    "finite": Mechanism(
        "m",
        penalty=lambda state, params: jnp.log(-optax.tree.norm(params)) * optax.tree.norm(params),
    ),
    "types": Mechanism("m", init=lambda spec, context: jnp.zeros(1)),
    "padding": Mechanism("m", loss=lambda state, step: 0.1 * squares(step).mean()),
    "prediction": Mechanism(
        "m", readout=lambda state, output, context: jax.nn.standardize(output.logits, 0)
    ),
    "departure": Mechanism("m"),
    "pmap": Mechanism(
        "m", loss=lambda state, step: 0.01 * jnp.sum(squares(step), where=step.batch.mask)
    ),
    "hypergradient": methods.Entry(
        "m",
        "",
        lambda pull=0.1: Mechanism(
            "m", penalty=lambda _, p: pull * jax.lax.stop_gradient(10 * pull) * optax.tree.norm(p)
        ),
        hyperparameter="pull",
    ),
}


@pytest.mark.parametrize("check", UNSOUND)
def test_an_unsound_method_fails_by_name(check):
    with pytest.raises(AssertionError, match=f"fails the check '{check}'"):
        check_only(check, UNSOUND[check])


def keeps(state, task, context):
    return state, context.params


@pytest.mark.parametrize(
    ("name", "idle"),
    [
        ("pnn", {"end_task": keeps}),
        ("hnet", {"gradients": lambda state, gradient, step: gradient}),
        ("pah", {"loss": lambda state, step: 0.0, "correct": lambda s, step: (s, step.params)}),
        ("slda", {"observe": lambda state, step: state}),
    ],
)
def test_a_method_with_its_own_network_fails_if_its_mechanism_does_nothing(name, idle):
    """These differ from plain training even then."""
    entry = methods.registry()[name]
    mechanism = entry.factory(**{k: v for k, v in entry.small.items() if k in entry.settings})
    small = {k: v for k, v in entry.small.items() if k not in entry.settings}
    hollow = dataclasses.replace(
        entry, factory=lambda: mechanism._replace(**idle), small=small, applies={}, untuned={}
    )
    with pytest.raises(AssertionError, match=rf"{name}\.\w+ does nothing"):
        check_only("float32", hollow)


def test_a_whole_learner_or_an_unknown_check_is_refused():
    with pytest.raises(InputError, match="not a Method"):
        testing.check_method(methods.Method(*[None] * 5))
    with pytest.raises(InputError, match="pmap"):
        testing.check_method("er", skip=["pmpa"])
