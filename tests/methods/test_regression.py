import jax
import numpy as np
import optax
import pytest
from helpers import KEY, close
from sklearn.metrics import r2_score

from cljax import curvature, data, losses, methods, models, training

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(40, 3)), RNG.normal(size=(3, 2))
LINEAR = models.from_function(lambda key: np.zeros((3, 2)), lambda w, x: x @ w)
TASKS = [(X[:25], X[:25] @ W), (X[25:], X[25:] @ W + RNG.normal(size=(15, 2)))]


@pytest.mark.slow
def test_it_finds_least_squares_and_scores_r_squared(x64):
    stream = data.from_tasks(TASKS, TASKS, regression=True)
    method = methods.learner(LINEAR, optax.sgd(0.5), loss=losses.squared_error)
    result = training.train(method, stream, KEY, epochs=300)
    best = np.linalg.lstsq(*TASKS[1])[0]
    close(result.state.params, best)
    for found, w in ((result.accuracy[-1], best), (result.initial_accuracy, 0 * W)):
        scores = [r2_score(y, x @ w, multioutput="variance_weighted") for x, y in TASKS]
        close(found, np.array(scores))


@pytest.mark.parametrize(("kind", "tol"), [("empirical", 1e-5), ("exact", 1e-5), ("sampled", 0.1)])
def test_the_fisher_is_a_gaussians(kind, tol):
    x, y = np.tile(X, (100, 1)), np.tile(X[:, :2], (100, 1))
    squares = (y - x @ W) ** 2 if kind == "empirical" else np.ones_like(y)
    options = {"kind": kind, "key": KEY, "regression": True}
    found = curvature.diagonal_fisher(lambda w, x: x @ w, W, x, y, **options)
    close(found, x.T**2 @ squares / len(x), tol)


@pytest.mark.slow
def test_every_mechanism_trains_or_says_that_it_needs_classes():
    stream, refused = data.from_tasks(TASKS, TASKS, scenario="task", regression=True), set()
    for name, entry in methods.registry().items():
        if not isinstance(made := entry.factory(), methods.Mechanism):
            continue
        method = methods.learner(
            models.mlp(2, (4,)), optax.sgd(0.1), made, loss=losses.squared_error
        )
        try:
            jax.eval_shape(lambda method=method: training.train(method, stream, KEY))
        except ValueError as error:
            assert "needs classes" in str(error)
            refused.add(name)
    others = {"ncm", "ranpac", "fecam", "icarl", "bic", "l2p", "dualprompt", "coda-prompt"}
    assert refused - others == {
        "csqn",
        "er-ace",
        "gdumb",
        "lwf",
        "gcr",
        "cclis",
        "slda",
        "efc",
        "pah",
        "function-memory",
    }
    assert refused > others
    with pytest.raises(ValueError, match="needs a loss"):
        methods.learner(LINEAR, optax.sgd(0.1)).init(KEY, stream.spec)
