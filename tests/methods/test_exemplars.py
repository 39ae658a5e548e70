"""iCaRL and BiC."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy
from helpers import KEY, blobs, close, compiled

from cljax import data, methods, models
from cljax.methods._replay.bic import Correction, fit_line
from cljax.methods.parts import Features, herd

pytestmark = pytest.mark.usefixtures("x64")

with jax.enable_x64(True):
    STREAM = data.split(blobs(4, train=12), 2)
WHOLE = jnp.arange(STREAM.train[0].capacity)


def linear():
    """Its features are its inputs."""
    return models.from_function(lambda key: jax.random.normal(key, (4, 4)), lambda w, x: (x @ w, x))


def second_task_begun(mechanism):
    """With other weights than the first task ended on, which are given too."""
    method = compiled(methods.learner(linear(), optax.sgd(0.1), mechanism))
    state = method.begin_task(method.init(KEY, STREAM.spec), STREAM.train[0], KEY)
    state = method.begin_task(method.end_task(state, STREAM.train[0], KEY), STREAM.train[1], KEY)
    return method, state._replace(params=state.params[::-1]), np.asarray(state.params)


def real(batch):
    return np.asarray(batch.inputs)[batch.mask], np.asarray(batch.labels)[batch.mask]


def test_herding_by_hand():
    points = jnp.array([0.0, 1, 2, 5, 7, 2.1])[:, None]
    examples = Features(points, jnp.array([0, 0, 0, 0, 1, 0]), jnp.arange(6) < 5)
    assert herd(examples, 2, 4).clip(max=9).tolist() == [9, 1, 0, 2, 0, 9]  # 2, 1, 5; and 7


def test_icarl_keeps_the_front_of_each_line_and_predicts_by_their_means():
    method, state, _ = second_task_begun(methods.icarl(8))
    before = state.mechanisms["icarl"].memory
    state = method.end_task(state, STREAM.train[1], KEY)
    x, y = real(state.mechanisms["icarl"].memory.examples)
    assert np.bincount(y).tolist() == [2] * 4
    assert {*x[y < 2, 0]} == {*np.asarray(before.examples.inputs)[before.ranks < 2, 0]}

    def unit(x):
        return x / np.linalg.norm(x, axis=-1, keepdims=True)

    means = unit(np.stack([unit(x[y == c]).mean(0) for c in range(4)]))
    close(method.predict(state, x), unit(x) @ means.T)


def test_icarls_loss_is_the_mean_over_the_task_and_the_memory_together():
    method, state, teacher = second_task_begun(methods.icarl(8, replay_size=8))
    batch = STREAM.train[1].batch(WHOLE)
    both = real(batch), real(state.mechanisms["icarl"].memory.examples)
    x, y = map(np.concatenate, zip(*both, strict=True))
    targets, p = np.eye(4)[y], scipy.special.expit(x @ state.params)
    targets[:, :2] = scipy.special.expit(x @ teacher)[:, :2]
    expected = -np.mean(targets * np.log(p) + (1 - targets) * np.log(1 - p))
    close(method.step(state, batch, KEY)[1]["loss"], expected)


@pytest.mark.slow
def test_bics_loss_leaves_the_held_out_examples_out_and_its_teacher_is_corrected():
    method, state, teacher = second_task_begun(methods.bic(8, held_out=0.5, replay_size=8))
    own = state.mechanisms["bic"]
    corrected = Correction(jnp.arange(4) == 1, jnp.array([0.5, -1]))
    close(corrected(jnp.array([[2.0, 4, 0, 0]])), np.array([[2, 1, 0, 0]]))
    state.mechanisms["bic"] = own._replace(correction=corrected)
    stored, batch = own.memory.examples, STREAM.train[1].batch(WHOLE)
    held = real(stored._replace(mask=own.held.old)), real(own.held.new)
    assert np.bincount(np.concatenate([y for _, y in held])).tolist() == [2] * 4

    x, y = map(np.concatenate, zip(real(batch), real(stored), strict=True))
    trained = ~np.isin(x[:, 0], np.concatenate([x for x, _ in held])[:, 0])
    x, y, log_softmax = x[trained], y[trained], scipy.special.log_softmax
    z, taught = x @ state.params, np.asarray(corrected(x @ teacher))
    log_p, log_q = (log_softmax(logits[:, :2] / 2, 1) for logits in (taught, z))
    distilled, errors = (
        np.sum(np.exp(log_p) * (log_p - log_q), 1),
        -log_softmax(z, 1)[range(len(y)), y],
    )
    close(method.step(state, batch, KEY)[1]["loss"], np.mean(distilled / 2 + errors / 2))


def test_bic_corrects_the_newest_classes_by_a_fit_to_the_held_out_examples():
    method, state, _ = second_task_begun(methods.bic(8, held_out=0.5))
    own = state.mechanisms["bic"]
    held = real(own.memory.examples._replace(mask=own.held.old)), real(own.held.new)
    x, y = map(np.concatenate, zip(*held, strict=True))
    z = x @ np.asarray(state.params)

    def corrected(line):
        return np.where(np.arange(4) < 2, z, line[0] * z + line[1])

    def loss(line):
        errors = -scipy.special.log_softmax(corrected(line), 1)[range(8), y]
        return errors.mean() + 1e-4 * np.sum((line - [1, 0]) ** 2)

    close(method.predict(state, x), z)  # within a task there is no correction yet
    best = scipy.optimize.minimize(loss, [1.0, 0.0], tol=1e-12).x
    close(method.predict(method.end_task(state, STREAM.train[1], KEY), x), corrected(best), 1e-4)


def test_bics_fit_weighs_classes_alike_and_stays_finite_when_they_separate():
    new, seen, y = jnp.array([False, True]), jnp.ones(2, bool), jnp.array([0, 1, 1, 1])
    biased = jnp.array([[0.0, 50]] * 4)
    line = fit_line(biased, y, jnp.ones(4, bool), new, seen)
    close(line[0] * 50 + line[1], 0, 1e-3)
    assert abs(fit_line(20.0 * jnp.eye(2)[y], y, jnp.ones(4, bool), new, seen)).max() < 10


@pytest.mark.parametrize(("make", "least"), [(methods.icarl, 4), (methods.bic, 8)])
def test_a_memory_that_would_lose_a_class_is_refused(make, least):
    with pytest.raises(ValueError, match=f"a buffer_size of {least}, not {least - 1}"):
        methods.learner(linear(), optax.sgd(0.1), make(least - 1)).init(KEY, STREAM.spec)
