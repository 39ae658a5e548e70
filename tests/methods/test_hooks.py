"""Hooks that stack, look inside the model, reset moments, retrain and report."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from flax import nnx
from helpers import KEY, batch_of, blobs, close, constant_logits, started

from cljax import InputError, data, methods, models, recipes, training
from cljax.methods import Mechanism

STREAM = data.split(blobs(dtype="f"), 3)
TASK = STREAM.train[0]
BATCH = TASK.batch(jnp.arange(8))
NETWORK = nn.Sequential([nn.Dense(3), nn.tanh, nn.Dense(3), nn.tanh, nn.Dense(6)])


def stepped(method, stream=STREAM):
    """The state before a step, the one after, and the step's report."""

    @jax.jit
    def run(task):
        state = method.begin_task(method.init(KEY, stream.spec), task, KEY)
        return state, *method.step(state, task.batch(jnp.arange(8)), KEY)

    return run(stream.train[0])


def moved(before, after):
    changed = jax.tree.map(lambda a, b: bool((np.array(a) != b).any()), before.params, after.params)
    return {f"{layer}/{name}" for layer, own in changed.items() for name in own if own[name]}


def test_freezes_stack():
    freezes = methods.freeze("layers_0"), methods.freeze("bias"), methods.freeze_head()
    method = methods.learner(NETWORK, optax.adamw(0.1), *freezes)
    assert moved(*stepped(method)[:2]) == {"layers_2/kernel"}


def test_efc_takes_a_frozen_backbone():
    config = recipes.configure("efc", backbone="frozen", head="trained", width=3, depth=1)
    assert moved(*stepped(recipes.make_method(config, 6))[:2]) == {
        "layers_3/kernel",
        "layers_3/bias",
    }


def test_models_and_read_outs_stack_in_their_order():
    def wrapper(name, change):
        def wrap(state, model, classes):
            def apply(*arguments):
                output, state = model.apply(*arguments)
                return output._replace(logits=change(output.logits)), state

            return model._replace(apply=apply)

        return Mechanism(name, model=wrap)

    method = methods.learner(
        constant_logits([1, 2]),
        optax.sgd(0.1),
        Mechanism("square", readout=lambda state, output, context: output.logits**2),
        wrapper("add", lambda z: z + 1),
        Mechanism("less", readout=lambda state, output, context: output.logits - 5),
        wrapper("triple", lambda z: 3 * z),
    )
    close(method.predict(started(method, 2, [0, 1]), jnp.zeros((1, 1))), np.array([[31, 76]]))


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(6, name="head")(jnp.tanh(nn.Dense(3, name="first")(x)))


class NNX(nnx.Module):
    def __init__(self, rngs):
        self.first, self.head = nnx.Linear(4, 3, rngs=rngs), nnx.Linear(3, 6, rngs=rngs)

    def __call__(self, x):
        return self.head(jnp.tanh(self.first(x)))


@pytest.mark.parametrize(
    ("model", "name"),
    [(lambda: NETWORK, "layers_0"), (Linen, "first"), (lambda: models.from_nnx(NNX), "first")],
    ids=["sequence", "linen", "nnx"],
)
def test_a_penalty_on_an_inner_activation_has_its_closed_form_gradient(model, name):
    def objective(state, step):
        return jnp.sum(step.activations(step.batch.inputs, step.batch.task)[name] ** 2) / 2

    method = methods.learner(model(), optax.sgd(1.0), Mechanism("inner", objective=objective))
    before, after, _ = jax.device_get(stepped(method))
    x, own = np.array(BATCH.inputs), before.params[name]
    activity = x @ own["kernel"] + own["bias"][None]
    close(own["kernel"] - after.params[name]["kernel"], x.T @ activity, 1e-5)


def test_a_model_that_hides_its_activations_says_so():
    look = Mechanism("look", init=lambda spec, context: context.activations(spec.zeros(1), 0))
    with pytest.raises(InputError, match="needs layers or activations"):
        started(methods.learner(constant_logits([1, 2]), optax.sgd(0.1), look), 2)


def test_a_reset_clears_the_moments_of_the_marked_weights_alone():
    def reset(state, step):
        marks = jax.tree.map(lambda _: False, step.params)
        return marks | {"layers_2": {"kernel": jnp.arange(3)[None] == 1, "bias": True}}

    optimizer = optax.chain(optax.clip(9.0), optax.adam(0.1))
    plain, cleared = (
        jax.tree.map(np.array, stepped(methods.learner(NETWORK, optimizer, *own))[1].opt_state)
        for own in ([], [Mechanism("reset", reset=reset)])
    )
    for moment in ("mu", "nu"):
        layer = optax.tree.get(plain, moment)["layers_2"]
        assert layer["kernel"].all()
        layer["kernel"][:, 1] = layer["bias"][:] = 0
    close(cleared, plain, 1e-7)


def test_retraining_is_a_plain_optax_loop_from_a_fresh_state_with_the_freezes():
    def end_task(state, task, context):
        return state, *context.retrain(lambda key: BATCH, 3)

    own = Mechanism("again", end_task=end_task, penalty=lambda state, p: optax.tree.sum(p))
    method = methods.learner(NETWORK, adam := optax.adam(0.1), own, methods.freeze("layers_0"))
    state = stepped(method)[1]

    @jax.jit
    def step(params, moments):
        def loss(params):
            logits = NETWORK.apply({"params": params}, BATCH.inputs)[:, :2]
            return optax.softmax_cross_entropy_with_integer_labels(logits, BATCH.labels).mean()

        updates, moments = adam.update(jax.grad(loss)(params), moments)
        return optax.apply_updates(params, updates) | {"layers_0": params["layers_0"]}, moments

    expected = step(*step(*step(state.params, adam.init(state.params))))[0]
    ended = jax.jit(method.end_task)(state, TASK, KEY)
    close(ended.params, expected, 1e-4)
    close(ended.opt_state, state.opt_state, 0)


@pytest.mark.slow
def test_a_report_reaches_a_runs_info_and_is_averaged_over_devices():
    def report(state, step):
        return {"label": step.mean(step.batch.labels * 1.0, step.batch.mask)}

    method = methods.learner(models.mlp(6, ()), optax.sgd(0.1), Mechanism("own", report=report))
    result = training.run(method, STREAM, batch_size=8, progress=False)
    means = [np.mean(np.array(task.labels), where=np.array(task.mask)) for task in STREAM.train]
    close(result.info["label"][0], np.array(means), 1e-6)

    halves = jax.tree.map(lambda x: x.reshape(2, 4, *x.shape[1:]), BATCH)
    state = stepped(method)[0]
    both = jax.vmap(lambda half: method.step(state, half, KEY, axis_name="i")[1], axis_name="i")
    close(jax.jit(both)(halves)["label"], np.full(2, np.mean(BATCH.labels)), 1e-6)


@pytest.mark.parametrize(
    ("report", "message"),
    [({"loss": 1.0}, "reports already"), ({"x": np.ones(2)}, "dict of scalars"), (1, "a dict")],
)
def test_a_bad_report_is_named(report, message):
    own = Mechanism("own", report=lambda state, step: report)
    method = methods.learner(constant_logits([1, 2]), optax.sgd(0.1), own)
    with pytest.raises(InputError, match=message):
        jax.eval_shape(method.step, started(method, 2, [0, 1]), batch_of([0]), KEY)
