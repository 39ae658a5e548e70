import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import KEY, blobs, close

from cljax import data, methods, models, training

eqx = pytest.importorskip("equinox")


def convolutional(key):
    first, second, third = jax.random.split(key, 3)
    return eqx.nn.Sequential(
        [
            eqx.nn.Lambda(lambda x: x.reshape(1, 3, 4)),
            eqx.nn.Conv2d(1, 3, 2, key=first),
            eqx.nn.Lambda(jnp.tanh),
            eqx.nn.Lambda(lambda x: x.transpose(1, 2, 0).ravel()),
            eqx.nn.Linear(18, 5, key=second),
            eqx.nn.Lambda(jnp.tanh),
            eqx.nn.Linear(5, 4, key=third),
        ]
    )


def normalised(key):
    norm = eqx.nn.BatchNorm(4, "batch", momentum=0.5, mode="ema")
    return eqx.nn.Sequential([norm, eqx.nn.Dropout(0.2), eqx.nn.Linear(4, 6, key=key)])


class Own(eqx.Module):
    body: eqx.nn.MLP
    norm: eqx.nn.BatchNorm
    order: jax.Array

    def __init__(self, key):
        self.body = eqx.nn.MLP(4, 6, 5, 1, key=key)
        self.norm = eqx.nn.BatchNorm(4, "batch", momentum=0.5, mode="batch")
        self.order = jax.random.permutation(key, 4)

    def __call__(self, x, state):
        features, state = self.norm(x[self.order], state)
        return (self.body(features), features), state


@pytest.mark.slow
def test_the_module_comes_back_as_it_was_made_and_gives_the_same_logits():
    x, model = jax.random.normal(KEY, (3, 12)), models.from_equinox(convolutional)
    params, state = model.init(KEY, data.Spec(x[0], 4, 1))
    made, back = convolutional(KEY), models.to_equinox(convolutional, params, state)[0]
    close(*(jax.tree.leaves(eqx.filter(m, eqx.is_array)) for m in (back, made)), 0)
    output, _ = jax.jit(model.apply)(params, state, x, None, None)
    close(list(output), [jax.vmap(made)(x), jax.vmap(made[:-1])(x)], 1e-6)


@pytest.mark.slow
def test_efc_and_its_head_train_a_sequence_as_they_do_its_flax_twin(x64):
    stream = data.split(blobs(4, features=12), 2)
    layers = [lambda x: x.reshape(-1, 3, 4, 1), nn.Conv(3, (2, 2), padding="VALID"), jnp.tanh]
    layers += [lambda x: x.reshape(len(x), -1), nn.Dense(5), jnp.tanh, nn.Dense(4)]
    model = models.from_equinox(convolutional)
    twin = models.from_linen(nn.Sequential(layers))._replace(init=model.init)

    def trained(model):
        parts = methods.efc(5.0, 0.3), methods.least_squares_head(), methods.freeze_head()
        method = methods.learner(model, optax.adam(0.05), *parts)
        return jax.jit(lambda: training.train(method, stream, KEY, batch_size=8).state.params)()

    close(trained(model), trained(twin), 1e-7)


def test_statistics_move_in_training_alone():
    x, model = jax.random.normal(KEY, (8, 4)) + 3, models.from_equinox(normalised)
    params, state = model.init(KEY, data.Spec(x[0], 6, 1))
    _, state = jax.jit(model.apply)(params, state, x, None, jax.random.split(KEY, 8))
    output, same = jax.jit(model.apply)(params, state, x[:2], None, None)
    close(same, state, 0)
    close(output.features, ((x - x.mean(0)[None]) / x.std(0)[None])[:2], 1e-4)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: eqx.nn.Sequential([x])])
def test_dropout_is_off_in_evaluation_and_follows_each_examples_key(wrap):
    x, keys = jnp.ones((4, 50)), jax.random.split(KEY, 4)
    model = models.from_equinox(lambda key: wrap(eqx.nn.Dropout(0.5)))

    def logits(x, keys):
        return jax.jit(model.apply)({}, {}, x, None, keys)[0].logits

    assert (logits(x, None) == 1).all()
    whole = logits(x, keys)
    assert set(np.unique(whole)) == {0, 2} and len(np.unique(whole, axis=0)) == 4
    assert (logits(x[2:], keys[2:]) == whole[2:]).all()


@pytest.mark.slow
@pytest.mark.parametrize("make", [Own, normalised])
def test_a_stateful_module_trains_saves_and_comes_back(make, tmp_path):
    stream = data.split(blobs(train=40, dtype=np.float32), 3, scenario="task")
    method = methods.learner(
        models.from_equinox(make), optax.adam(0.05), methods.ewc(1.0), methods.er()
    )
    options = {"epochs": 5, "batch_size": 16, "progress": False, "checkpoints": tmp_path}
    result = training.run(method, stream, 2, **options)
    assert result.metrics["average_accuracy"].min() > 0.75
    close(training.run(method, stream, 2, **options).state, result.state, 0)

    state = jax.tree.map(lambda x: x[1], result.state)
    module, held = models.to_equinox(make, state.params, state.model_state)
    x = stream.test[2].batch(jnp.arange(3)).inputs
    output = jax.vmap(lambda x: eqx.nn.inference_mode(module)(x, held)[0])(x)
    close(method.predict(state, x, 2)[:, 4:], jax.tree.leaves(output)[0][:, 4:], 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("mechanism", [methods.pnn, methods.hnet, methods.slda])
def test_methods_that_take_a_sequence_apart_take_this_one(mechanism):
    stream = data.split(blobs(4, train=30, features=12, dtype=np.float32), 2, scenario="task")
    method = methods.learner(models.from_equinox(convolutional), optax.adam(0.01), mechanism())
    result = jax.jit(lambda: training.train(method, stream, KEY, epochs=8, batch_size=16))()
    assert result.metrics["average_accuracy"] > 0.75


@pytest.mark.slow
def test_the_library_works_without_equinox():
    code = "import sys; sys.modules['equinox'] = None; import cljax; cljax.models.mlp(2)"
    subprocess.run([sys.executable, "-c", code], check=True)
