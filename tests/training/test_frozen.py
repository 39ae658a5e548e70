"""Frozen weights, held once."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import KEY, blobs, close

from cljax import InputError, data, methods, models, training

STREAM = data.split(blobs(dtype="f"), 3, validation=0.2)
OPTIONS = {"batch_size": 8, "progress": False}
WIDTH = 384


def network(width=WIDTH):
    return nn.Sequential([nn.Dense(width), nn.tanh, nn.Dense(width), nn.tanh, nn.Dense(6)])


def backbone(width=WIDTH, seed=0):
    rng = np.random.default_rng(seed)
    return {
        name: {
            "kernel": rng.normal(size=(size, width)).astype("f") / size**0.5,
            "bias": rng.normal(size=width).astype("f"),
        }
        for name, size in (("layers_0", 4), ("layers_2", width))
    }


def learner(rate=0.01, weights=None, **options):
    model = models.with_frozen(network(), weights or backbone())
    return methods.learner(model, optax.adam(rate), methods.ewc(1.0), methods.lwf(), **options)


def size(tree):
    return sum(np.asarray(x).nbytes for x in jax.tree.leaves(tree))


@pytest.fixture
def longest_constant(monkeypatch):
    """The bytes of the largest array that was compiled into any program."""
    from jax._src import compiler

    found, original = [0], compiler.compile_or_get_cached

    def watched(backend, module, *args, **kwargs):
        found.extend(len(x) // 2 for x in re.findall(r'dense<"0x(\w+)"', str(module)))
        return original(backend, module, *args, **kwargs)

    monkeypatch.setattr(compiler, "compile_or_get_cached", watched)
    return lambda: max(found)


@pytest.mark.slow
def test_five_seeds_with_adam_ewc_and_lwf_hold_the_backbone_once(tmp_path, longest_constant):
    def buffers():
        kernels = (x for x in jax.live_arrays() if x.shape[-2:] == (WIDTH, WIDTH))
        return {x.unsafe_buffer_pointer(): x for x in kernels}

    def count(result):
        held.append(sum(x.nbytes for place, x in buffers().items() if place not in before))

    before, held = buffers(), []
    method = learner(weights=jax.tree.map(jnp.asarray, backbone()))

    result = training.run(method, STREAM, 5, checkpoints=tmp_path, on_stage=count, **OPTIONS)
    head = 4 * (WIDTH + 1) * 6
    needed = 5 * 6 * head  # weights, two moments, Fisher, anchor and teacher
    assert held == [4 * WIDTH * WIDTH] * 3
    assert size(result.state) <= needed + 0.01 * size(backbone())
    stored = sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())
    assert stored <= needed + 0.1 * size(backbone())
    assert longest_constant() < 4 * WIDTH

    state = jax.tree.map(lambda x: x[0], result.state)
    cost = training.cost(method, state, STREAM)
    assert cost.model_bytes == size(backbone()) + head and cost.memory_bytes < 4 * head
    close(
        jax.jit(training.evaluate, static_argnums=0)(method, state, STREAM),
        result.accuracy[0, -1],
    )
    assert longest_constant() >= 4 * WIDTH * WIDTH  # so the watch works: that state had none

    with pytest.raises(InputError, match="another frozen"):
        other = learner(weights=backbone(seed=1))
        training.run(other, STREAM, 5, checkpoints=tmp_path, **OPTIONS)
    with pytest.raises(InputError, match="not the model's"):
        training.run(method, STREAM, state=other.init(KEY, STREAM.spec), **OPTIONS)


@pytest.mark.slow
def test_a_sweep_and_a_users_own_jit_compile_no_weight_in(longest_constant):
    training.sweep(learner, STREAM, {"rate": [0.01, 0.1]}, 2, memory=2**30, **OPTIONS)
    method = learner()
    state = method.init(KEY, STREAM.spec)
    state = jax.jit(method.begin_task)(state, STREAM.train[0], KEY)
    jax.jit(method.step)(state, STREAM.train[0].batch(jnp.arange(4)), KEY)
    jax.jit(lambda state: training.train(method, STREAM, KEY, batch_size=8, state=state))(state)
    assert longest_constant() < 4 * WIDTH


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"devices": 4, "spread": "batch"}, {"devices": 2}])
def test_it_trains_as_a_masked_backbone_does(options):
    mechanisms, weights = (methods.ewc(1.0), methods.lwf()), backbone(8)
    shared = methods.learner(models.with_frozen(network(8), weights), optax.sgd(0.1), *mechanisms)
    model = models.from_linen(network(8))
    model = model._replace(
        init=lambda key, spec, init=model.init: (init(key, spec)[0] | weights, {})
    )
    masked = methods.learner(model, optax.sgd(0.1), *mechanisms, methods.freeze_backbone())
    ours = training.run(shared, STREAM, 2, **OPTIONS, **options)
    theirs = training.run(masked, STREAM, 2, **OPTIONS)
    close(ours.state.params, {"layers_4": theirs.state.params["layers_4"]}, 1e-5)
    close((ours.accuracy, ours.info), (theirs.accuracy, theirs.info), 1e-5)


def test_frozen_statistics_stay_and_bfloat16_reaches_frozen_weights():
    net = nn.Sequential([nn.Dense(3), nn.BatchNorm(), nn.Dense(3), nn.BatchNorm(), nn.Dense(6)])
    variables = models.from_linen(net).init(KEY, STREAM.spec)
    first = {"batch_stats": {"layers_1": variables[1]["batch_stats"]["layers_1"]}}
    model = models.with_frozen(net, {"layers_0": variables[0]["layers_0"]}, first)
    method = methods.learner(model, optax.sgd(0.1), bfloat16=True)
    state, batch = method.init(KEY, STREAM.spec), STREAM.train[0].batch(jnp.arange(4))
    assert list(state.model_state["batch_stats"]) == ["layers_3"]
    traced = jax.jit(method.step).trace(state, batch, KEY)
    products = [line for line in traced.lower().as_text().splitlines() if "dot_general" in line]
    assert "(tensor<4x4xbf16>, tensor<4x3xbf16>)" in products[0]
    assert traced.out_info[0].frozen[0]["layers_0"]["kernel"].dtype == np.float32


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"layer_0": {"bias": np.zeros(WIDTH)}}, "layer_0/bias is not in the model's parameters"),
        ({"layers_0": {"bias": np.zeros(3)}}, r"has the shape \(3,\), not"),
        ([np.zeros(3)], "nested dicts"),
    ],
)
def test_weights_that_do_not_fit_are_named(weights, message):
    with pytest.raises(InputError, match=message):
        jax.eval_shape(learner(weights=weights).init, KEY, STREAM.spec)
