"""GCR and CCLIS, which choose what to keep."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, close, compiled
from scipy.optimize import nnls
from scipy.special import log_softmax, logsumexp
from sklearn.linear_model import LogisticRegression

from cljax import data, methods, models, training
from cljax.methods._replay.cclis import log_partition, proposal
from cljax.methods._replay.gcr import contrastive
from cljax.methods.parts import fit_probe, match_gradients

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.slow
def test_matching_pursuit_beats_random_subsets_with_their_own_best_weights():
    rng = np.random.default_rng(0)
    g, weights = 3 * rng.normal(size=(80, 12)) + 1, rng.uniform(0.5, 2, 80)
    groups = np.arange(80) % 2
    weights[-6:] = 0
    v = np.asarray(match_gradients(g @ g.T, weights, groups, np.where(groups, 6, 3), 9))
    assert (v >= 0).all() and not v[-6:].any()
    for group, quota in enumerate((3, 6)):
        target = np.append((weights * (groups == group)) @ g, np.zeros(quota))

        def fit(rows, target=target):
            return nnls(np.vstack([g[rows].T, 0.5**0.5 * np.eye(len(rows))]), target)

        chosen = np.flatnonzero((v > 0) & (groups == group))
        assert len(chosen) == quota
        close(v[chosen], fit(chosen)[0])
        others = [fit(rng.choice(np.arange(group, 74, 2), quota, False))[1] for _ in range(100)]
        assert fit(chosen)[1] < np.quantile(others, 0.03)


@pytest.mark.slow
def test_the_pursuit_chooses_what_a_fresh_solve_at_every_step_would():
    rng = np.random.default_rng(0)
    g, weights = 3 * rng.normal(size=(400, 60)) + 1, rng.uniform(0.5, 2, 400)
    groups, expected, removed = np.arange(400) % 2 * 7, np.zeros(400), 0
    for rows, quota in ((np.arange(0, 400, 2), 90), (np.arange(1, 400, 2), 55)):
        gram, chosen, tried = g[rows] @ g[rows].T, [], []
        while True:
            v, system = np.zeros(200), gram[np.ix_(chosen, chosen)] + np.eye(len(chosen)) / 2
            v[chosen] = np.linalg.solve(system, (gram @ weights[rows])[chosen])
            gain = gram @ (weights[rows] - v)
            gain[tried] = 0
            if v.min() < 0:
                chosen.remove(v.argmin())
                removed += 1
            elif len(chosen) < quota and gain.max() > 0:
                chosen.append(gain.argmax())
                tried.append(gain.argmax())
            else:
                break
        expected[rows] = v
    assert removed
    with jax.enable_x64():
        found = match_gradients(g @ g.T, weights, groups, np.where(groups, 55, 90), 145)
        close(found, expected, 1e-8)


@pytest.mark.slow
def test_gcrs_coreset_is_shared_by_tasks_and_matches_the_last_layers_gradient():
    stream = data.split(blobs(4, np.array([30, 9, 18, 20])), 2)  # 30, 10, 20 and 20 examples
    model = models.mlp(4, (6,), activation="tanh")
    mechanism = methods.gcr(40, 0.3, 5.0, only_correct=False)
    method = compiled(methods.learner(model, optax.sgd(0.01), mechanism))
    state = method.init(KEY, stream.spec)
    for task in stream.train:
        state = method.begin_task(state, task, KEY)
        state, _ = method.step(state, task.batch(jnp.arange(40)), KEY)
        before, state = state.mechanisms["gcr"], method.end_task(state, task, KEY)
    coreset = state.mechanisms["gcr"].coreset
    assert np.bincount(coreset.labels[coreset.mask]).tolist() == [15, 5, 10, 10]

    @jax.jit
    def gradient(batch, weights):
        def loss(head):
            logits = model.apply({"params": state.params | {"layers_3": head}}, batch.inputs)
            errors = jnp.mean((logits - batch.extras["logits"]) ** 2, 1)
            labels = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
            return weights @ (0.3 * errors + 5 * labels)

        return jax.grad(loss)(state.params["layers_3"])

    pool = before.candidates.examples
    full = gradient(pool, np.ones(40))

    def miss(batch, weights):
        return optax.tree.norm(optax.tree.sub(gradient(batch, weights), full))

    rng = np.random.default_rng(0)
    chance = [miss(pool, 2.0 * rng.permutation(np.arange(40) < 20)) for _ in range(20)]
    assert miss(coreset, coreset.extras["weight"] * (coreset.task == 1)) < np.min(chance)


@pytest.mark.slow
def test_gcrs_loss_weighs_stored_examples_and_its_reservoir_takes_correct_ones():
    model = models.from_function(lambda key: {}, lambda params, x: (x, x))
    method = methods.learner(model, optax.sgd(1), methods.gcr(2, 0.1, 0.5))
    x = np.log([[3.0, 1], [1, 1]])
    task = data.Task.from_arrays(x[[0, 0]], [0, 1])
    state = method.begin_task(method.init(KEY, data.Spec(x[0], 2, 2)), task, KEY)
    extras = {"logits": x + np.array([[2.0], [4]]), "weight": np.array([6.0, 2])}
    coreset = data.Batch(x, *np.zeros((2, 2), np.int32), np.ones(2, bool), extras, np.ones(2))
    own = state.mechanisms["gcr"]._replace(coreset=coreset, earlier=jnp.int32(9))
    state, info = jax.jit(method.step)(
        state._replace(mechanisms={"gcr": own}), task.batch(jnp.arange(2)), KEY
    )
    replayed = 0.1 * (0.75 * 4 + 0.25 * 16) + 0.5 * (0.75 * np.log(4 / 3) + 0.25 * np.log(2))
    close(info["loss"], np.log(4 / 3 * 4) / 2 + replayed)
    assert state.mechanisms["gcr"].candidates.offered == 1


def test_the_contrastive_term_equals_a_loop():
    views, labels = np.random.default_rng(0).normal(size=(4, 2, 3)), np.array([0, 1, 0, 0])
    z = (views / np.linalg.norm(views, axis=2, keepdims=True))[:3].reshape(6, 3)
    expected = []
    for i in range(6):
        others = np.arange(6) != i
        log_p = log_softmax(z[others] @ z[i] / 0.07)
        expected.append(-log_p[labels[np.arange(6) // 2][others] == labels[i // 2]].mean())
    one_device = types.SimpleNamespace(positions=np.arange, gather=lambda tree: tree)
    batch = data.Batch(None, labels, None, np.arange(4) < 3)
    found = jax.jit(lambda views, batch: contrastive(views, batch, one_device))(views, batch)
    close(found[:3], np.reshape(expected, (3, 2)).mean(1))


def test_importance_weights_are_1_for_a_whole_class_under_a_uniform_proposal():
    scores, labels = np.random.default_rng(0).normal(size=(7, 3)), np.array([2, 2, 0, 0, 0, 1, 1])
    old, mask = np.array([True, True, False]), np.ones(7, bool)
    g = np.array([0, 0, 1 / 3, 1 / 3, 1 / 3, 1 / 2, 1 / 2])
    close(log_partition(scores, labels, g, mask, old), logsumexp(scores, 0))
    g[2] = 1 / 12  # it stands for four, where an old class other than its own is the anchor
    weights = np.ones((7, 3))
    weights[2, 1] = 4
    close(log_partition(scores, labels, g, mask, old), logsumexp(scores, 0, weights))


@pytest.mark.slow
def test_examples_near_another_classs_prototype_are_kept_more_often():
    """Class 0 lies on an arc that runs from its own prototype toward that of class 1."""
    angles = np.array([0.0, 0.7, 1.4, np.pi / 2])
    x, labels = np.stack([np.cos(angles), np.sin(angles)], 1), np.array([0, 0, 0, 1])
    expected = np.exp(x[:3, 1] / 0.5) / np.exp(x[:3, 1] / 0.5).sum()
    close(
        proposal(x[None] / 0.5, labels, np.ones(4, bool), np.ones(2, bool)), np.append(expected, 1)
    )

    mechanism = methods.cclis(2, embedding_size=2, probe_steps=1)
    method = methods.learner(models.identity(2), optax.sgd(1), mechanism)
    task = data.Task.from_arrays(x, labels)
    state = method.begin_task(jax.jit(method.init)(KEY, data.Spec(x[0], 2, 2)), task, KEY)
    same = {"kernel": jnp.eye(2), "bias": jnp.zeros(2)}
    state = state._replace(
        params=state.params | {"projection": [same] * 2, "prototypes": jnp.eye(2)}
    )
    end = jax.vmap(lambda key: method.end_task(state, task, key).mechanisms["cclis"].buffer)
    buffers = jax.jit(end)(jax.random.split(KEY, 4000))
    assert (np.sort(buffers.labels) == np.arange(2)[None]).all()
    first = buffers.labels == 0
    which = abs(buffers.inputs[first][:, None] - x[None]).sum(2).argmin(1)
    close(np.bincount(which) / 4000, expected, 0.02)
    close(buffers.extras[first], expected[which], 1e-6)


def test_the_probe_is_a_class_balanced_logistic_regression():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [100, 15, 30])
    z = 5 + 20 * (rng.normal(size=(145, 3)) + np.eye(3)[labels])
    mask, active = np.arange(145) > 2, np.tile(np.arange(4) < 3, (145, 1))
    kernel, bias = jax.jit(fit_probe, static_argnums=4)(z, labels, active, mask, 200)
    theirs = LogisticRegression(C=1e9, class_weight="balanced", tol=1e-9, max_iter=999).fit(
        z[3:], labels[3:]
    )
    close(jax.nn.softmax((z @ kernel + bias[None])[:, :3]), theirs.predict_proba(z), 1e-4)


@pytest.mark.slow
def test_cclis_with_augmentation_remembers_old_classes():
    def noise(key, x):
        return x + 0.1 * jax.random.normal(key, x.shape)

    mechanism = methods.cclis(12, embedding_size=8)
    method = methods.learner(models.mlp(6, (32,)), optax.adam(3e-3), mechanism, augment=noise)
    stream = data.split(blobs(train=40, test=20, features=12), 3)
    result = jax.jit(lambda: training.train(method, stream, KEY, epochs=10, batch_size=32))()
    assert result.accuracy[-1].min() > 0.6  # chance is 1/6
