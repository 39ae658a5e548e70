import chex
import flax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import KEY, batch_of, blobs, close, compiled, constant_logits, started, task_of
from sklearn.linear_model import Ridge

from cljax import data, methods, models, training
from cljax.methods import Mechanism


@pytest.mark.parametrize(
    ("scenario", "active", "gradient"),
    [
        ("class", "seen", [1 / 4, 1 / 4, -3 / 4, 1 / 4, 0]),
        ("class", "all", [1 / 5, 1 / 5, -4 / 5, 1 / 5, 1 / 5]),
        ("class", "task", [0, 0, -1 / 2, 1 / 2, 0]),
        ("task", "all", [0, 0, -1 / 2, 1 / 2, 0]),
    ],
)
def test_which_outputs_are_trained(scenario, active, gradient):
    """Peer fault 17."""
    method = methods.learner(constant_logits([0] * 5), optax.sgd(1.0), active_classes=active)
    state, _ = method.step(
        started(method, 5, [0, 1], [2, 3], scenario=scenario), batch_of([2]), KEY
    )
    close(-state.params, np.array(gradient), 1e-6)


@pytest.mark.parametrize(("scenario", "expected"), [("class", [2, 2]), ("task", [0, 2])])
def test_only_task_il_uses_the_task(scenario, expected):
    """Peer fault 15."""
    method = methods.learner(constant_logits([1, 0, 2, 0, 9]), optax.sgd(1.0))
    state = started(method, 5, [0, 1], [2, 3], scenario=scenario)
    assert method.predict(state, jnp.zeros((2, 1)), jnp.arange(2)).argmax(1).tolist() == expected
    for task in (None, 2):
        assert np.isnan(method.predict(state, jnp.zeros((1, 1)), task)).all() == (
            scenario == "task"
        )


@pytest.mark.parametrize(("restart", "expected"), [(False, -0.6125), (True, -0.5)])
def test_momentum_survives_a_save_and_a_boundary_unless_a_restart_is_asked_for(restart, expected):
    """Peer fault 16."""
    options = {"loss": lambda logits, labels, active: logits[:, 0], "restart_optimizer": restart}
    method = methods.learner(constant_logits([0]), optax.sgd(0.1, 0.5), **options)
    state = blank = started(method, 1, [0])
    for step in range(4):
        if step == 2:
            state = flax.serialization.from_bytes(blank, flax.serialization.to_bytes(state))
            state = method.begin_task(
                method.end_task(state, task_of([0]), KEY), task_of([0], 1), KEY
            )
        state, _ = method.step(state, batch_of([0]), KEY)
    close(state.params[0], expected, 1e-6)


def test_frozen_layers_and_their_statistics_stay_under_weight_decay():
    model = nn.Sequential([nn.Dense(3), nn.BatchNorm(), nn.Dense(6)])
    method = methods.learner(
        model, optax.adamw(0.1, weight_decay=1), methods.freeze("layers_1", "layers_2/bias")
    )
    stream = data.split(blobs(), 1)
    start = jax.jit(method.begin_task)(jax.jit(method.init)(KEY, stream.spec), stream.train[0], KEY)
    state, _ = jax.jit(method.step)(start, stream.train[0].batch(jnp.arange(9)), KEY)
    chex.assert_trees_all_equal(state.model_state, start.model_state)
    moved = jax.tree.map(lambda a, b: bool((a != b).any()), state.params, start.params)
    assert moved["layers_1"] == {"scale": False, "bias": False}
    assert moved["layers_2"] == {"kernel": True, "bias": False}
    assert moved["layers_0"]["kernel"]


def test_the_least_squares_head_equals_ridge_regression_on_new_classes_only(x64):
    stream = data.split(blobs(), 3)
    method = methods.learner(
        models.mlp(6, ()), optax.sgd(0.1), methods.least_squares_head(0.1, 0.5)
    )
    begin, start = jax.jit(method.begin_task), method.init(KEY, stream.spec)
    first = begin(start, stream.train[0], KEY)
    chex.assert_trees_all_equal(first.params, start.params)

    second = begin(first, stream.train[1], KEY)
    batch = stream.train[1].batch(jnp.arange(stream.train.sizes[1]))
    z = np.c_[batch.inputs, np.ones(len(batch.inputs))]
    ridge = Ridge(0.1 * len(z), fit_intercept=False).fit(z, np.eye(6)[batch.labels])
    old, new = (
        np.vstack([s.params["layers_1"][k] for k in ("kernel", "bias")]) for s in (start, second)
    )
    close(new, np.where([0, 0, 1, 1, 0, 0], 0.5 * ridge.coef_.T, old))
    chex.assert_trees_all_equal(begin(second, stream.train[0], KEY).params, second.params)


