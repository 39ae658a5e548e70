import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, close
from scipy.spatial.distance import pdist, squareform
from scipy.special import softmax
from scipy.stats import sem
from sklearn.decomposition import PCA

from cljax import data, methods, models, training
from cljax import function_space as fs

pytestmark = pytest.mark.usefixtures("x64")
every_kind = pytest.mark.parametrize("kind", ["l2", "squared", "mean"])
RNG = np.random.default_rng(0)
X, PARAMS = RNG.normal(size=(20, 3)), (RNG.normal(size=(3, 5)), RNG.normal(size=(5, 4)))


def outputs(params):
    return jax.nn.softmax(jnp.tanh(X @ params[0]) @ params[1])


def test_values_and_errors_equal_scipys_and_masked_rows_are_never_read():
    f, g = np.random.default_rng(1).normal(size=(2, 9, 2, 3))
    d = np.linalg.norm((f - g).reshape(9, -1), axis=1)[:7]
    f[7:], mask = np.nan, np.arange(9) < 7
    close(tuple(fs.distance(f, g, "mean", mask=mask)), (d.mean(), sem(d)))
    close(tuple(fs.distance(f, g, "squared", mask=mask)), ((d**2).mean(), sem(d**2)))
    close(fs.distance(f, g, mask=mask).value, np.sqrt((d**2).mean()))
    assert np.isnan(fs.distance(f, g).value) and np.isnan(fs.distance(f[:1], g[:1]).standard_error)


def test_the_standard_error_is_the_spread_of_repeated_estimates():
    f = np.random.default_rng(2).exponential(size=(2000, 200, 2))
    value, error = jax.vmap(fs.distance)(f, 0 * f)
    assert float(error.mean() / value.std()) == pytest.approx(1, rel=0.05)


def test_order_bounds_and_the_triangle_inequality():
    points = softmax(5 * np.random.default_rng(3).normal(size=(8, 30, 4)), -1)
    l2, mean = (np.asarray(fs.pairwise_distances(points, kind)) for kind in ("l2", "mean"))
    assert (mean <= l2).all() and l2.max() <= np.sqrt(2)
    for d in (l2, mean):
        assert (d[:, None] <= d[:, :, None] + d[None] + 1e-12).all()


def test_permuting_hidden_units_moves_the_parameters_and_not_the_function():
    order = np.array([1, 2, 3, 4, 0])
    other = PARAMS[0][:, order], PARAMS[1][order]
    assert fs.distance(outputs(PARAMS), outputs(other)).value < 1e-15
    apart = fs.pairwise_parameter_distances(jax.tree.map(lambda *xs: np.stack(xs), PARAMS, other))
    close(
        apart[0, 1], np.sqrt(sum(((a - b) ** 2).sum() for a, b in zip(PARAMS, other, strict=True)))
    )


@pytest.mark.parametrize("kind", ["l2", "mean"])
def test_the_linearised_distance_meets_the_exact_one_at_second_order(kind):
    direction = jax.tree.map(np.cos, PARAMS)

    def miss(size):
        step = optax.tree.scale(size, direction)
        exact = fs.distance(outputs(optax.tree.add(PARAMS, step)), outputs(PARAMS), kind)
        return abs(exact.value - fs.linearized_distance(outputs, PARAMS, step, kind).value)

    misses = np.array([miss(size) for size in (1e-3, 1e-4, 1e-5)])
    assert misses[:-1] / misses[1:] == pytest.approx(100, rel=0.02)


@pytest.mark.slow
@every_kind
def test_value_and_derivatives_are_finite_at_zero(kind):
    def exact(params):
        now = outputs(params)  # a second pass could round apart, and would not be at zero
        return fs.distance(now, jax.lax.stop_gradient(now), kind).value

    def linear(step):
        return fs.linearized_distance(outputs, PARAMS, step, kind).value

    zeros = jax.tree.map(np.zeros_like, PARAMS)
    close(jax.value_and_grad(exact)(PARAMS), (0.0, zeros), 0)
    close(jax.jit(jax.value_and_grad(linear))(zeros), (0.0, zeros), 0)
    assert np.isfinite(jax.jit(jax.hessian(linear))(zeros)[0][0]).all()


def test_mds_of_l2_distances_is_the_pca_of_the_outputs():
    points = np.random.default_rng(4).normal(size=(7, 5, 3))
    flat = points.reshape(7, -1) / np.sqrt(5)
    close(distances := fs.pairwise_distances(points), squareform(pdist(flat)))
    found, shares = fs.mds(distances)
    expected = (pca := PCA(2)).fit_transform(flat)
    close(found, expected * -np.sign(expected[:1]))
    close(shares, pca.explained_variance_ratio_)


def test_near_points_far_from_the_origin_keep_their_distance_in_float32():
    points = np.float32([[1000, 1000], [1000, 1000.125]])
    assert fs.pairwise_parameter_distances(points)[0, 1] == 0.125
    assert fs.pairwise_distances(points[:, None])[0, 1] == 0.125


def test_a_run_records_its_trajectory():
    stream, inputs = data.split(blobs(), 2), blobs().x_test[:5]
    model = models.from_function(lambda key: jax.random.normal(key, (4, 6)), lambda w, x: x @ w)
    monitor = training.Monitor(every=1, record=training.snapshot(model, inputs))
    method = methods.learner(model, optax.sgd(0.1))
    result = jax.jit(lambda: training.train(method, stream, KEY, steps=2, monitor=monitor))()
    path = result.curves.record
    close(path.params[-1], result.state.params)
    close(path.outputs, softmax(inputs @ np.asarray(path.params), -1))
    assert (fs.pairwise_distances(path.outputs) + np.eye(5) > 0).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fs.distance(np.ones((3, 2)), np.ones((3, 1))), "one shape"),
        (lambda: fs.distance(X, X, "L2"), "Did you mean 'l2'"),
        (lambda: fs.distance(X, X, mask=[True]), "mask"),
        (lambda: fs.mds(X), "square"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
