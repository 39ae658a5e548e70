import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from flax import nnx
from helpers import KEY, close, compiled

from cljax import data, methods, models

X = np.random.default_rng(0).normal(size=(8, 5, 6, 3)).astype(np.float32)


def test_the_convnet_equals_one_of_flaxs_own_layers():
    ours = models.convnet(4, (7,), (2,))
    theirs = nn.Sequential(
        [
            *(nn.Conv(2, (3, 3)), nn.relu, lambda x: nn.max_pool(x, (2, 2), (2, 2))),
            *(lambda x: x.reshape(len(x), -1), nn.Dense(7), nn.relu, nn.Dense(4)),
        ]
    )
    variables = jax.jit(ours.init)(KEY, X)

    def value_and_gradient(model):
        return jax.jit(jax.value_and_grad(lambda v: jnp.sin(model.apply(v, X)).sum()))(variables)

    close(value_and_gradient(ours), value_and_gradient(theirs), 1e-4)


@pytest.mark.parametrize(("platform", "native"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_accelerators_get_the_native_convolution(platform, native):
    model = models.convnet(4, (7,), (2,))
    traced = jax.jit(model.apply).trace(jax.eval_shape(model.init, KEY, X), X)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("stablehlo.convolution" in text) == native


@pytest.mark.parametrize(
    ("init", "std"), [("he", (2 / 400) ** 0.5), ("uniform", (3 * 400) ** -0.5)]
)
def test_initial_weights_have_the_stated_spread(init, std):
    layer = jax.jit(models.mlp(500, (), init=init).init)(KEY, jnp.ones((1, 400)))["params"][
        "layers_1"
    ]
    assert layer["kernel"].std() == pytest.approx(std, rel=0.01)
    assert 0.049 < abs(layer["bias"]).max() <= 0.05


def normalised(kind):
    if kind == "linen":
        return nn.Sequential([nn.BatchNorm(momentum=0.9), nn.Dense(2)])
    return models.from_nnx(
        lambda r: nnx.Sequential(nnx.BatchNorm(1, momentum=0.9, rngs=r), nnx.Linear(1, 2, rngs=r))
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linen", "nnx"])
def test_passes_that_only_read_leave_running_statistics_alone(kind):
    """Peer fault 3, for the Fishers, the teacher, the head's fit and prediction."""
    readers = methods.ewc(), methods.oewc(), methods.lwf(), methods.least_squares_head()
    method = methods.learner(normalised(kind), optax.sgd(0.0), methods.efc(), *readers)
    method = compiled(method)
    x, y = jnp.array([[2.0], [4.0]]), jnp.array([0, 1])
    task = data.Task.from_arrays(x, y)
    state = method.begin_task(method.init(KEY, data.Spec(x[0], 2, 1)), task, KEY)
    state = method.end_task(state, task, KEY)
    assert [v.tolist() for v in jax.tree.leaves(state.model_state)] == [[0.0], [1.0]]

    head = list(state.params.values())[-1]
    logits = x @ head["kernel"]  # normalised with 0 and 1
    close(method.predict(state, x, 0), logits, 1e-4)
    errors = np.eye(2) - jax.nn.softmax(logits)
    close(
        list(state.mechanisms["ewc"].fisher.values())[-1]["kernel"], (x.T**2) @ errors**2 / 2, 1e-4
    )

    state, _ = method.step(state, data.Batch(x, y), KEY)  # one move, by the training pass alone
    close(jax.tree.leaves(state.model_state)[0], np.array([0.3]), 1e-6)
    assert jax.tree.leaves(state.mechanisms["lwf"].model_state)[0] == 0


class Dropping(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dropout(0.5, deterministic=not train)(x)


@pytest.mark.parametrize(
    "model",
    [
        models.from_linen(Dropping()),
        models.from_linen(nn.Sequential([nn.Dropout(0.5)])),
        models.from_nnx(lambda rngs: nnx.Dropout(0.5, rngs=rngs)),
    ],
    ids=["module", "sequence", "nnx"],
)
def test_dropout_is_off_in_evaluation_and_follows_each_examples_key(model):
    x, keys = jnp.ones((4, 50)), jax.random.split(KEY, 4)
    params, state = model.init(KEY, data.Spec(x[0], 50, 1))

    def logits(x, keys):
        return jax.jit(model.apply)(params, state, x, jnp.zeros(len(x), int), keys)[0].logits

    assert (logits(x, None) == 1).all()
    whole = logits(x, keys)
    assert set(np.unique(whole)) == {0, 2} and len(np.unique(whole, axis=0)) == 4
    assert (logits(x[2:], keys[2:]) == whole[2:]).all()


def test_a_model_with_the_wrong_number_of_outputs_is_refused():
    method = methods.learner(models.mlp(3), optax.sgd(0.1))
    with pytest.raises(ValueError, match=r"\(1, 3\).* 4 classes"):
        jax.eval_shape(method.init, KEY, data.Spec(np.zeros(2), 4, 1))
