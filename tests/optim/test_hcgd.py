import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, close, four_devices
from jax.sharding import PartitionSpec as P
from scipy.special import softmax

from cljax import data, methods, models, optim

pytestmark = pytest.mark.usefixtures("x64")
RNG = np.random.default_rng(0)
X, START, GRADIENTS = RNG.normal(size=(8, 3)), RNG.normal(size=(3, 4)), RNG.normal(size=(4, 3, 4))
every_measure = pytest.mark.parametrize("measure", ["jvp", "exact"])


def probabilities(w):
    return jax.nn.softmax(X @ w)


def descend(optimizer, gradients=GRADIENTS, outputs=probabilities, **extra):
    def step(carry, g):
        w, state = carry
        update, state = optimizer.update(g, state, w, outputs=outputs, grad=g, **extra)
        return (w + update, state), None

    return jax.lax.scan(step, (START, optimizer.init(START)), gradients)[0][0]


def slope(w, before):
    """The mean of norms' gradient, through the softmax by hand."""
    p = softmax(X @ w, -1)
    unit = (p - before) / np.linalg.norm(p - before, axis=1, keepdims=True)
    return X.T @ (p * (unit - (unit * p).sum(1, keepdims=True))) / len(X)


@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("adam", [False, True])
def test_it_follows_the_authors_recurrence_written_in_numpy(adam, accumulate):
    rate, strength, eta, n = 0.1, 0.5, 0.02, 3
    w, v, m, s = START, 0, 0, 0
    for t, g in enumerate(GRADIENTS, 1):
        before, base = softmax(X @ w, -1), g
        v, m, s = 0.9 * v + rate * g, 0.9 * m + 0.1 * g, 0.999 * s + 0.001 * g**2
        w = w - (rate * m / (1 - 0.9**t) / (np.sqrt(s / (1 - 0.999**t)) + 1e-8) if adam else v)
        for i in range(n):
            c = slope(w, before)
            delta = strength * c + (base if i else 0)
            base = delta if accumulate and i else base
            w, v, m, s = w - eta * delta, v + eta * delta, m + 0.1 * c, s + 0.001 * c**2

    numbers, options = (strength, eta, n), {"measure": "exact", "accumulate": accumulate}
    if adam:
        optimizer = optim.hcadam(
            optax.chain(optax.identity(), optax.adam(rate)), *numbers, **options
        )
    else:
        optimizer = optax.chain(optax.sgd(rate, 0.9), optim.hcgd(*numbers, momentum=0.9, **options))
    close(descend(optimizer), w)


@every_measure
def test_many_corrections_reach_the_minimiser_on_a_linear_model(measure):
    """gᵀΔ + λ mean ‖x Δ‖² is least at Δ = −(2λ XᵀX / N)⁻¹ g."""
    hcgd = optim.hcgd(0.7, 0.2, 900, measure=measure, distance="squared")
    found = descend(optax.chain(optax.adam(0.3), hcgd), GRADIENTS[:1], lambda w: X @ w)
    close(found - START, -np.linalg.solve(2 * 0.7 * X.T @ X / len(X), GRADIENTS[0]))


def test_the_two_measures_agree_as_the_step_shrinks():
    def corrected(rate, measure):
        optimizer = optax.chain(optax.sgd(rate), optim.hcgd(1.0, 1.0, measure=measure))
        return descend(optimizer, GRADIENTS[:1])

    apart = [abs(corrected(r, "jvp") - corrected(r, "exact")).max() for r in (1e-3, 1e-4)]
    assert apart[0] / apart[1] == pytest.approx(10, rel=0.02)


def test_without_a_correction_it_is_the_optimiser_but_adams_moments_still_take_one():
    sgd, adam = optax.sgd(0.1, 0.9), optax.adam(0.1)
    for hcgd in (optim.hcgd(corrections=0, momentum=0.9), optim.hcgd(0.0, momentum=0.9)):
        close(descend(optax.chain(sgd, hcgd)), descend(sgd))
    close(descend(optim.hcadam(adam, corrections=0)), descend(adam))
    assert abs(descend(optim.hcadam(adam, 0.0)) - descend(adam)).max() > 1e-4


