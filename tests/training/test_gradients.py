"""Derivatives of a whole run. Each method's own setting is in `methods/test_contract.py`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, central_difference, close

from cljax import data, losses, methods, models, training
from cljax.training._train import _nested


@pytest.mark.parametrize("length", [5, 36, 37])
def test_a_nested_loop_takes_each_turn_once(length):
    def note(seen, i):
        return (seen[0].at[seen[1]].set(i), seen[1] + 1), None

    turns, _ = _nested(note, (jnp.full(length + 1, -1), 0), length)
    assert turns.tolist() == [*range(length), -1]


@pytest.mark.slow
def test_with_respect_to_the_rate_the_strength_and_the_initial_parameters(x64):
    steps = 37  # so that the loop is nested, and unevenly
    dataset = blobs(2, train=steps, test=4)
    stream = data.permuted(dataset, 2, per_class=steps)
    model = models.mlp(2, (3,), activation="tanh")

    def make(rate, strength):
        return methods.learner(model, optax.sgd(rate), methods.ewc(strength))

    start = make(0.0, 0.0).init(KEY, stream.spec)

    @jax.jit
    @functools.partial(jax.value_and_grad, has_aux=True)
    def loss(inputs):
        method, state = make(*inputs[:2]), start._replace(params=inputs[2])
        state = training.train(method, stream, KEY, batch_size=2, state=state).state
        batch = stream.test[0].batch(jnp.arange(8))
        mean = losses.cross_entropy(method.predict(state, batch.inputs), batch.labels).mean()
        return mean, state.params

    def value(inputs):
        return loss(inputs)[0][0]

    at = jnp.array(0.05), jnp.array(2.0), start.params
    (_, params), slopes = loss(at)
    for i in range(3):

        def moved(s, i=i):
            return value((*at[:i], optax.tree.scale(s, at[i]), *at[i + 1 :]))

        assert abs(slope := optax.tree.vdot(slopes[i], at[i])) > 1e-4
        close(slope, central_difference(moved, 1.0), 1e-7)
    looped = training.run(make(0.05, 2.0), stream, batch_size=2, state=start, progress=False)
    close(params, jax.tree.map(lambda x: x[0], looped.state.params))


@pytest.mark.slow
def test_a_hundred_times_the_steps_take_about_ten_times_the_memory():
    def memory(steps):
        x, y = np.zeros((steps, 1), np.float32), np.arange(steps) % 2
        stream = data.split(data.Dataset(x, y, x[:2], y[:2]), 1)

        def loss(rate, stream):
            method = methods.learner(models.mlp(2, (100, 100)), optax.sgd(rate))
            return training.train(method, stream, KEY, batch_size=1).info["loss"][0]

        compiled = jax.jit(jax.grad(loss)).lower(0.1, stream).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert 1 < memory(10_000) / memory(100) < 11
