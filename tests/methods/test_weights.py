"""Examples' weights. A whole number is like so many copies."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, central_difference, close, compiled, constant_logits, started

from cljax import InputError, curvature, data, methods, models, training
from cljax.testing._subject import Subject, play

pytestmark = pytest.mark.usefixtures("x64")

WEIGHTS = np.array([2.0, 0, 1, 3, 0, 1, 1, 0])
COPIES = np.repeat(np.arange(8), WEIGHTS.astype(int))
REFUSE = "ncm", "slda", "fecam", "ranpac", "cclis"
BY_ROW = ("la-maml",)  # its microbatches depend on which rows a batch has
RNG = np.random.default_rng(0)
TASKS = [(RNG.normal(size=(8, 3)), np.arange(8) % 2 + 2 * t) for t in range(2)]
MODEL = models.mlp(4, (5,), activation="softplus")


def test_the_loss_is_the_weighted_mean():
    method = methods.learner(constant_logits(np.log([0.25, 0.75])), optax.sgd(1.0))
    batch = data.Batch(np.zeros((3, 1)), np.array([0, 1, 1]), mask=[1, 1, 0], weight=[6, 2, 9])
    state, info = method.step(started(method, 2, [0, 1]), batch, KEY)
    close(info["loss"], -0.75 * np.log(0.25) - 0.25 * np.log(0.75))
    close(state.params, np.log([0.25, 0.75]) + [0.5, -0.5])
    close(method.step(state, batch._replace(weight=np.zeros(3)), KEY)[0].params, state.params)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in methods.registry() if name not in BY_ROW])
def test_every_method_steps_as_on_copies_or_refuses(name):
    subject = Subject(name, {}, augment=False)
    state, batch = play(subject.compiled, subject.start(), subject.calls[:7]), subject.calls[7][1]
    if name in REFUSE:
        with pytest.raises(InputError, match="takes no weights"):
            subject.compiled.step(state, batch._replace(weight=WEIGHTS), KEY)
        return

    def after(rows, weight):
        own = jax.tree.map(lambda x: x[rows], batch)._replace(weight=weight)
        moved, info = subject.compiled.step(state, own, KEY)
        return moved.params, info["loss"]

    weighted = after(np.arange(8), WEIGHTS)
    if name not in ("cbp", "redo"):  # which units they renew depends on the rows
        close(weighted[0], after(COPIES, np.ones(8))[0])
    close(weighted[1], after(COPIES, np.ones(8))[1])
    assert abs(weighted[1] - after(np.arange(8), np.ones(8))[1]) > 1e-6


def whole_run(mechanisms, weights, rows=slice(None), **options):
    tasks = [(x[rows], y[rows]) for x, y in TASKS]
    stream = data.from_tasks(tasks, TASKS, scenario="class", weights=weights)
    method = methods.learner(MODEL, optax.sgd(0.3), *mechanisms, **options)
    return training.train(method, stream, KEY, epochs=3, batch_size=8).state.params


@pytest.mark.slow
@pytest.mark.parametrize(
    "mechanism",
    [
        lambda: methods.ewc(3.0),
        lambda: methods.ewc(3.0, fisher="exact", fisher_examples=8),
        lambda: methods.full_ewc(3.0),
        lambda: methods.mas(0.3),
        lambda: methods.csqn(),
        lambda: methods.least_squares_head(),
        lambda: methods.derpp(48, replay_size=48),
        lambda: methods.agem(16, replay_size=16),
        lambda: methods.efc(update="implicit", tol=1e-13, quorum=1.0, target_rate=0.3),
    ],
)
def test_a_run_on_weighted_tasks_is_one_on_copies(mechanism):
    close(whole_run([mechanism()], [WEIGHTS] * 2), whole_run([mechanism()], None, COPIES), 1e-7)


@pytest.mark.slow
def test_microbatches_count_by_their_weights():
    close(whole_run([], [WEIGHTS, None], accumulate=3), whole_run([], [WEIGHTS, None]))


@pytest.mark.slow
def test_grad_reaches_weights_through_a_run_its_buffer_and_its_fisher_even_at_0():
    def last_loss(shift):
        weights = [WEIGHTS + shift * (WEIGHTS == 0), None]
        params = whole_run([methods.er(8), methods.ewc(3.0)], weights)
        return optax.tree.norm(params)

    slope = jax.jit(jax.grad(last_loss))(0.0)
    close(slope, central_difference(jax.jit(last_loss), 0.0), 1e-7)
    assert abs(slope) > 1e-3


@pytest.mark.slow
def test_weights_reach_a_run_without_boundaries_and_each_seeds_own_stream():
    def final(rows, weights):
        tasks = [(x[rows], y[rows]) for x, y in TASKS]
        return data.from_tasks(tasks, TASKS, scenario="class", weights=weights)

    method = methods.learner(MODEL, optax.sgd(0.3), active_classes="all")
    options = {"batch_size": 8, "boundaries": False, "progress": False}
    streams = [final(slice(None), [WEIGHTS] * 2), final(slice(None), [None] * 2)]
    found = training.run(method, streams, 2, **options).state.params
    expected = training.run(method, [final(COPIES, None), final(slice(None), None)], 2, **options)
    close(found, expected.state.params)


@pytest.mark.slow
def test_a_sequences_weight_is_that_of_each_of_its_tokens():
    tokens = RNG.integers(6, size=(8, 5))
    x, y = tokens[:, :-1], np.where(tokens[:, 1:] == 3, -1, tokens[:, 1:])
    problem = data.Problem.sequence(4, 6)
    model = models.from_function(lambda key: jax.random.normal(key, (6, 6)), lambda p, x: p[x])
    mechanisms = methods.ewc(fisher="empirical"), methods.lwf()
    method = compiled(methods.learner(model, optax.sgd(0.3), *mechanisms, problem=problem))

    def learnt(rows, weights):
        task = data.Task.from_arrays(x[rows], y[rows], problem=problem, weights=weights)
        calls = [("begin_task", task), ("step", task.batch(jnp.arange(8))), ("end_task", task)]
        return play(
            method, method.init(KEY, data.Spec(x[0], 6, 1, "domain", problem=problem)), calls * 2
        )

    close(learnt(slice(None), WEIGHTS), learnt(COPIES, None), 1e-6)


def test_a_fisher_product_takes_weights():
    x, y, w = TASKS[0][0], TASKS[0][1], RNG.normal(size=(3, 2))
    found = curvature.fisher_product(lambda w, x: x @ w, w, w, x, y, weights=WEIGHTS)
    close(found, curvature.fisher_product(lambda w, x: x @ w, w, w, x[COPIES], y[COPIES]))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([WEIGHTS], "for each of 2 tasks"),
        ([WEIGHTS[:, None], None], r"weights\[0\] of shape \(8,\), not \(8, 1\)"),
        ([None, -WEIGHTS], "at least 0, and one is -2.0"),
        ([None, WEIGHTS * np.nan], "must be finite"),
        ([None, ["heavy"] * 8], "real numbers"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(InputError, match=message):
        data.from_tasks(TASKS, TASKS, scenario="class", weights=weights)
