import jax
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, central_difference, close, constant_logits

from cljax import data, losses, methods, models, recipes, training
from cljax.training import Monitor


def loss(logits, batch):
    return losses.cross_entropy(logits, batch.labels)


def train(method, stream, **options):
    return jax.jit(lambda stream: training.train(method, stream, KEY, **options))(stream)


def linear(rate=0.3):
    model = models.from_function(lambda key: jax.random.normal(key, (4, 6)), lambda w, x: x @ w)
    return methods.learner(model, optax.sgd(rate))


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["class", "task"])
def test_each_reading_is_of_the_weights_after_that_step(scenario, x64):
    dataset = blobs()
    monitor = Monitor(every=1, metrics={"loss": loss}, record=lambda state: state.params)
    result = train(
        linear(), data.split(dataset, 3, scenario=scenario), batch_size=10, monitor=monitor
    )
    curves = result.curves
    assert curves.steps == tuple(range(8)) and curves.switches == (2, 4)
    assert curves.gap_places == ((1, 0), (2, 0), (2, 1))
    close(curves.record[-1], result.state.params)
    assert (np.diff(curves.record, axis=0) != 0).any((1, 2)).all()
    close(curves.accuracy[np.array([2, 4, 7])], result.accuracy)
    for i in range(1, 8):
        stage = curves.stages[i]
        for task in range(stage + 1):
            rows = dataset.y_test // 2 == task
            allowed = (
                np.arange(6) // 2 == task if scenario == "task" else np.arange(6) // 2 <= stage
            )
            logits = np.where(allowed, dataset.x_test[rows] @ np.asarray(curves.record[i]), -np.inf)
            labels = dataset.y_test[rows]
            close(curves.accuracy[i, task], np.mean(logits.argmax(1) == labels), 1e-6)
            chosen = logits[np.arange(len(labels)), labels]
            close(curves.values["loss"][i, task], np.mean(np.log(np.exp(logits).sum(1)) - chosen))
    assert np.isnan(curves.accuracy).sum(1).tolist() == [0, 2, 0, 1, 0, 0, 0, 0]

    accuracy = np.asarray(curves.accuracy)
    found, gaps = jax.jit(lambda curves: (curves.metrics(), curves.gaps()))(curves)
    heights = [
        accuracy[2, 0] - accuracy[3:5, 0].min(),
        *(accuracy[4, :2] - accuracy[5:, :2].min(0)),
    ]
    close(gaps.height, np.array(heights), 1e-6)
    close(found["gap_height"], np.mean(heights), 1e-6)
    close(found["min_accuracy"], (accuracy[3:, 0].min() + accuracy[5:, 1].min()) / 2, 1e-6)
    own = accuracy[:, 0], accuracy[2:, 1], accuracy[4:, 2]
    rises = [(x - np.minimum.accumulate(x)).max() for x in own]
    close(found["windowed_plasticity"], np.mean(rises), 1e-6)
    close(found["final_loss"], curves.values["loss"][-1].mean())


@pytest.mark.parametrize(
    ("monitor", "steps"),
    [
        ({}, [0, 10, 20]),
        ({"every": 4}, [0, 4, 8, 10, 14, 18, 20]),
        ({"around": 2}, [0, 8, 9, 10, 11, 12, 20]),
        ({"every": 7, "around": (0, 1)}, [0, 7, 10, 11, 17, 20]),
        ({"around": 99}, list(range(21))),
    ],
)
def test_the_steps_that_are_evaluated(monitor, steps):
    method = methods.learner(constant_logits([0] * 6), optax.sgd(lambda count: 0.0))
    monitor = Monitor(**monitor, record=lambda state: state.opt_state[1].count)
    curves = train(method, data.split(blobs(), 2), steps=10, batch_size=8, monitor=monitor).curves
    assert list(curves.steps) == curves.record.tolist() == steps


def test_under_vmap_it_evaluates_only_when_due():
    calls = []

    def record(state):
        jax.debug.callback(lambda: calls.append(1))
        return state.task

    stream, monitor = data.split(blobs(), 2), Monitor(every=5, record=record)

    def run(key):
        return training.train(linear(), stream, key, steps=10, monitor=monitor).curves

    jax.block_until_ready(jax.jit(jax.vmap(run))(jax.random.split(KEY, 3)))
    jax.effects_barrier()
    assert len(calls) == 5


def test_a_subset_is_fixed_spread_over_the_task_and_leaves_the_matrix_whole():
    y = np.repeat([0, 1, 2], [30, 30, 7])  # sorted, as some files are
    x = np.arange(67, dtype=np.float32)[:, None]
    stream = data.split(data.Dataset(x, y, x, y), 2)
    metrics = {"row": lambda logits, batch: batch.inputs[:, 0]}
    monitor = Monitor(every=1, examples=21, future=True, metrics=metrics)
    method = methods.learner(constant_logits([1, 0, 0]), optax.sgd(0.0))
    result = training.run(method, stream, 2, steps=2, monitor=monitor, progress=False)
    rows = np.asarray(result.curves.values["row"])
    assert (rows == rows[0, 0]).all() and 20 < rows[0, 0, 0] < 40 and rows[0, 0, 1] == 63
    hits = 21 * float(result.curves.accuracy[0, -1, 0])
    assert hits == pytest.approx(round(hits)) and result.accuracy[0, -1, 0] == 0.5


@pytest.mark.slow
def test_a_curve_can_be_differentiated(x64):
    stream, monitor = data.split(blobs(), 2), Monitor(every=1, metrics={"loss": loss})

    @jax.jit
    @jax.value_and_grad
    def worst_loss(rate):
        curves = training.train(linear(rate), stream, KEY, batch_size=10, monitor=monitor).curves
        return curves.values["loss"][curves.switches[0] + 1 :, 0].max()

    assert abs(worst_loss(0.3)[1]) > 0.01
    close(worst_loss(0.3)[1], central_difference(lambda x: worst_loss(x)[0], 0.3), 1e-6)


def test_one_stage_has_no_gap_to_measure():
    curves = train(linear(), data.split(blobs(), 2).joint(), monitor=Monitor(every=1)).curves
    assert curves.gaps().height.shape == (0,) and np.isnan(curves.metrics()["gap_height"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"every": 0}, "every"),
        ({"around": (1, 2, 3)}, "one number or two"),
        ({"around": -1}, "around"),
        ({"metrics": [loss]}, "map names"),
        ({"metrics": {"m": lambda logits, batch: logits.mean()}}, "'m' must give one value an"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        train(linear(), data.split(blobs(), 2), monitor=Monitor(**options))


def test_the_loss_of_a_class_that_cannot_be_predicted_yet_is_nan():
    stream = data.split(blobs(), 2)
    config = recipes.configure("sgd", eval_every=5, eval_metrics="loss")
    named = recipes.training_options(config, stream)["monitor"].metrics["loss"]
    monitor = Monitor(every=5, metrics={"named": named, "own": loss})
    for values in train(linear(), stream, steps=5, monitor=monitor).curves.values.values():
        assert np.isnan(values[1, 1]) and 0 < values[1, 0] < 10 and np.nanmax(values) < 10
