import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import KEY, blobs, close
from sklearn.covariance import shrunk_covariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from cljax import data, methods, models, recipes, training


def fit(dataset, tasks, **settings):
    stream = data.split(dataset, tasks)
    model = models.identity(stream.num_classes)
    method = methods.learner(model, optax.set_to_zero(), methods.slda(**settings))
    return method, jax.jit(lambda: training.train(method, stream, KEY, batch_size=7))()


@pytest.mark.slow
def test_the_stream_gives_scikit_learns_lda_of_all_the_data(x64):
    dataset = blobs()
    method, result = fit(dataset, 3, shrinkage=0.2)
    lda = LinearDiscriminantAnalysis("lsqr").fit(dataset.x_train, dataset.y_train)
    weights = np.linalg.solve(shrunk_covariance(lda.covariance_, 0.2), lda.means_.T)
    expected = dataset.x_test @ weights - 0.5 * np.diag(lda.means_ @ weights)
    close(method.predict(result.state, dataset.x_test, 0), expected)


@pytest.mark.slow
def test_a_prediction_within_a_task_uses_the_examples_so_far():
    dataset = blobs(dtype=np.float32)
    method, result = fit(dataset, 3)
    x, y = dataset.x_test, dataset.y_test
    state, _ = jax.jit(method.step)(result.state, data.Batch(x, y), KEY)
    ended = method.end_task(state, data.Task.from_arrays(x, y), KEY)
    close(method.predict(state, x, 0), method.predict(ended, x, 0), 1e-4)
    assert abs(method.predict(state, x, 0) - method.predict(result.state, x, 0)).max() > 0.1


def test_the_covariance_survives_a_large_offset_in_float32():
    dataset = blobs(dtype=np.float32)
    moved = data.Dataset(dataset.x_train + 3000, dataset.y_train, dataset.x_test, dataset.y_test)
    scatters = [fit(d, 3)[1].state.mechanisms["slda"].scatter for d in (dataset, moved)]
    close(*scatters, 0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("features", "low", "high"), [(0, 0, 0.7), (200, 0.95, 1)])
def test_fourier_features_separate_a_ring_from_its_centre(features, low, high):
    rng = np.random.default_rng(0)
    y, angle = np.arange(400) % 2, rng.uniform(0, 2 * np.pi, 400)
    x = (0.5 + 2 * y[:, None]) * np.stack([np.cos(angle), np.sin(angle)], 1)
    x = jnp.asarray(x + 0.1 * rng.normal(size=x.shape))
    _, result = fit(data.Dataset(x[:200], y[:200], x[200:], y[200:]), 2, fourier_features=features)
    assert low <= result.metrics["average_accuracy"] <= high


@pytest.mark.slow
def test_batch_statistics_and_dropout_do_not_move_the_features():
    model = nn.Sequential([nn.Dense(5), nn.BatchNorm(momentum=0.5), nn.Dropout(0.5), nn.Dense(6)])
    method, stream = methods.learner(model, optax.sgd(0), methods.slda()), data.split(blobs(), 3)
    state = jax.jit(lambda: training.train(method, stream, KEY, batch_size=7).state)()
    close(state.model_state, method.init(KEY, stream.spec).model_state, 0)
    dense = state.params["layers_0"]
    means = [blobs().x_train[blobs().y_train == label].mean(0) for label in range(6)]
    close(state.mechanisms["slda"].means, np.array(means) @ dense["kernel"], 1e-4)
    assert recipes.configure("slda", model="pretrained")["statistics"] == "frozen"
