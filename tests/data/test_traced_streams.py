"""Streams under `vmap`, `jit` and `grad`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, central_difference, close

from cljax import data, losses, methods, models, training
from cljax.data._dataset import replaced

pytestmark = pytest.mark.usefixtures("x64")
DATASET = blobs(train=6, test=np.arange(3, 9))  # classes of unequal sizes, in both parts
HOSTED = replaced(DATASET, on_host=True)
ORDERS = [0, 3, 1, 4, 2, 5], [2, 5, 0, 3, 1, 4], [5, 4, 3, 2, 1, 0]


def ordered(dataset=DATASET, **options):
    return [data.split(dataset, 3, class_order=order, **options) for order in ORDERS]


def make(rate=0.1, classes=6):
    optimizer = optax.sgd(rate, 0.5)  # with momentum, an extra step on padding would show
    return methods.learner(
        models.mlp(classes, (4,), activation="tanh"), optimizer, methods.ewc(1.0)
    )


def final_loss(stream, rate=0.1):
    method = make(rate)
    state = training.train(method, stream, KEY, batch_size=4).state
    batch = stream.test[0].batch(jnp.arange(4))
    return losses.cross_entropy(method.predict(state, batch.inputs), batch.labels).mean()


def alone(streams, seeds, **options):
    train = jax.jit(lambda stream, key: training.train(make(), stream, key, **options))
    return [
        train(stream, jax.random.key(seed)) for stream, seed in zip(streams, seeds, strict=True)
    ]


def figures(result):
    return result.state, result.accuracy, result.info


@pytest.mark.slow
@pytest.mark.parametrize("length", [{"epochs": 2}, {"steps": 7}])
def test_each_member_trains_as_it_would_alone(length):
    streams, seeds, options = ordered(), [4, 0, 9], {"batch_size": 3, **length}
    assert len({stream.train.sizes for stream in streams}) == 3
    expected = jax.tree.map(
        lambda *xs: np.stack(xs), *map(figures, alone(streams, seeds, **options))
    )
    train = jax.vmap(lambda stream, s: training.train(make(), stream, jax.random.key(s), **options))
    close(figures(jax.jit(train)(data.stack(streams), np.array(seeds))), expected)
    for lanes in ({}, {"memory": 2**30}):
        result = training.run(make(), streams, seeds, progress=False, **options, **lanes)
        close(figures(result), expected)


@pytest.mark.slow
def test_a_shorter_members_curve_stays_level_to_the_end_of_the_stage():
    streams = ordered()[:2]
    options = {"batch_size": 4, "monitor": training.Monitor(every=1, examples=4, future=True)}
    assert streams[0].train.sizes == (12, 14, 16) and streams[1].train.sizes == (16, 12, 14)
    own = [result.curves.accuracy for result in alone(streams, [0, 0], **options)]
    expected = np.stack([own[0][np.r_[:4, 3:12]], own[1][np.r_[:8, 7:12]]])
    train = jax.vmap(lambda stream: training.train(make(), stream, KEY, **options))
    close(jax.jit(train)(data.stack(streams)).curves.accuracy, expected)
    ran = training.run(make(), streams, [0, 1], progress=False, **options)
    close(ran.curves.accuracy[0], expected[0])


@pytest.mark.slow
def test_own_streams_on_the_host_on_devices_and_from_a_checkpoint(tmp_path):
    options = {"epochs": 2, "batch_size": 3, "progress": False}
    expected = figures(training.run(make(), ordered(), 3, **options))
    close(figures(training.run(make(), ordered(), 3, devices=3, **options)), expected)
    close(figures(training.run(make(), ordered(HOSTED), 3, **options)), expected)

    def stop(values, step):
        if step > 14:
            raise KeyboardInterrupt

    options["checkpoints"] = training.Checkpoints(tmp_path, every=0)
    with pytest.raises(KeyboardInterrupt):
        training.run(make(), ordered(), 3, log=stop, **options)
    with pytest.raises(ValueError, match="another data_by_seed"):
        training.run(make(), [ordered()[i] for i in (0, 2, 1)], 3, **options)
    close(figures(training.run(make(), ordered(), 3, **options)), expected)


@pytest.mark.slow
def test_a_gradient_through_a_stack_matches_finite_differences():
    stack = data.stack(ordered())
    mean = jax.jit(jax.value_and_grad(lambda r: jax.vmap(final_loss, (0, None))(stack, r).mean()))
    assert abs(slope := mean(0.1)[1]) > 0.1
    close(slope, central_difference(lambda rate: mean(rate)[0], 0.1, 1e-6), 1e-7)


def given(x, seed):
    y = jax.random.permutation(jax.random.key(seed), jnp.arange(20) % 2)
    tasks = [(own, y) for own in x.reshape(3, 20, 4)]
    return data.from_tasks(
        tasks, tasks, scenario="class", separate_heads=True, classes=[[0, 1]] * 3
    )


def sampled(x, seed):
    return data.sample(jax.random.key(seed), x, 3, train=6, test=4)


@pytest.mark.slow
@pytest.mark.parametrize("build", [given, sampled])
def test_a_gradient_reaches_the_inputs_of_a_stream_with_a_traced_seed(build):
    x, direction = np.random.default_rng(0).normal(size=(2, 6, 10, 4))
    loss = jax.jit(jax.value_and_grad(lambda x, seed: final_loss(build(x, seed))))
    value, slope = loss(x, 3)
    assert abs(along := np.vdot(slope, direction)) > 1e-2
    close(along, central_difference(lambda s: loss(x + s * direction, 3)[0], 0.0), 1e-7)
    close(value, jax.jit(final_loss)(build(x, 3)))  # as if it had been built on the host


def test_a_traced_label_that_its_task_lacks_is_a_failure():
    @jax.jit
    def failure(y):
        tasks, options = [(np.eye(3), y)], {"separate_heads": True, "classes": [[2, 4]]}
        stream = data.from_tasks(tasks, tasks, scenario="task", **options)
        return training.train(make(classes=2), stream, KEY).failure.stage

    assert (failure(np.array([2, 4, 4])), failure(np.array([2, 3, 4]))) == (-1, 0)


def test_a_regressions_targets_may_be_traced():
    def targets(y):
        tasks = [(np.zeros((3, 1)), y)]
        return data.from_tasks(tasks, tasks, regression=True).train[0].labels[:, 0]

    close(jax.jacobian(targets)(np.arange(3.0)), np.eye(3))


@pytest.mark.parametrize("scenario", ["class", "domain"])
def test_a_sample_has_one_class_a_label_and_no_example_twice(scenario):
    numbers = np.arange(20 * 9).reshape(20, 9, 1)

    def draw(key):
        stream = data.sample(key, numbers, 3, train=4, test=2, validation=3, scenario=scenario)
        parts = stream.train, stream.test, stream.validation
        batches = [task.batch(jnp.arange(task.capacity)) for part in parts for task in part]
        return jax.tree.map(lambda *xs: jnp.concatenate(xs), *batches)

    drawn = jax.device_get(jax.jit(jax.vmap(draw))(jax.random.split(KEY, 200)))
    for x, labels, tasks in zip(drawn.inputs[..., 0], drawn.labels, drawn.task, strict=True):
        assert len(set(x)) == 54 and len(set(zip(x // 9, labels, tasks, strict=True))) == 6
        assert set(labels - 2 * tasks * (scenario == "class")) == {0, 1}
    assert set(drawn.inputs[:, 0, 0] // 9) == set(range(20))
    assert set(drawn.inputs[:, 0, 0] % 9) == set(range(9))


@pytest.mark.slow
def test_streams_of_different_examples_stack_and_keep_their_spec():
    streams = [data.split(blobs(train=n, seed=n), 3) for n in (4, 7)]
    stack = data.stack(streams)
    assert (stack.spec, stack.classes) == (streams[0].spec, streams[0].classes)
    assert data.stack(ordered()).classes == ((None, None),) * 3
    batches = jax.vmap(lambda stream: stream.train[1].batch(jnp.arange(20)))(stack)
    for i, stream in enumerate(streams):
        close(jax.tree.map(lambda x, i=i: x[i], batches), stream.train[1].batch(jnp.arange(20)), 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: data.stack([]), "list of streams"),
        (
            lambda: data.stack([*ordered(), *ordered(scenario="task")]),
            "scenario.*stream 3 has task",
        ),
        (lambda: data.stack([*ordered(), *ordered(validation=0.2)]), "same validation split"),
        (lambda: data.stack([data.stack(ordered())]), "stack already"),
        (lambda: data.stack([data.split(DATASET), data.split(HOSTED)]), "way"),
        (lambda: data.stack(ordered()).joint(), "cannot be rescheduled"),
        (lambda: training.train(make(), data.stack(ordered()), KEY), "stack of 3.*vmap"),
        (lambda: training.run(make(), data.stack(ordered()), 3), "stack of 3.*list"),
        (lambda: training.run(make(), ordered(), 2), "got 3 for 2 seeds"),
        (lambda: data.sample(KEY, np.zeros((9, 5)), train=2, test=2), "10 classes with 4.*has 9"),
        (lambda: data.sample(KEY, np.zeros((10, 5)), train=3, test=3), "6 examples.*with 5"),
        (lambda: jax.jit(lambda y: data.from_tasks([(y, y)], [(y, y)]))(np.arange(2)), "classes="),
        (lambda: data.from_tasks(*[[([1, 2], [0, 2])]] * 2, classes=[[0, 1]]), "label 2"),
    ],
)
def test_what_cannot_be_done_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
