"""On the loss ½ (θ − target)², where SGD and its derivatives have closed forms."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, close

from cljax import data, losses, methods, models, training

pytestmark = pytest.mark.usefixtures("x64")
PROBLEM = data.Problem(
    "half squares",
    lambda logits, labels, active: ((logits - labels) ** 2).sum(1) / 2,
    lambda logits, batch, task: logits[:, 0],
    (1,),
    float,
    (1,),
)
AT, STEPS = {"rate": 0.2, "start": -1.0}, 5


def make(settings):
    model = models.from_function(lambda key: settings["start"], lambda p, x: x * 0 + p)
    return methods.learner(model, optax.sgd(settings["rate"]), problem=PROBLEM)


def estimate(at=AT, **options):
    tasks = [(np.zeros((4, 1)), np.full((4, 1), target)) for target in (1.0, 3.0)]
    stream = data.from_tasks(tasks, tasks, validation=tasks, problem=PROBLEM)
    run = functools.partial(training.hypergradient, make, steps=STEPS, batch_size=2, **options)
    return jax.jit(run)(at, stream, KEY)


def closed_form(settings, horizon=STEPS):
    theta, keep = settings["start"], 1 - settings["rate"]
    for target in (1.0, 3.0):
        theta += jax.lax.stop_gradient((target - theta) * (1 - keep ** (STEPS - horizon)))
        theta = target + (theta - target) * keep**horizon
    return ((theta - 1) ** 2 + (theta - 3) ** 2) / 4


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ["reverse", "forward"])
@pytest.mark.parametrize("horizon", [None, 2, 9])
def test_a_derivative_is_that_of_the_closed_form(estimator, horizon):
    expected = jax.value_and_grad(closed_form)(AT, min(horizon or STEPS, STEPS))
    close(tuple(estimate(estimator=estimator, horizon=horizon)), (*expected, 1.0))


@pytest.mark.slow
def test_evolution_finds_the_slope_of_the_smoothed_loss():
    scale, (nodes, weights) = {"rate": 0.1, "start": 0.5}, np.polynomial.hermite_e.hermegauss(30)

    def smoothed(at):
        noise = dict(zip(at, np.meshgrid(nodes, nodes), strict=True))
        values = closed_form({name: at[name] + scale[name] * noise[name] for name in at})
        return weights @ values @ weights / weights.sum() ** 2

    found = estimate(estimator="evolution", pairs=200_000, scale=scale)
    value, slope = jax.value_and_grad(smoothed)(AT)
    close((found.loss, found.gradient), (value, slope), 0.02)
    assert abs(slope["rate"] - jax.grad(closed_form)(AT)["rate"]) > 0.5


@pytest.mark.slow
def test_how_many_pairs_go_together_changes_nothing():
    one, *others = (estimate(estimator="evolution", pairs=3, together=n) for n in (1, 2, None))
    close(others, [one, one])


@pytest.mark.slow
def test_runs_that_diverge_are_counted_and_left_out():
    def loss(method, result, stream):
        return jnp.where(result.state.params > 2.4, jnp.nan, result.state.params)

    found = estimate(estimator="evolution", pairs=100, scale=0.05, loss=loss)
    assert 0.2 < found.finite < 0.9 and 0 < found.gradient["rate"] < 20
    for estimator in ("reverse", "evolution"):
        found = estimate(AT | {"rate": 1e200}, estimator=estimator)
        assert found.finite == 0 and np.isnan([found.loss, *found.gradient.values()]).all()


@pytest.mark.slow
def test_truncation_changes_no_value_and_the_default_loss_is_the_cross_entropy():
    stream = data.split(blobs(), 3, validation=0.3)

    def make(rate):
        return methods.learner(models.mlp(6, (4,)), optax.adam(rate, eps_root=1e-16), methods.er(5))

    options = {"epochs": 2, "batch_size": 3}
    state = jax.jit(lambda: training.train(make(0.05), stream, KEY, **options).state)()
    by_task = []
    for task, size in zip(stream.validation, stream.validation.sizes, strict=True):
        batch = task.batch(jnp.arange(size))
        logits = make(0.05).predict(state, batch.inputs)
        by_task.append(losses.cross_entropy(logits, batch.labels).mean())
    found = jax.jit(lambda: training.hypergradient(make, 0.05, stream, KEY, horizon=7, **options))()
    close(found.loss, np.mean(by_task))
    assert found.finite == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": "evolution", "horizon": 2}, "evolution takes none"),
        ({"estimator": "evolution", "scale": 0.0}, "scale must be"),
        ({"estimator": "forwards"}, "Did you mean 'forward'"),
        ({"horizon": 0}, "horizon must be"),
        ({"at": AT | {"start": 1}}, "real numbers"),
        ({"at": AT | {"more": np.zeros(300)}, "estimator": "forward"}, "have 302"),
        ({"loss": lambda method, result, stream: result.accuracy}, "one number"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        estimate(**options)
