import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import KEY, batch_of, close, compiled, constant_logits, started, task_of

from cljax import data, methods, training
from cljax.methods import Reservoir

SPEC = data.Spec(np.zeros(1, np.float32), 5, 1)
KEYS = jax.random.split(KEY, 6000)


def offer(buffer, labels, key, mask=True):
    size = len(labels)
    mask = jnp.broadcast_to(jnp.array(mask), size)
    return buffer.add(batch_of(labels, jnp.zeros(size, int))._replace(mask=mask), key)


def test_every_example_and_pair_is_kept_equally_often():
    """Peer fault 13 (a), with padding among the examples."""

    def kept(key):
        one, two = jax.random.split(key)
        buffer = offer(Reservoir.empty(2, SPEC), [0, 1, 2], one)
        return offer(buffer, [3, 9, 4], two, [True, False, True]).examples.labels

    pairs = np.sort(jax.jit(jax.vmap(kept))(KEYS))
    shares = [(pairs == pair).all(1).mean() for pair in itertools.combinations(range(5), 2)]
    close(np.array(shares), np.full(10, 0.1), 0.012)
    close(np.bincount(pairs.ravel()) / len(pairs), np.full(5, 0.4), 0.015)


@pytest.mark.slow
def test_tasks_share_the_buffer_equally_over_several_epochs():
    """Peer fault 13 (b)."""
    x, y = np.zeros((8, 1), np.float32), np.arange(8) // 2
    stream = data.split(data.Dataset(x, y, x, y), 2)
    method = methods.learner(constant_logits([0] * 4), optax.sgd(0.1), methods.er(2))

    def first_tasks_slots(key):
        state = training.train(method, stream, key, epochs=3, batch_size=3).state
        return jnp.sum(state.mechanisms["er"].examples.task == 0)

    close(jax.jit(jax.vmap(first_tasks_slots))(KEYS).mean(), 1, 0.015)


@pytest.mark.slow
def test_only_filled_slots_are_drawn():
    empty = Reservoir.empty(6, SPEC)
    assert not empty.sample(KEY, 4).mask.any() and not empty.sample(KEY, 9).mask.any()
    buffer = offer(empty, [1, 2, 3], KEY)
    drawn = jax.vmap(lambda key: buffer.sample(key, 4))(KEYS)
    assert drawn.mask.all()
    close(np.bincount(drawn.labels.ravel()) / drawn.labels.size, np.array([0, 1, 1, 1]) / 3, 0.01)
    whole = buffer.sample(KEY, 9)
    assert whole.labels[whole.mask].tolist() == [1, 2, 3]


def replayed(mechanism, scenario, stored):
    """The loss and gradient that one stored example of class 0 adds in the second task."""
    method = compiled(methods.learner(constant_logits(stored), optax.sgd(1.0), mechanism))
    state, _ = method.step(started(method, 4, [0, 1], scenario=scenario), batch_of([0]), KEY)
    state = method.begin_task(state, task_of([2, 3], 1), KEY)
    state = state._replace(params=jnp.array([np.log(3), 0, 0, 0]))
    after, info = method.step(state, batch_of([2])._replace(mask=jnp.array([False])), KEY)
    return info["loss"], state.params - after.params


@pytest.mark.slow
@pytest.mark.parametrize(
    "mechanism", [methods.er(4), methods.derpp(4, 0.0, 1.0)], ids=["er", "derpp"]
)
def test_a_replayed_example_goes_through_its_own_head(mechanism):
    """Peer fault 14."""
    found = replayed(mechanism, "task", [0] * 4)
    close(found, (0.287682, np.array([-0.25, 0.25, 0, 0])), 1e-6)
    close(replayed(mechanism, "class", [0] * 4)[0], np.log(2), 1e-6)


@pytest.mark.parametrize(("scenario", "outputs"), [("task", 2), ("class", 4)])
def test_der_matches_the_logits_from_before_the_step(scenario, outputs):
    stored = np.array([1.0, 2, 3, 4])
    error = (np.array([np.log(3), 0, 0, 0]) - stored) * (np.arange(4) < outputs)
    expected = 0.3 * (error**2).sum() / outputs, 0.6 * error / outputs
    close(replayed(methods.der(4, 0.3), scenario, stored), expected, 1e-5)


@pytest.mark.slow
def test_an_empty_buffer_does_not_reach_batch_statistics():
    model = nn.Sequential([nn.BatchNorm(momentum=0.9), nn.Dense(2)])
    method = methods.learner(model, optax.sgd(0.1), methods.derpp())
    batch = data.Batch(jnp.array([[2.0], [4.0]]), jnp.array([0, 1]))
    state, _ = jax.jit(method.step)(started(method, 2, [0, 1]), batch, KEY)
    close(state.model_state["batch_stats"]["layers_0"]["mean"], np.array([0.3]), 1e-6)
