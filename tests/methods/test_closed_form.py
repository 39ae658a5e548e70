"""The nearest class mean, RanPAC and FeCAM."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, close, compiled
from scipy.spatial import distance
from sklearn.linear_model import Ridge, RidgeCV

from cljax import data, methods, models, training
from cljax.methods._closed_form.ranpac import held_out_errors

pytestmark = pytest.mark.usefixtures("x64")


def fitted(mechanism, *tasks, change=lambda state: state):
    """The method and its state after these tasks, each a pair of inputs and labels."""
    classes = 1 + max(max(labels) for _, labels in tasks)
    method = compiled(methods.learner(models.identity(classes), optax.sgd(0.0), mechanism))
    state = method.init(KEY, data.Spec(np.array(tasks[0][0], float)[0], classes, len(tasks)))
    state.mechanisms[mechanism.name] = change(state.mechanisms[mechanism.name])
    for index, (x, y) in enumerate(tasks):
        task = data.Task.from_arrays(np.array(x, float), np.array(y), index)
        state = method.end_task(method.begin_task(state, task, KEY), task, KEY)
    return method, state


def test_ncm_goes_by_the_cosine_with_means_of_raw_features():
    method, state = fitted(methods.ncm(), ([[1, 0], [20, 0], [0, 1], [10, 29]], [0, 1, 1, 1]))
    cosines = method.predict(state, np.array([[1, 0.9]]))[0]  # the means are (1, 0) and (10, 10)
    close(cosines, np.array([1, 1.9 / 2**0.5]) / 1.81**0.5)


@pytest.mark.parametrize(
    "tasks", [[([[1, 0], [0, 2]], [0, 1])], [([[1, 0]], [0]), ([[0, 2]], [1])]]
)
def test_ranpacs_head_is_the_ridge_solution_by_hand(tasks):
    mechanism = methods.ranpac(2, ridge=1.0)
    _, state = fitted(mechanism, *tasks, change=lambda own: own._replace(projection=jnp.eye(2)))
    close(state.mechanisms["ranpac"].head, np.diag([0.5, 0.4]))


@pytest.mark.parametrize("width", [5, 40])
def test_ranpacs_errors_on_held_out_rows_are_scikit_learns(width):
    rng = np.random.default_rng(0)
    h, y, held = rng.normal(size=(20, width)), rng.normal(size=(20, 3)), np.arange(20) % 5 == 0
    fits = (Ridge(10.0**i, fit_intercept=False).fit(h[~held], y[~held]) for i in range(-4, 9))
    expected = [np.sum((fit.predict(h[held]) - y[held]) ** 2) for fit in fits]
    close(held_out_errors(h, y, held)[4:], np.array(expected), 1e-7)


def test_ranpac_chooses_a_larger_ridge_for_noisier_labels():
    def ridge(noise):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(200, 3))
        y = (x[:, 0] + noise * rng.normal(size=200) > 0).astype(int)
        return fitted(methods.ranpac(100), (x, y))[1].mechanisms["ranpac"].ridge

    assert ridge(0) < ridge(100)


@pytest.mark.slow
def test_ranpac_adapts_to_the_first_task_alone():
    stream, model = data.split(blobs(), 3), models.mlp(6, (5,))

    def weights(steps):
        method = methods.learner(model, optax.adam(0.1), methods.ranpac(8, adapt_steps=steps))
        monitor = training.Monitor(record=lambda state: state.params["layers_1"]["kernel"])
        return np.array(training.run(method, stream, monitor=monitor).curves.record)[0]

    adapted, unadapted = weights(3), weights(0)
    assert abs(adapted[1] - adapted[0]).max() > 0.1 and (adapted[1:] == adapted[1]).all()
    assert (unadapted == adapted[0]).all()


def test_fecams_distance_by_hand():
    """Both points have length 1, and they differ along (1, 1), so Σ is a multiple of all ones."""
    method, state = fitted(methods.fecam(), ([[0.8, -0.6], [0.6, -0.8]], [0, 0]))
    own = state.mechanisms["fecam"]
    state.mechanisms["fecam"] = own._replace(means=jnp.array([[-1.0, 1.0]]))
    close(method.predict(state, np.array([[0.0, 5.0]])), [[-4 / 3]] * np.ones((1, 1)))


def test_fecam_is_scipys_distance_under_the_shrunk_correlation():
    dataset = blobs(2)
    x, y, u = dataset.x_train, dataset.y_train, dataset.x_test[0]
    method, state = fitted(methods.fecam(0.5, 0.25), (x[:7], y[:7]), (x[7:], y[7:]))
    z = (x / np.linalg.norm(x, axis=1, keepdims=True))[y == 1]
    covariance, diagonal = np.cov(z.T), np.eye(4, dtype=bool)
    added = 0.5 * covariance[diagonal].mean(), 0.25 * covariance[~diagonal].mean()
    shrunk = covariance + np.where(diagonal, *added)
    inverse = np.linalg.inv(shrunk / np.sqrt(np.outer(np.diag(shrunk), np.diag(shrunk))))
    expected = distance.mahalanobis(u / np.linalg.norm(u), z.mean(0), inverse) ** 2
    close(method.predict(state, u[None])[0, 1], -expected)


@pytest.mark.parametrize("make", [methods.ncm, methods.fecam, lambda: methods.ranpac(30, 2.0)])
def test_one_task_and_ten_give_the_same_classifier(make):
    dataset = blobs(10)
    x, y = dataset.x_train, dataset.y_train
    method, whole = fitted(make(), (x, y))
    in_turn = fitted(make(), *((x[y == c][:9], y[y == c][:9]) for c in range(10)))[1]
    kept = np.concatenate([np.flatnonzero(y == c)[:9] for c in range(10)])
    at_once = fitted(make(), (x[kept], y[kept]))[1]
    expected = method.predict(at_once, dataset.x_test)
    close(method.predict(in_turn, dataset.x_test), expected)
    assert abs(method.predict(whole, dataset.x_test) - expected).max() > 1e-3  # the data matters


def test_the_solves_ask_for_full_precision():
    for mechanism in (methods.ncm(), methods.fecam(), methods.ranpac(8)):
        method = methods.learner(models.identity(2), optax.sgd(0.0), mechanism)
        task = data.Task.from_arrays(np.eye(3), np.array([0, 1, 1]))
        state = jax.eval_shape(method.init, KEY, data.Spec(np.zeros(3), 2, 1))
        text = jax.jit(method.end_task).lower(state, task, KEY).as_text()
        products = [line for line in text.splitlines() if "dot_general" in line]
        assert products and all("HIGHEST" in line for line in products)


def test_ranpac_on_more_rows_than_features_is_scikit_learns_best_ridge():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(700, 3))
    y = (x[:, 0] + 3 * rng.normal(size=700) > 0).astype(int)
    own = fitted(methods.ranpac(60), (x, y))[1].mechanisms["ranpac"]
    h = np.maximum(x @ np.asarray(own.projection), 0)
    close(own.head, Ridge(float(own.ridge), fit_intercept=False).fit(h, np.eye(2)[y]).coef_.T, 1e-7)
    best = RidgeCV(10.0 ** np.arange(-2, 8), fit_intercept=False).fit(h, np.eye(2)[y]).alpha_
    assert best / 100 <= own.ridge <= best * 100


def test_fecam_is_exact_for_classes_that_span_chunks_or_are_absent():
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat([0, 2, 3, 5], [256, 300, 2, 211]))
    x = rng.normal(size=(len(y), 3)) + y[:, None]
    own = fitted(methods.fecam(), (x, y))[1].mechanisms["fecam"]
    z = x / np.linalg.norm(x, axis=1, keepdims=True)
    assert own.counts.tolist() == np.bincount(y).tolist() and not own.whitening[1].any()
    for c in np.unique(y):
        close(own.scatter[c], np.cov(z[y == c].T) * ((y == c).sum() - 1))
        assert own.whitening[c].any()


@pytest.mark.parametrize("make", [methods.ncm, methods.fecam, lambda: methods.ranpac(200)])
def test_a_tasks_end_holds_no_features_for_each_row(make):
    def planned(rows):
        method = methods.learner(models.identity(2), optax.sgd(0.0), make())
        task = data.Task.from_arrays(np.zeros((rows, 100), np.float16), np.arange(rows) % 2)
        state = jax.eval_shape(method.init, KEY, data.Spec(np.zeros(100, np.float16), 2, 1))
        program = jax.jit(method.end_task).lower(state, task, KEY).compile()
        return program.memory_analysis().temp_size_in_bytes

    assert planned(150_000) - planned(50_000) < 100_000 * 100  # a quarter of the features


def test_a_singular_ranpac_is_told_of_its_ridge():
    with jax.enable_x64(False), pytest.raises(training.DivergenceError, match="at this ridge"):
        method = methods.learner(models.identity(6), optax.sgd(0.0), methods.ranpac(99, 1e-20))
        training.run(method, data.split(blobs(), 1), steps=1)
