"""NNX and Equinox modules that are built already, and come back trained."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from helpers import KEY, blobs, close, compiled, placed, two_by_two
from jax.sharding import PartitionSpec as P

from cljax import InputError, curvature, data, losses, methods, models, optim, training
from cljax.testing._subject import calls_of, play

STREAM = data.split(blobs(dtype=np.float32), 3, scenario="class")
BATCH = STREAM.train[0].batch(jnp.arange(8))


class Normalized(nnx.Module):
    def __init__(self, rngs):
        self.hidden, self.head = nnx.Linear(4, 8, rngs=rngs), nnx.Linear(8, 6, rngs=rngs)
        self.norm, self.drop = nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.2, rngs=rngs)

    def __call__(self, x):
        return self.head(self.drop(nnx.relu(self.norm(self.hidden(x)))))


def sequence():
    rngs = nnx.Rngs(7)
    return nnx.Sequential(nnx.Linear(4, 8, rngs=rngs), nnx.tanh, nnx.Linear(8, 6, rngs=rngs))


def equinox_sequence(key):
    norm = eqx.nn.BatchNorm(8, "batch", mode="ema")
    return eqx.nn.Sequential([eqx.nn.Linear(4, 8, key=key), norm, eqx.nn.Linear(8, 6, key=key)])


def run(model, **options):
    method = methods.learner(model, optax.sgd(0.1), methods.ewc(1.0))
    result = training.run(method, STREAM, batch_size=8, progress=False, **options)
    return result.state, method.predict(jax.tree.map(lambda x: x[0], result.state), BATCH.inputs)


@pytest.mark.slow
def test_an_nnx_module_starts_from_its_weights_and_comes_back_as_a_trained_copy():
    module = Normalized(nnx.Rngs(7))
    module(BATCH.inputs + 5)  # which moves its running statistics
    module.eval()
    before, model = module(BATCH.inputs), models.from_nnx(module)
    start = model.init(KEY, STREAM.spec)
    close(model.apply(*start, BATCH.inputs, BATCH.task, None)[0].logits, before, 1e-6)

    state, predicted = run(module)
    trained = models.to_nnx(module, state.params, state.model_state)
    close(trained(BATCH.inputs), predicted, 1e-5)
    close(module(BATCH.inputs), before, 0)
    assert type(trained) is Normalized and abs(predicted - before).max() > 0.1


def test_each_dropout_of_a_module_follows_the_steps_keys():
    module = nnx.Sequential(*(nnx.Dropout(0.5, rngs=nnx.Rngs(0)) for _ in range(2)))
    model, x = models.from_nnx(module), jnp.ones((2, 4000))
    kept = model.apply({}, {}, x, None, jax.random.split(KEY))[0].logits > 0
    close((kept.mean(), (kept[0] & kept[1]).mean()), (1 / 4, 1 / 16), 0.02)


def test_a_model_keeps_the_weights_that_the_module_had_when_it_was_made():
    module = sequence()
    model, kernel = models.from_nnx(module), module.layers[0].kernel[...]
    module.layers[0].kernel[...] *= 0
    close(model.init(KEY, STREAM.spec)[0][0]["kernel"], kernel, 0)


@pytest.mark.slow
@pytest.mark.parametrize("apart", [False, True])
def test_an_equinox_module_starts_from_its_weights_and_comes_back_trained(apart):
    module, held = eqx.nn.make_with_state(equinox_sequence)(KEY)
    given = (module, held) if apart else (equinox_sequence(KEY), None)
    params = models.from_equinox(*given).init(jax.random.key(1), STREAM.spec)[0]
    close(params["layers_0"]["kernel"], module.layers[0].weight.T, 0)

    state, predicted = run(models.from_equinox(*given) if apart else given[0])
    trained, held = models.to_equinox(given[0], state.params, state.model_state, given[1])
    one = eqx.nn.inference_mode(trained)
    close(jax.vmap(lambda x: one(x, held)[0], axis_name="batch")(BATCH.inputs), predicted, 1e-5)


def test_frozen_weights_stay_the_modules_own():
    module = eqx.nn.MLP(4, 6, 8, 1, key=KEY)
    trained, _ = models.to_equinox(module, {"layers_1": {"bias": jnp.ones(6)}}, {})
    close((trained.layers[0].weight, trained.layers[1].bias), (module.layers[0].weight, np.ones(6)))


def test_arrays_that_are_not_one_seeds_of_this_module_are_refused():
    params = models.from_nnx(module := sequence()).init(KEY, STREAM.spec)[0]
    with pytest.raises(InputError, match="the parameters of 3 seeds. Pick one"):
        models.to_nnx(module, jax.tree.map(lambda x: jnp.stack([x] * 3), params))
    with pytest.raises(InputError, match=r"0/bias has the shape \(3,\), not \(8,\)"):
        models.to_nnx(module, {0: {"bias": jnp.ones(3)}})
    with pytest.raises(InputError, match="kernel_lora is not in the model's parameters"):
        models.to_nnx(module, {0: {"kernel_lora": jnp.ones(3)}})
    with pytest.raises(InputError, match="state is held apart"):
        models.from_equinox(eqx.nn.make_with_state(equinox_sequence)(KEY)[0])


def test_shrink_and_perturb_draws_noise_for_a_module_that_has_no_initialiser():
    module = nnx.Sequential(nnx.Linear(4, 600, rngs=nnx.Rngs(0)), lambda x: x[:, :6])
    method = methods.learner(module, optax.sgd(0.0), methods.shrink_perturb(1.0, 1.0))
    state = method.step(method.init(KEY, STREAM.spec), BATCH, KEY)[0]
    old, new = module.layers[0].kernel[...].ravel(), state.params[0]["kernel"].ravel()
    close((new.std() / old.std(), np.corrcoef(old, new)[0, 1]), (1, 0), 0.06)


@pytest.mark.slow
@pytest.mark.parametrize("update", ["local", "implicit"])
@pytest.mark.parametrize("kind", [None, "Explicit"])
def test_efc_in_an_nnx_loop_gives_the_weights_of_its_mechanism(update, kind):
    options = {"update": update, "target_rate": 0.3}
    method = methods.learner(
        sequence(), optax.sgd(0.5), methods.efc(**options), active_classes="all"
    )
    calls = calls_of(STREAM)
    expected = play(compiled(method), method.init(KEY, STREAM.spec), calls).params

    @nnx.jit
    def step(model, optimizer, memory, batch):
        params = nnx.state(model, nnx.Param)
        gradient, _ = methods.efc_rule(model, params, batch, memory, quorum=0.99, **options)
        optimizer.update(model, gradient)

    def loss(params, batch):
        return losses.cross_entropy(nnx.merge(graph, params)(batch.inputs), batch.labels)

    graph, params = nnx.split(sequence())
    mesh = kind and two_by_two(kind)
    model = nnx.merge(graph, placed(params, mesh) if mesh else params)
    optimizer = nnx.Optimizer(model, optax.sgd(0.5), wrt=nnx.Param)
    memory = optim.Quadratic.zeros(nnx.state(model))
    for function, given in calls:
        if function == "step":
            step(model, optimizer, memory, placed(given, mesh, "data") if mesh else given)
        elif function == "end_task":
            params = nnx.state(model)
            fisher = curvature.squared_gradients(loss, params, given.batches(KEY, 8))
            memory = methods.efc_consolidate(memory, params, fisher)
    close(nnx.to_pure_dict(nnx.state(model))["layers"], expected, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@pytest.mark.parametrize("lora", [False, True])
def test_a_sharded_module_trains_as_on_one_device_and_its_state_is_cut_as_it_is(kind, lora):
    def trained(module):
        model = models.with_lora(module, 2, spec=STREAM.spec) if lora else module
        mechanisms = methods.ewc(1.0), methods.er(8), methods.shrink_perturb(0.01, 0.01)
        method = methods.learner(model, optax.adam(0.01), *mechanisms)
        first = method.init(KEY, STREAM.spec)
        result = jax.jit(lambda state: training.train(method, STREAM, KEY, state=state))(first)
        last = result.state._replace(frozen=None)
        return first, (last, result.accuracy, method.predict(last, BATCH.inputs))

    expected, mesh = trained(sequence())[1], two_by_two(kind)
    graph, params = nnx.split(sequence())
    with jax.set_mesh(mesh):
        first, found = trained(nnx.merge(graph, placed(params, mesh, "model")))
    close(found, expected, 1e-4)
    for fisher in (state.mechanisms["ewc"].fisher[2]["kernel"] for state in (first, found[0])):
        assert fisher.sharding.shard_shape((8, 6)) == (4, 6)


class TensorParallel(Normalized):
    """Its hidden units are divided, so on an explicit mesh its head must state a sharding."""

    def __call__(self, x):
        stated = P("data", None) if jax.sharding.get_abstract_mesh().axis_names else None
        return self.head(nnx.relu(self.norm(self.hidden(x))), out_sharding=stated)


@pytest.mark.slow
def test_a_module_that_states_its_shardings_trains_as_on_one_device():
    def trained(module):
        method = methods.learner(
            module, optax.sgd(0.1), methods.ewc(1.0), methods.er(replay_size=3)
        )
        return training.train(method, STREAM, KEY, batch_size=8).state

    expected, module = trained(TensorParallel(nnx.Rngs(0))), TensorParallel(nnx.Rngs(0))
    with jax.set_mesh(mesh := two_by_two("Explicit")):
        module.hidden.kernel = nnx.Param(placed(module.hidden.kernel[...], mesh, None, "model"))
        module.head.kernel = nnx.Param(placed(module.head.kernel[...], mesh, "model"))
        found = trained(module)
    close(found, expected, 1e-4)
    assert found.params["head"]["kernel"].sharding.shard_shape((8, 6)) == (4, 6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_run_takes_a_sharded_module(kind):
    graph, params = nnx.split(sequence())
    expected = run(sequence(), seeds=2)[0]
    with jax.set_mesh(mesh := two_by_two(kind)):
        found = run(nnx.merge(graph, placed(params, mesh, "model")), seeds=2)[0]
    close(found, expected, 1e-4)
