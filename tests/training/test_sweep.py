import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import blobs, close

from cljax import data, methods, models, training
from cljax.recipes._objective import parse
from cljax.testing._subject import Subject


def make(rate, strength=0.0):
    model = models.from_function(lambda key: jax.random.normal(key, (4, 6)), lambda w, x: x @ w)
    return methods.learner(model, optax.sgd(rate), methods.si(strength))


@pytest.mark.slow
@pytest.mark.parametrize("memory", [None, 2**30], ids=["in turn", "under vmap"])
def test_a_sweep_ranks_on_validation_data_and_a_diverged_point_spoils_no_other(memory, x64):
    dataset = blobs(train=20)
    # Any use of the test set would show.
    stream = data.split(dataset, 2, validation=0.3)
    spoilt = stream.replace(test=jax.tree.map(lambda x: x * 0, stream.test))
    grid = {"rate": [0.01, 0.3], "strength": [1e300, 0.1]}
    options = {"batch_size": 8, "epochs": 2}
    trials = training.sweep(make, spoilt, grid, [3, 5], memory=memory, progress=False, **options)
    assert [trial.settings["rate"] for trial in trials[:2]] == [0.3, 0.01]
    assert [trial.diverged for trial in trials] == [False, False, True, True]
    assert np.isnan(trials[-1].score) and trials[-1].result.failure.stage.tolist() == [1, 1]
    alone = training.run(
        make(0.01, 0.1), stream, [3, 5], evaluate_on="validation", progress=False, **options
    )
    close(trials[1].result.info, alone.info)
    close(trials[1].scores, alone.metrics["average_accuracy"], 1e-6)


@pytest.mark.slow
def test_every_real_setting_of_every_method_can_be_traced():
    for name, entry in methods.registry().items():
        subject = Subject(name, {})

        def step(settings, subject=subject):
            method, stream = subject.build(settings), subject.stream
            state = method.init(key := jax.random.key(0), stream.spec)
            return method.step(state, stream.train[0].batch(jnp.arange(4)), key)[1]

        real = {k: v for k, v in entry.settings.items() if isinstance(v, float)}
        assert jax.eval_shape(step, real)["loss"].shape == ()


def test_objectives():
    assert parse("average_accuracy − 0.5*gap_height") == [
        (1, "average_accuracy"),
        (-0.5, "gap_height"),
    ]
    assert parse("forgetting") == parse("-forgetting") == [(-1, "forgetting")]
    for text in ("", "a b", "a / b", "a -"):
        with pytest.raises(ValueError, match="sum of metrics"):
            parse(text)


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"rate": 0.1}, {}, "needs a list for rate"),
        ({"rate": ["high"]}, {}, "numbers only"),
        ({"rate": [0.1], "strength": [1.0, -1.0]}, {}, "strength must be"),
        ([{"rate": 0.1}, {}], {}, "same names"),
        ({"rate": [0.1]}, {}, "no validation split"),
        ({"rate": [0.1]}, {"evaluate_on": "test", "objective": lambda r: r.accuracy}, "one number"),
    ],
)
def test_mistakes_are_named(grid, options, message):
    with pytest.raises(ValueError, match=message):
        training.sweep(make, data.split(blobs(), 2), grid, progress=False, **options)
