import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import KEY, blobs, close, four_devices
from jax.sharding import PartitionSpec as P
from scipy.special import softmax

from cljax import data, methods, models

LINEAR = models.from_function(lambda key: jax.random.normal(key, (4, 2)), lambda w, x: x @ w)


def ended(model, *mechanisms):
    """At the second task's start, with the first in the cache and nothing trained."""
    stream = data.split(blobs(dtype=jnp.zeros(()).dtype), 3, scenario="domain")
    method = methods.learner(model, optax.sgd(1.0), *mechanisms)

    @jax.jit
    def start(stream):
        state = method.begin_task(method.init(KEY, stream.spec), stream.train[0], KEY)
        return method.begin_task(method.end_task(state, stream.train[0], KEY), stream.train[1], KEY)

    return method, start(stream), stream.train[1].batch(jnp.arange(8))


@pytest.mark.slow
@pytest.mark.parametrize("measure", ["exact", "jvp"])
@pytest.mark.parametrize("distance", ["mean", "l2", "squared"])
def test_the_term_equals_numpys_on_one_device_and_four(measure, distance, x64):
    memory = methods.function_memory(30, 3.0, replay_size=30, measure=measure, distance=distance)
    method, state, batch = ended(LINEAR, memory)
    x = blobs().x_train[blobs().y_train < 2]
    old, step = np.asarray(state.params), 0.3 * np.cos(np.arange(8)).reshape(4, 2)
    p = softmax(x @ old, -1)
    change = softmax(x @ (old + step), -1) - p
    if measure == "jvp":
        change = p * (x @ step - (p * (x @ step)).sum(1, keepdims=True))
    d = np.linalg.norm(change, axis=1)
    expected = {"mean": d.mean(), "l2": np.sqrt((d**2).mean()), "squared": (d**2).mean()}[distance]

    state, batch = state._replace(params=old + step), batch._replace(mask=np.zeros(8, bool))
    after = jax.jit(method.step)(state, batch, KEY)
    close(after[1]["loss"], 1.5 * expected)
    local = functools.partial(method.step, axis_name="i")
    sharded = jax.shard_map(local, mesh=four_devices(), in_specs=(P(), P("i"), P()), out_specs=P())
    close(jax.jit(sharded)(state, batch, KEY), after)


@pytest.mark.slow
@pytest.mark.parametrize("measure", ["exact", "jvp"])
@pytest.mark.parametrize("distance", ["mean", "l2"])
def test_the_first_step_after_a_task_is_plain_trainings_even_with_dropout(measure, distance):
    model = nn.Sequential([nn.Dense(50), nn.relu, nn.Dropout(0.5), nn.Dense(2)])
    memory = methods.function_memory(12, 100.0, replay_size=5, measure=measure, distance=distance)
    method, state, batch = ended(model, memory)
    cache = state.mechanisms["memory"].cache
    # As if the outputs had been stored by a pass that rounded differently.
    cache = cache._replace(
        examples=cache.examples._replace(extras=np.nextafter(cache.examples.extras, 2))
    )
    held = state._replace(mechanisms={"memory": state.mechanisms["memory"]._replace(cache=cache)})
    after, info = jax.jit(method.step)(held, batch, KEY)
    plain = methods.learner(model, optax.sgd(1.0))
    expected, plain_info = jax.jit(plain.step)(state._replace(mechanisms={}), batch, KEY)
    close((after.params, info), (expected.params, plain_info), 1e-6)


def caches(mechanism, schedule, keys):
    """After each stage, for tasks of 10, 2 and 10 examples whose input is their row."""
    y = np.repeat([0, 1, 2], [10, 2, 10])
    x = np.arange(22, dtype=np.float32)[:, None]
    stream = data.split(data.Dataset(x, y, x, y), 3).reschedule(schedule)
    model = models.from_function(lambda key: jnp.array([[0.1, 0.2, 0.0]]), lambda w, x: x @ w)
    method = methods.learner(model, optax.sgd(0.1), mechanism)

    def through(key):
        def stage(state, i):
            state = method.begin_task(state, stream.train[i], key)
            state = method.end_task(state, stream.train[i], jax.random.fold_in(key, i))
            own = state.mechanisms["memory"]
            return state, getattr(own, "cache", own).examples

        return jax.lax.scan(stage, method.init(key, stream.spec), jnp.arange(len(schedule)))[1]

    return jax.device_get(jax.jit(jax.vmap(through))(jax.random.split(KEY, keys)))


def test_tasks_share_the_cache_equally_and_each_share_is_uniform():
    kept = caches(methods.function_memory(8), [0, 1, 2, 0, [0, 1, 2]], 2000)
    shares = ((kept.task[..., None] == np.arange(3)) & kept.mask[..., None]).sum(2)
    assert (shares == [[8, 0, 0], [6, 2, 0], [3, 2, 3], [3, 2, 3], [3, 2, 3]]).all()
    rows = kept.inputs[..., 0].astype(int)
    assert (np.diff(np.sort(rows), axis=-1) > 0).all() and not kept.labels.any()
    for stage in (2, 3, 4):
        often = np.bincount(rows[:, stage].ravel()) / 2000
        assert often == pytest.approx([0.3] * 10 + [1, 1] + [0.3] * 10, abs=0.04)
    # The first task's outputs are those of its own end, when it had the only class.
    assert (kept.extras[:, 2][kept.task[:, 2] == 0] == [1, 0, 0]).all()
    assert (kept.extras[:, 3][kept.task[:, 3] == 0][:, 1] > 0.3).all()


def test_retraining_keeps_the_same_examples_with_their_labels():
    memory, labelled = (
        caches(m(40), [0, 1, 2], 2) for m in (methods.function_memory, methods.retrain)
    )
    assert (memory.inputs == labelled.inputs).all() and (labelled.labels == labelled.task).all()
    assert labelled.mask.sum(2).tolist() == [[10, 12, 22]] * 2


def test_retraining_adds_the_loss_on_the_cache(x64):
    method, state, batch = ended(LINEAR, methods.retrain(30, 3.0, replay_size=30))
    x, y = (a[blobs().y_train < 2] for a in (blobs().x_train, blobs().y_train))
    expected = -np.log(softmax(x @ np.asarray(state.params), -1)[np.arange(len(y)), y]).mean()
    info = jax.jit(method.step)(state, batch._replace(mask=np.zeros(8, bool)), KEY)[1]
    close(info["loss"], 3 * expected)
