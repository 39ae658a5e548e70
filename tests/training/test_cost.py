import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, blobs

from cljax import data, methods, models, training
from cljax.models import _images
from cljax.training._cost.flops import count_flops

STREAM = data.split(blobs(features=100, dtype=np.float32), 3, scenario="task")


def cost(*mechanisms):
    method = methods.learner(models.mlp(6, (200,)), optax.sgd(0.1), *mechanisms)
    state = jax.jit(lambda: training.train(method, STREAM, KEY, steps=1).state)()
    return training.cost(method, state, STREAM, 64)


def test_loops_and_branches_count_as_they_run():
    w = jnp.ones((5, 5))

    def work(x, turns):
        def turn(x, i):
            return jax.lax.cond(i < turns, lambda: x @ w, lambda: x), x.sum()

        jnp.sin(x @ w)  # nothing reads it
        x, sums = jax.lax.scan(jax.checkpoint(turn), x, jnp.arange(7))
        return jax.lax.fori_loop(0, turns, lambda i, x: jax.nn.relu(x), x), sums

    count = jax.jit(lambda turns: count_flops(work, jnp.ones((2, 5)), turns))
    assert [count(turns) for turns in (0, 3)] == [7 * 10, 7 * 10 + 3 * (2 * 2 * 5 * 5 + 10)]


def test_a_convolution_counts_the_same_in_both_forms():
    x, kernel = jnp.ones((2, 8, 8, 3)), jnp.ones((3, 3, 3, 4))
    for form in (_images.native, _images.convolve):
        assert count_flops(lambda *a, f=form: f(*a, 2), x, kernel) == 2 * (2 * 4 * 4 * 4) * 27


def test_what_nothing_reads_is_not_counted_inside_a_loop_either():
    def work(x, turns):
        return jax.lax.fori_loop(0, turns, lambda i, x: (x + x, x @ x)[0], x)

    assert count_flops(work, jnp.ones((5, 5)), 3) == 3 * 25


@pytest.mark.slow
def test_an_mlp_costs_what_its_products_do_and_replay_doubles_that():
    plain, replay = cost(), cost(methods.er(100))
    products = 2 * 64 * (2 * 100 * 200 + 3 * 200 * 6)  # the inputs get no gradient
    assert products < plain.flops_per_step < 1.03 * products
    assert 1.97 < replay.flops_per_step / plain.flops_per_step < 2.01
    assert plain[:2] == (4 * (101 * 200 + 201 * 6), 0)
    assert replay.memory_bytes == 100 * (4 * 100 + 4 + 4 + 1 + 4) + 4


def test_an_operation_of_unknown_cost_warns_and_one_that_cannot_be_counted_is_nan(monkeypatch):
    with pytest.warns(UserWarning, match="leave out fft"):
        count_flops(jnp.fft.rfft, jnp.ones(8))
    assert count_flops(jax.lax.linalg.triangular_solve, jnp.eye(4), jnp.ones((3, 4))) == 3 * 16
    monkeypatch.setattr("cljax.training._cost.flops._cost", lambda equation: 1 / 0)
    with pytest.warns(UserWarning, match="could not be counted"):
        found = cost()
    assert np.isnan(found.flops_per_step) and found.model_bytes == 4 * (101 * 200 + 201 * 6)
