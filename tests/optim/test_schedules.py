import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, batch_of, close, constant_logits, started, task_of

from cljax import methods, models, optim, recipes
from cljax.recipes._optimizer import make_optimizer

PYTORCH = json.loads(Path(__file__).with_name("pytorch.json").read_text())


def path(optimizer, gradient, steps, **extra):
    """One weight after each step from 0. `extra` has one value a step."""

    def step(carry, extra):
        weight, state = carry
        update, state = optimizer.update(gradient(weight), state, weight, **extra)
        return (weight + update, state), weight + update

    start = jnp.zeros(())
    return jax.lax.scan(step, (start, optimizer.init(start)), extra, steps)[1]


def rates(optimizer, **extra):
    steps = len(next(iter(extra.values())))
    extra = {name: jnp.array(values) for name, values in extra.items()}
    return -np.diff(path(optimizer, jnp.ones_like, steps, **extra), prepend=0)


@pytest.mark.parametrize("case", PYTORCH["cyclic"], ids=lambda case: case["mode"])
def test_cyclic_equals_pytorch_step_for_step(case, x64):
    shape = {name: value for name, value in case.items() if name != "rows"}
    rate, momentum, weights = np.transpose(case["rows"])
    steps = jnp.arange(len(rate))
    close(optim.cyclic(0.01, 0.3, **shape)(steps), rate, 1e-14)
    close(optim.cyclic_momentum(**shape)(steps), momentum, 1e-14)

    shape["lr_schedule"], shape["cycle_decay"] = shape.pop("mode"), shape.pop("gamma")
    settings = {"optimizer": "sgd", "learning_rate": 0.01, "peak_rate": 0.3, "cycle_momentum": True}
    optimizer = make_optimizer(recipes.configure("sgd", **settings, **shape), models.identity(2))
    close(path(optimizer, lambda w: w - 3, len(rate)), weights, 1e-13)


def test_cyclic_takes_traced_numbers_and_late_steps():
    def rate(peak, steps_up):
        return optim.cyclic(0.1, peak, steps_up)(jnp.int32(2**24 * 3 + 1))

    close(jax.vmap(rate)(jnp.array([0.5, 0.9]), jnp.array([2, 4])), np.array([0.3, 0.3]), 1e-6)
    close(jax.grad(rate)(0.5, 4), 0.25, 1e-6)


@pytest.mark.parametrize("case", PYTORCH["plateau"])
def test_the_plateau_mirrors_pytorchs(case, x64):
    options = {name: case[name] for name in ("patience", "threshold", "cooldown")}
    plateau = optim.increase_on_plateau(2.0, max_scale=100.0, **options)
    found = rates(optax.chain(optax.sgd(1.0), plateau), value=case["values"])
    assert len(set(case["rates"])) > 3
    close(found, 1 / np.array(case["rates"]))


@pytest.mark.parametrize("value", [1.0, 0.0, -1.0])
def test_a_constant_value_changes_the_rate_at_calls_4_7_and_10(value):
    optimizer = optax.chain(optax.sgd(1.0), optim.increase_on_plateau(2.0, 2, max_scale=7.0))
    assert rates(optimizer, value=[value] * 12).tolist() == [1] * 4 + [2] * 3 + [4] * 3 + [7] * 2


def test_a_schedule_restarts_at_a_task_while_the_momentum_goes_on():
    rate = optim.restart_each_task(optax.scale_by_learning_rate(optim.cyclic(1.0, 5.0, 4)))
    assert rates(rate, task=[0, 0, 0, 1, 1, 0]).tolist() == [1, 2, 3, 1, 2, 1]
    chained = optax.chain(optax.trace(1.0), rate)
    assert rates(chained, task=[0, 0, 1, 1]).tolist() == [1, 4, 3, 8]


@pytest.mark.parametrize(
    ("wrap", "restart", "rate"),
    [(lambda x: x, False, 2), (lambda x: x, True, 0), (optim.restart_each_task, False, 0)],
)
def test_a_learner_restarts_a_schedule_only_where_asked(wrap, restart, rate):
    optimizer = wrap(optax.sgd(optim.cyclic(0.0, 2.0, 1)))
    method = methods.learner(constant_logits([0, 0]), optimizer, restart_optimizer=restart)
    state = method.step(started(method, 2, [0, 1]), batch_of([0]), KEY)[0]
    state = method.step(method.begin_task(state, task_of([0, 1], 1), KEY), batch_of([0]), KEY)[0]
    close(state.params, rate * np.array([0.5, -0.5]), 1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.cyclic(0.1, 0.5, 0), "steps_up"),
        (lambda: optim.cyclic(0.1, 0.5, 2, "triangle"), "Did you mean 'triangular'"),
        (lambda: optim.cyclic(0.1, 0.5, 2, gamma=0.9), "exp_range"),
        (lambda: optim.increase_on_plateau(0.1, max_scale=5), "factor .* at least 1"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