def test_eta_follows_its_schedule():
    hcgd = optim.hcgd(1.0, lambda count: 0.01 * (count + 1))
    found = descend(optax.chain(optax.sgd(0.1), hcgd), np.ones((3, 3, 4)), lambda w: w[:1, 0])
    close((found - START)[0, :2], np.array([-0.3 + 0.06, -0.3]))


@every_measure
@pytest.mark.parametrize("distance", ["mean", "l2"])
def test_a_proposal_of_zero_gets_no_correction(measure, distance):
    hcgd = optim.hcgd(measure=measure, distance=distance)
    close(descend(optax.chain(optax.sgd(0.1), hcgd), 0 * GRADIENTS), START, 0)


def test_the_natural_gradient_solves_with_the_fisher_built_by_hand():
    p = softmax(X @ START, -1)[:6]
    blocks = [
        np.kron(np.outer(x, x), np.diag(q) - np.outer(q, q)) for x, q in zip(X, p, strict=False)
    ]
    expected = np.linalg.solve(np.mean(blocks, 0) + 0.01 * np.eye(12), GRADIENTS[0].ravel())
    natural = optax.chain(optim.natural_gradient(0.01, 50), optax.sgd(1.0))
    found = descend(natural, GRADIENTS[:1], outputs_mask=np.arange(8) < 6)
    close((START - found).ravel(), expected)


def stepped(optimizer, *mechanisms):
    """A state at the start of the first task, whose unseen classes have probability 0."""
    stream = data.split(blobs(), 2)
    method = methods.learner(models.mlp(6, (4,), activation="tanh"), optimizer, *mechanisms)
    task = stream.train[0]
    state = jax.jit(lambda: method.begin_task(method.init(KEY, stream.spec), task, KEY))()
    return method, state, task.batch(jnp.arange(25, 33))


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer",
    [
        optax.chain(optax.sgd(0.3), optim.hcgd(2.0, 0.1, 3, measure="exact", distance="l2")),
        optax.chain(optim.natural_gradient(0.1, 4), optax.sgd(0.3)),
    ],
    ids=["hcgd", "natural"],
)
def test_four_devices_equal_one_with_an_uneven_mask(optimizer):
    method, state, batch = stepped(optimizer)
    assert batch.mask.sum() == 5
    local = functools.partial(method.step, axis_name="i")
    sharded = jax.shard_map(local, mesh=four_devices(), in_specs=(P(), P("i"), P()), out_specs=P())
    expected = jax.jit(method.step)(state, batch, KEY)
    close(jax.jit(sharded)(state, batch, KEY), expected)
    spread = jax.tree.map(lambda x: x.reshape(4, 2, *x.shape[1:]), batch)
    mapped = jax.pmap(local, "i", in_axes=(None, 0, None), devices=jax.devices("cpu"))
    close(jax.tree.map(lambda x: x[0], mapped(state, spread, KEY)), expected)


@pytest.mark.slow
def test_it_corrects_another_methods_step_on_a_second_batch_and_leaves_frozen_weights():
    def moved(*hcgd):
        optimizer = optax.chain(optax.sgd(0.5), *hcgd)
        method, state, batch = stepped(
            optimizer, methods.er(9), methods.freeze("layers_1"), methods.second_batch(99, 99)
        )
        step = jax.jit(method.step)
        start = state.params
        other = batch._replace(inputs=-batch.inputs)
        state = step(state, other, KEY)[0]._replace(params=start)
        after = step(state, batch, KEY)[0]
        close(after.params["layers_1"], start["layers_1"], 0)
        return start, after.params, method, state, other

    start, proposed, method, state, other = moved()
    corrected = moved(optim.hcgd(0.5, 0.1, measure="exact"))[1]

    def distance(head):
        def outputs(params):
            return jax.nn.softmax(method.predict(state._replace(params=params), other.inputs[:5]))

        change = outputs(start | {"layers_3": head}) - outputs(start)
        return jnp.linalg.norm(change, axis=1).mean()

    head = proposed["layers_3"]
    close(
        corrected["layers_3"], optax.tree.add_scale(head, -0.05, jax.jit(jax.grad(distance))(head))
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: optim.hcgd().update(START, optim.hcgd().init(START), START), "outputs="),
        (lambda: optim.hcadam(optax.sgd(0.1)).init(START), "has 0"),
        (lambda: optim.hcgd(measure="linear"), "jvp, exact"),
        (lambda: optim.natural_gradient(0.0), "damping"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
