"""Problems that are neither a classification nor a regression."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import KEY, close
from scipy.special import expit

from cljax import InputError, data, methods, training

RNG = np.random.default_rng(0)
TAGS = data.Problem(
    "multi-label",
    loss=lambda z, labels, active: optax.sigmoid_binary_cross_entropy(z, labels).sum(-1),
    score=lambda z, batch, task: ((z > 0) == batch.labels).mean(-1),
    label_shape=(-1,),
    label_dtype=float,
)
X = RNG.normal(size=(2, 20, 4)).astype("f")
Y = (X[..., :3] > 0).astype("f")
STREAM = data.from_tasks(*[list(zip(X, Y, strict=True))] * 2, problem=TAGS)
LINEAR = nn.Sequential([nn.Dense(3, use_bias=False)])


@pytest.mark.slow
def test_the_step_the_score_and_the_fisher_are_those_of_logistic_regression():
    method = methods.learner(LINEAR, optax.sgd(0.5), methods.ewc(2.0), problem=TAGS)
    start = method.init(KEY, STREAM.spec)
    result = training.run(method, STREAM, steps=2, batch_size=20, state=start, progress=False)

    w = np.array(start.params["layers_0"]["kernel"])
    fisher = anchor = 0
    for x, y in zip(X, Y, strict=True):
        for _ in range(2):
            w = w - 0.5 * (x.T @ (expit(x @ w) - y) / 20 + 2 * fisher * (w - anchor))
        fisher, anchor = (x**2).T @ (expit(x @ w) - y) ** 2 / 20, w
    close(result.state.params["layers_0"]["kernel"][0], w, 1e-5)
    close(result.accuracy[0, -1], ((X @ w > 0) == Y).mean((1, 2)), 1e-6)


@pytest.mark.slow
def test_a_label_at_each_position_is_learnt_and_replayed():
    def loss(logits, labels, active):
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(-1)

    def score(logits, batch, task):
        return (logits.argmax(-1) == batch.labels).mean(-1)

    successor = data.Problem("tagging", loss, score, label_shape=(5,), logits_shape=(5, 8))
    tokens = [RNG.integers(4 * t, 4 * t + 4, (32, 5)) for t in range(2)]
    tasks = [(x, (x + 1) % 8) for x in tokens]
    stream = data.from_tasks(tasks, tasks, problem=successor)
    model = nn.Sequential([nn.Embed(8, 8), nn.Dense(8)])
    method = methods.learner(model, optax.adam(0.1), methods.derpp(16), problem=successor)
    result = training.run(method, stream, epochs=10, batch_size=16, progress=False)
    assert result.accuracy[0, 0, 1] < 0.5 and (result.accuracy[0, -1] == 1).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: methods.learner(LINEAR, optax.sgd(1)), "problem=stream.problem"),
        (lambda: methods.learner(LINEAR, optax.sgd(1), methods.slda(), problem=TAGS), "classes"),
        (lambda: methods.learner(LINEAR, optax.sgd(1), loss=jnp.add, problem=TAGS), "not both"),
        (lambda: methods.learner(nn.Dense(2), optax.sgd(1), problem=TAGS), r"need \(1, 3\)"),
        (lambda: data.from_tasks(*[[(X[0], Y[0, :, 0, None, None])]] * 2, problem=TAGS), "shape"),
        (lambda: data.Problem("p", jnp.add, jnp.add, label_shape=(5,)), "give logits_shape"),
    ],
)
def test_a_problem_that_does_not_fit_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        jax.eval_shape(make().init, KEY, STREAM.spec)