def test_the_cumulative_head_equals_ridge_regression_on_all_tasks_so_far(x64):
    stream = data.split(blobs(), 3)
    head = methods.least_squares_head(0.1, 0.5, cumulative=True)
    method = compiled(methods.learner(models.mlp(6, ()), optax.sgd(0.1), head))
    start = state = method.init(KEY, stream.spec)
    for task in stream.train[0], stream.train[1]:
        begun = method.begin_task(state, task, KEY)
        state = method.end_task(begun, task, KEY)

    batches = [stream.train[t].batch(jnp.arange(stream.train.sizes[t])) for t in (0, 1)]
    x, y = (np.concatenate(parts) for parts in zip(*(b[:2] for b in batches), strict=True))
    ridge = Ridge(0.1 * len(x), fit_intercept=False).fit(np.c_[x, np.ones(len(x))], np.eye(6)[y])
    old, *new = (
        np.vstack([s.params["layers_1"][k] for k in ("kernel", "bias")])
        for s in (start, begun, state)
    )
    close(new, [np.where(np.arange(6) < 4, 0.5 * ridge.coef_.T, old)] * 2)
    chex.assert_trees_all_equal_shapes_and_dtypes(start, state)


def test_hooks_run_in_order_and_see_what_they_are_promised():
    def observe(state, step):
        return jnp.stack([step.gradient, step.update, step.output.logits[0], step.params])

    probe = Mechanism(
        "probe",
        init=lambda spec, context: jnp.zeros((4, 1)),
        sample=lambda state, step: step.batch,
        objective=lambda state, step: 2 * step.output.logits[0, 0],
        loss=lambda state, step: 3 * step.sampled_output.logits[0, 0],
        penalty=lambda state, params: 5 * params[0],
        gradients=lambda state, gradients, step: gradients / 2,
        correct=lambda state, step: (state, step.params - 0.2 * step.update),
        observe=observe,
    )
    method = methods.learner(constant_logits([1]), optax.sgd(1.0), probe)
    state, info = method.step(started(method, 1, [0]), batch_of([0]), KEY)
    close((info["loss"], state.mechanisms["probe"][:, 0]), (10, np.array([2, -4, 1, -3])), 1e-6)


@pytest.mark.slow
def test_mechanisms_combine_by_adding_their_terms(x64):
    stream = data.split(blobs(), 2)
    parts = [methods.ewc(50.0), methods.derpp(9), methods.lwf()]

    def learner(*mechanisms):
        return methods.learner(models.mlp(6, (5,)), optax.sgd(0.1), methods.efc(), *mechanisms)

    state = jax.jit(lambda: training.train(learner(*parts), stream, KEY, batch_size=8).state)()
    state = state._replace(params=jax.tree.map(lambda p: 1.1 * p, state.params))

    def move(*mechanisms):
        after, _ = jax.jit(learner(*mechanisms).step)(
            state, stream.train[1].batch(jnp.arange(8)), KEY
        )
        return optax.tree.sub(after.params, state.params)

    alone = move()
    extras = [optax.tree.sub(move(part), alone) for part in parts]
    assert all(optax.tree.norm(extra) > 1e-4 for extra in extras)
    close(move(*parts), optax.tree.add(alone, *extras))


@pytest.mark.slow
def test_inputs_may_be_a_pytree_with_tokens():
    model = models.from_function(
        lambda key: jnp.zeros((3, 3)), lambda table, x: table[x["token"]] * x["weight"][:, None]
    )
    x = {"token": jnp.arange(3), "weight": jnp.ones(3)}
    task = data.Task.from_arrays(x, jnp.array([2, 0, 1]))
    method = methods.learner(model, optax.sgd(1.0), methods.ewc(), methods.der(2))
    state = jax.jit(method.init)(KEY, data.Spec(jax.tree.map(lambda x: x[0], x), 3, 1))
    state, _ = jax.jit(method.step)(
        method.begin_task(state, task, KEY), next(task.batches(KEY, 4)), KEY
    )
    assert method.predict(method.end_task(state, task, KEY), x, 0).argmax(1).tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("mechanisms", "message"),
    [
        ([methods.ewc(), methods.ewc()], "named 'ewc'"),
        ([methods.ewc], "Expected a Mechanism"),
        ([methods.second_batch(), Mechanism("mine", probe=print)], "not second_batch and mine"),
        ([methods.efc(), Mechanism("mine", objective=print)], "objective, not mine and efc"),
        ([methods.freeze("layer_1")], "Did you mean 'layers_1'"),
        (
            [Mechanism("grow", begin_task=lambda s, t, c: (jnp.ones(2), c.params))],
            "grow.begin_task",
        ),
    ],
)
def test_mistakes_in_mechanisms_are_named(mechanisms, message):
    with pytest.raises(ValueError, match=message):
        method = methods.learner(models.mlp(2, ()), optax.sgd(0.1), *mechanisms)
        jax.eval_shape(lambda: started(method, 2, [0, 1]))


