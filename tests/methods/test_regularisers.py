import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, batch_of, close, compiled, constant_logits, started, task_of

from cljax import methods

pytestmark = pytest.mark.usefixtures("x64")


def no_loss(logits, labels, active):
    return 0 * logits.sum(-1)


def with_own(state, name, **fields):
    own = state.mechanisms[name]._replace(**{k: jnp.array(v, float) for k, v in fields.items()})
    return state._replace(mechanisms={name: own})


@pytest.mark.slow
@pytest.mark.parametrize("make", [methods.ewc, methods.oewc])
def test_the_penalty_reaches_the_loss_and_the_gradient(make):
    """Peer fault 5."""
    mechanism = make(2.0)
    method = methods.learner(constant_logits([1, 3]), optax.sgd(1.0), mechanism, loss=no_loss)
    state = with_own(started(method, 2, [0, 1]), mechanism.name, fisher=[1, 2], anchor=[0, 1])
    after, info = method.step(state, batch_of([0]), KEY)
    close((info["loss"], state.params - after.params), (9, np.array([2, 8])))


def after_two_tasks(mechanism):
    """Exact Fishers of 3/16 at (ln 3, 0), and then of 1/4 at (2, 2)."""
    method = methods.learner(constant_logits([np.log(3), 0]), optax.sgd(1.0), mechanism)
    state = method.end_task(started(method, 2, [0, 1]), task_of([0, 1]), KEY)
    state = method.end_task(state._replace(params=jnp.array([2.0, 2.0])), task_of([0, 1]), KEY)
    return jax.grad(mechanism.penalty, 1)(state.mechanisms[mechanism.name], jnp.array([5.0, 7.0]))


def test_ewcs_merged_penalty_pulls_as_the_separate_ones_do():
    expected = 3 / 16 * np.array([5 - np.log(3), 7]) + 1 / 4 * np.array([3, 5])
    close(after_two_tasks(methods.ewc(10.0, fisher="exact")), 10 * expected)


def test_the_full_penalty_ignores_a_shift_of_both_logits_as_the_softmax_does():
    expected = 3 / 16 * (5 - np.log(3) - 7) + 1 / 4 * (3 - 5)
    close(after_two_tasks(methods.full_ewc(10.0, fisher="exact")), expected * np.array([10, -10]))


@pytest.mark.parametrize(("unit", "total"), [(False, 3 / 32 + 1 / 4), (True, 1.5 / 2**0.5)])
def test_oewc_decays_the_fisher_and_keeps_the_latest_anchor(unit, total):
    mechanism = methods.oewc(10.0, 0.5, fisher="exact", unit_fisher=unit)
    close(after_two_tasks(mechanism), 10 * total * np.array([3, 5]))


def test_si_integrates_the_tasks_own_gradient():
    """Peer fault 6, and then the task's end."""

    def loss(logits, labels, active):
        return 0.5 * (logits[:, 0] - 3) ** 2

    method = methods.learner(constant_logits([1]), optax.sgd(0.5), methods.si(0.5, 0.25), loss=loss)
    state = with_own(started(method, 1, [0]), "si", importance=[1], anchor=[0])
    state, _ = method.step(state, batch_of([0]), KEY)
    close((state.params[0], state.mechanisms["si"].path[0]), (1.5, 1))
    own = method.end_task(state, task_of([0]), KEY).mechanisms["si"]
    close([x[0] for x in own], [0, 1 + 1 / (1.5**2 + 0.25), 1.5])


def test_si_leaves_out_other_mechanisms_terms_too():
    other = methods.Mechanism("other", loss=lambda state, step: step.output.logits[0, 0])
    method = methods.learner(constant_logits([0, 0]), optax.sgd(1.0), methods.si(), other)
    state, _ = method.step(started(method, 2, [0, 1]), batch_of([0]), KEY)
    close((state.params, state.mechanisms["si"].path), (np.full(2, -0.5), np.array([-0.25, 0.25])))


@pytest.mark.parametrize("scenario", ["class", "task"])
def test_lwf_distils_over_the_old_classes_alone(scenario):
    """Peer fault 7."""
    model, lwf = constant_logits([np.log(3), 0, 5]), methods.lwf(1.0, 1.0)
    method = compiled(methods.learner(model, optax.sgd(1.0), lwf, loss=no_loss))
    state = started(method, 3, [0, 1], scenario=scenario)
    moved = state._replace(params=jnp.array([0.0, 0, -5]))
    assert method.step(moved, batch_of([0]), KEY)[1]["loss"] == 0  # no teacher yet
    state = method.begin_task(method.end_task(state, task_of([0, 1]), KEY), task_of([2], 1), KEY)
    after, info = method.step(state._replace(params=moved.params), batch_of([2]), KEY)
    close((info["loss"], moved.params - after.params), (0.130812, np.array([-0.25, 0.25, 0])), 1e-6)
