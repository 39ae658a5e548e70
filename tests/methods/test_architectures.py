"""PNN and hypernetworks."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from helpers import KEY, blobs, close, compiled

from cljax import data, methods, models, training
from cljax.methods._architecture.hnet import drift, generate, init_hypernetwork, weights_of

STREAM = data.split(blobs(features=16, dtype=np.float32), 3, scenario="task")
BATCHES = [task.batch(jnp.arange(8)) for task in STREAM.train]


def images(dataset):
    x, y, u, v = dataset.x_train, dataset.y_train, dataset.x_test, dataset.y_test
    return data.Dataset(x.reshape(-1, 4, 4, 1), y, u.reshape(-1, 4, 4, 1), v)


def stages(method, stream, steps=4):
    """The state after each stage."""
    method, states = compiled(method), []
    state = method.init(KEY, stream.spec)
    for i, task in enumerate(stream.train):
        state = method.begin_task(state, task, jax.random.key(i))
        for _ in range(steps):
            state, _ = method.step(state, task.batch(jnp.arange(16)), KEY)
        states.append(state := method.end_task(state, task, KEY))
    return method, states


@pytest.mark.slow
def test_pnns_old_logits_stay_bit_for_bit_even_if_the_task_returns():
    stream = data.split(images(blobs(features=16)), 3, scenario="task").reschedule([0, 1, 0, 2])
    model = models.convnet(6, (5,), (3, 4), batch_norm=True)
    method, states = stages(methods.learner(model, optax.adamw(0.03), methods.pnn()), stream, 30)
    for task, since in ((0, 0), (1, 1)):
        batch = stream.test[task].batch(jnp.arange(10))
        logits = [method.predict(state, batch.inputs, task) for state in states[since:]]
        chex.assert_trees_all_equal(*logits)
        assert (logits[0].argmax(1) == batch.labels).mean() > 0.6
    assert states[-1].mechanisms["pnn"].of_task.tolist() == [0, 1, 2]


@pytest.mark.slow
def test_pnn_follows_its_equation_in_a_batch_of_several_tasks():
    model = models.mlp(6, (5, 4))
    method, (*_, state) = stages(methods.learner(model, optax.sgd(0.1), methods.pnn()), STREAM)
    x, columns, expected = np.asarray(BATCHES[0].inputs[:3]), [], []
    for k in range(3):
        params = jax.tree.map(lambda x, k=k: np.asarray(x[k]), state.mechanisms["pnn"].params)
        h = [x]
        for i, layer in enumerate(params["column"].values()):
            y = h[i] @ layer["kernel"] + layer["bias"]
            if i and columns:
                a, v, u = (params["laterals"][i - 1][name] for name in ("scale", "down", "up"))
                y += np.maximum(sum(a[j] * old[i] @ v[j] for j, old in enumerate(columns)), 0) @ u
            h.append(np.maximum(y, 0))
        columns.append(h)
        expected.append(y[k, 2 * k : 2 * k + 2])
    logits = method.predict(state, x, jnp.arange(3))
    close([logits[k, 2 * k : 2 * k + 2] for k in range(3)], expected, 1e-5)


@pytest.mark.slow
def test_the_drift_is_that_of_the_generated_kernels(x64):
    kernels = {"conv": jnp.full((3, 3, 20, 40), 0.1), "dense": jnp.full((50, 30), 0.3)}
    now, old = (init_hypernetwork(jax.random.key(i), kernels, 8, float) for i in (0, 1))
    embeddings = jax.random.normal(KEY, (2, 8))

    def distance(e):
        made = (generate(own, e) for own in (now, old))
        return optax.tree.norm(optax.tree.sub(*made), squared=True)

    close(jax.jit(drift)(now, old, embeddings), jax.jit(jax.vmap(distance))(embeddings))
    made = generate(now, embeddings[0])
    chex.assert_trees_all_equal_shapes(made, kernels)
    assert all(0.6 < made[name].std() / kernels[name].mean() < 1.5 for name in kernels)


@pytest.mark.slow
def test_old_tasks_weights_drift_less_as_beta_grows():
    @jax.jit
    def drift(beta, stream):
        def weights(stream):
            method = methods.learner(models.mlp(6, (5,)), optax.adam(3e-3), methods.hnet(beta))
            state = training.train(method, stream, KEY, epochs=30).state
            return state.mechanisms["hnet"].old, state.params

        first, last = weights(stream[0])[1], weights(stream[1])[1]
        return optax.tree.norm(optax.tree.sub(weights_of(last, 0), weights_of(first, 0)))

    streams = STREAM.reschedule([0]), STREAM.reschedule([0, 1])
    none, weak, strong = (drift(beta, streams) for beta in (0.0, 0.03, 3.0))
    assert none > 2 * weak > 4 * strong


@pytest.mark.slow
def test_the_regulariser_looks_one_step_ahead(x64):
    model = models.mlp(6, (5,))
    method, plain = (
        methods.learner(model, optax.sgd(1.0), methods.hnet(beta, 0.2)) for beta in (0.7, 0.0)
    )
    plain, (first, second) = stages(plain, STREAM.reschedule([0, 1]), steps=0)
    state = plain.begin_task(second, STREAM.train[2], KEY)
    ours, theirs = (m.step(state, BATCHES[2], KEY)[0].params for m in (compiled(method), plain))
    gradient = optax.tree.sub(state.params, theirs)["hypernetwork"]

    def penalty(own):
        made = (jax.vmap(functools.partial(generate, h)) for h in (own, old))
        change = optax.tree.sub(*(make(state.params["embeddings"][:2]) for make in made))
        return 0.7 * optax.tree.norm(change, squared=True) / 2

    old = state.params["hypernetwork"]
    pull = jax.jit(jax.grad(penalty))(optax.tree.add_scale(old, -0.2, gradient))
    assert optax.tree.norm(pull) > 1e-2
    close(optax.tree.sub(theirs, ours)["hypernetwork"], pull, 1e-4)


@pytest.mark.slow
def test_a_partial_hypernetworks_frozen_part_never_moves_after_the_first_task():
    def make(rngs):
        norm = nnx.BatchNorm(5, rngs=rngs)
        return nnx.Sequential(
            nnx.Linear(16, 5, rngs=rngs), norm, nnx.relu, nnx.Linear(5, 6, rngs=rngs)
        )

    mechanism = methods.hnet(frozen_layers=1, embedding_init="previous")
    method, states = stages(
        methods.learner(models.from_nnx(make), optax.adamw(0.01), mechanism), STREAM
    )
    start = method.init(KEY, STREAM.spec)
    assert (
        optax.tree.norm(optax.tree.sub(start.params["backbone"], states[0].params["backbone"]))
        > 0.01
    )

    def firsts(state):
        own = state.params["embeddings"], state.params["vectors"], state.model_state
        return state.params["backbone"], jax.tree.map(lambda x: x[0], own)

    chex.assert_trees_all_equal(*map(firsts, states))
    copied = method.begin_task(states[1], STREAM.train[2], KEY).params["embeddings"]
    close(copied[2], copied[1], 0)
    x = BATCHES[0].inputs[:3]
    alone = [method.predict(states[2], x, k)[k] for k in range(3)]
    close(list(method.predict(states[2], x, jnp.arange(3))), alone, 1e-5)


@pytest.mark.parametrize(
    ("mechanism", "sequence", "message"),
    [
        (methods.pnn(), False, "sequence of layers"),
        (methods.hnet(frozen_layers=1), False, "sequence of layers"),
        (methods.hnet(frozen_layers=2), True, "no kernel is left"),
    ],
)
def test_unfit_models_are_refused(mechanism, sequence, message):
    plain = models.from_function(lambda key: jnp.ones((16, 6)), lambda w, x: x @ w)
    model = models.mlp(6, (5,)) if sequence else plain
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(methods.learner(model, optax.sgd(1), mechanism).init, KEY, STREAM.spec)