def test_a_task_beyond_the_capacity_is_refused():
    method = methods.learner(constant_logits([0, 0]), optax.sgd(0.1))
    state = started(method, 2)
    with pytest.raises(ValueError, match="no class 2"):
        method.begin_task(state, task_of([0, 2]), KEY)
    with pytest.raises(ValueError, match="no task 5"):
        method.begin_task(state, task_of([0], 5), KEY)


@pytest.mark.slow
def test_bfloat16_reaches_a_steps_products_and_neither_the_state_nor_the_fisher():
    model, task = models.resnet18(2, 2), data.Task.from_arrays(np.ones((4, 4, 4, 1)), [0, 1, 0, 1])
    method = methods.learner(model, optax.adam(0.1), methods.ewc(), methods.der(4), bfloat16=True)
    state = jax.eval_shape(method.init, KEY, data.Spec(np.ones((4, 4, 1)), 2, 1))

    def products(function, examples):
        traced = jax.jit(function).trace(state, examples, KEY)
        lines = traced.lower().as_text().splitlines()
        return {line.split("x")[-1] for line in lines if "dot_general" in line}, traced.out_info

    types, (new, info) = products(method.step, task.batch(jnp.arange(4)))
    assert types == {"bf16>"} and info["loss"].dtype == jnp.float32
    assert jnp.bfloat16 not in [x.dtype for x in jax.tree.leaves(new)]
    assert products(method.end_task, task)[0] == {"f32>"}


@pytest.mark.slow
def test_a_bfloat16_step_is_the_float32_one_to_its_precision():
    x = np.random.default_rng(0).normal(size=(8, 1))
    moves = []
    for bfloat16 in (False, True):
        model = models.mlp(2, (8,), activation="tanh")
        method = methods.learner(model, optax.sgd(1e-4), bfloat16=bfloat16)
        state = started(method, 2, [0, 1])
        new, _ = jax.jit(method.step)(state, data.Batch(x, jnp.arange(8) % 2), KEY)
        moves.append(optax.tree.sub(new.params, state.params))
    # So small a step would be lost in bfloat16 parameters.
    assert 1e-4 < optax.tree.norm(optax.tree.sub(*moves)) / optax.tree.norm(moves[0]) < 0.03


def test_a_step_before_any_task_learns_its_classes_or_fails_clearly():
    def stepped(active):
        method = methods.learner(constant_logits([0] * 4), optax.sgd(1.0), active_classes=active)
        state, info = jax.jit(method.step)(started(method, 4), batch_of([2, 2, 1]), KEY)
        return method.predict(state, np.zeros((1, 1)))[0], info["loss"]

    logits, loss = stepped("all")
    close([logits[1], logits[2], loss], [1 / 3 - 1 / 4, 2 / 3 - 1 / 4, np.log(4)], 1e-6)
    assert logits.argmax() == 2 and np.isnan(stepped("task")[1])
    logits, loss = stepped("seen")
    close([logits[1], logits[2], loss], [1 / 3 - 1 / 2, 2 / 3 - 1 / 2, np.log(2)], 1e-6)


@pytest.mark.parametrize("held", [False, True])
def test_weight_decay_shrinks_a_finished_head_unless_it_is_held(held):
    stream = data.split(blobs(4), 2, scenario="task")
    optimizer = optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.1))
    mechanisms = [methods.freeze_finished_heads()] * held
    method = methods.learner(models.mlp(4, (5,)), optimizer, *mechanisms)
    monitor = training.Monitor(record=lambda state: state.params["layers_3"]["kernel"])
    result = jax.jit(lambda: training.train(method, stream, KEY, steps=50, monitor=monitor))()
    start, middle, end = result.curves.record
    close(end[:, :2], middle[:, :2] * (1 if held else 0.99**50), 1e-5)
    assert abs(middle - start)[:, :2].min() > 0 and abs(end - middle)[:, 2:].min() > 0


def test_more_parts_than_examples_cost_nothing_more():
    def program(accumulate):
        method = methods.learner(models.mlp(2, ()), optax.sgd(0.1), accumulate=accumulate)
        return jax.jit(method.step).lower(started(method, 2), batch_of([0, 1, 0]), KEY).as_text()

    assert program(10**6) == program(3) != program(2)
