"""A learner that gets batches and nothing else."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.stats
from helpers import KEY, batch_of, blobs, close, compiled, constant_logits, started
from stopping import stopping

from cljax import InputError, data, losses, methods, models, training
from cljax._permutation import mixed, shuffled

pytestmark = pytest.mark.usefixtures("x64")
ONLINE = {"boundaries": False, "shuffle": False, "batch_size": 8}
_DATA = blobs()
_ORDER = np.argsort(_DATA.y_train, stable=True)[:59]
X, Y = _DATA.x_train[_ORDER], _DATA.y_train[_ORDER]


def cut_at(*cuts):
    tasks = list(zip(np.split(X, cuts), np.split(Y, cuts), strict=True))
    return data.from_tasks(tasks, tasks, scenario="class", separate_heads=False)


def replay(**options):
    model = models.mlp(6, (5,), dropout=0.3)
    mechanism = methods.er(7, buffer="balanced")
    return methods.learner(model, optax.adam(0.05), mechanism, restart_optimizer=True, **options)


def spy(steps, size):
    """A method that keeps each step's first inputs, tasks, mask and key."""

    def init(key, spec):
        assert not spec.boundaries
        return 0, jnp.zeros((steps, 3, size)), jnp.zeros(steps)

    def step(state, batch, key):
        n, batches, draws = state
        seen = jnp.stack([batch.inputs[:, 0], batch.task, batch.mask])
        return (n + 1, batches.at[n].set(seen), draws.at[n].set(jax.random.uniform(key))), {
            "loss": 0.0
        }

    return methods.Method(
        init, pytest.fail, step, pytest.fail, lambda s, x, t: jnp.zeros((len(x), 2))
    )


def numbered(*sizes):
    parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    tasks = [(part[:, None] * 1.0, part % 2) for part in parts]
    return data.from_tasks(tasks, tasks)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*class")
@pytest.mark.parametrize("cuts", [(21, 40), (3, 5, 6, 57)])
def test_the_result_is_the_same_wherever_the_hidden_tasks_are_cut(cuts):
    whole = training.train(replay(), cut_at(), KEY, **ONLINE)
    pure = training.train(replay(), cut_at(*cuts), KEY, **ONLINE)
    driven = training.run(replay(), cut_at(*cuts), progress=False, **ONLINE)
    for result in (pure, jax.tree.map(lambda x: x[0], driven)):
        close(result.state[:4], whole.state[:4], 1e-7)
        close(result.metrics["online_accuracy"], whole.metrics["online_accuracy"], 1e-6)
    bounded = training.train(replay(), cut_at(*cuts), KEY, **ONLINE | {"boundaries": True})
    assert optax.tree.norm(optax.tree.sub(bounded.state.params, whole.state.params)) > 0.1


@pytest.mark.slow
def test_batches_cross_the_cuts_and_name_no_task():
    count, batches, draws = training.train(spy(3, 8), numbered(5, 2, 12), KEY, **ONLINE).state
    inputs, tasks, mask = np.asarray(batches).swapaxes(0, 1).reshape(3, -1)
    assert count == 3 and not tasks.any() and len(set(draws.tolist())) == 3
    assert inputs.tolist() == [*range(19), 16, 17, 18, 16, 17]
    assert mask.tolist() == [1] * 19 + [0] * 5


@pytest.mark.parametrize(
    ("length", "passes"), [({"epochs": 2}, [9, 9, 14, 14]), ({"steps": 5}, [9, 9, 2, 14, 6])]
)
def test_each_pass_is_shuffled_anew_within_its_hidden_task(length, passes):
    method, options = spy(-(-sum(passes) // 4), 4), {"boundaries": False, "batch_size": 4}
    result = training.train(method, numbered(9, 14), KEY, **options, **length)
    inputs = np.asarray(result.state[1])[:, 0].ravel()
    found = [x.tolist() for x in np.split(inputs, np.cumsum(passes))[:-1]]
    assert [len(set(own)) for own in found] == passes and found[0] != found[1] != sorted(found[1])
    assert set(found[0]) == set(found[1]) == set(range(9)) and set(found[-2]) == set(range(9, 23))
    assert result.online_examples.sum() == 23


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 2, 5, 17, 64])
def test_the_shuffle_is_a_permutation_that_favours_no_place_and_no_neighbour(size):
    salts = mixed(jnp.uint32(1), jnp.arange(20_000))
    orders = np.asarray(
        jax.vmap(shuffled, (None, None, 0))(jnp.arange(size), jnp.int32(size), salts)
    )
    assert (np.sort(orders) == np.arange(size)).all()
    if size > 1:
        pairs = np.bincount(orders[:, 0] * size + orders[:, 1], minlength=size**2)
        assert scipy.stats.chisquare(pairs[~np.eye(size, dtype=bool).ravel()]).pvalue > 1e-3


@pytest.mark.slow
def test_with_boundaries_too_the_order_can_be_kept():
    method = methods.learner(constant_logits([0, 0]), optax.sgd(0.1), methods.er(23))
    result = training.train(method, numbered(9, 14), KEY, batch_size=4, shuffle=False)
    assert result.state.mechanisms["er"].examples.inputs[:, 0].tolist() == list(range(23))
    assert "online_accuracy" not in result.metrics


@pytest.mark.slow
def test_a_loop_of_ones_own_learns_of_classes_as_they_come_and_matches_the_runner():
    method, stream = compiled(methods.learner(models.mlp(6, ()), optax.adam(0.1))), cut_at(21, 40)
    state, right = method.init(jax.random.fold_in(KEY, 0), stream.spec), 0
    for start in range(0, 59, 8):
        x, y = X[start : start + 8], Y[start : start + 8]
        right += (method.predict(state, x).argmax(1) == y).sum() if start else 0
        state, info = method.step(state, data.Batch(x, y), KEY)
        assert np.isfinite(info["loss"]) and state.classes.seen.sum() == y.max() + 1
    result = training.train(method, stream, KEY, **ONLINE)
    close(result.state.params, state.params)
    close(result.metrics["online_accuracy"], right / 59, 1e-6)
    assert np.isnan(method.step(state, data.Batch(x, y + 6), KEY)[1]["loss"])


@pytest.mark.parametrize("epochs", [1, 3])
def test_repeating_the_last_label_scores_two_in_four_and_only_a_first_pass_counts(epochs):
    task = np.zeros((4, 1)), np.array([0, 0, 1, 1])
    method = methods.learner(constant_logits([0, 0]), optax.sgd(10.0))
    stream, options = data.from_tasks([task], [task]), ONLINE | {"batch_size": 1, "epochs": epochs}
    assert training.train(method, stream, KEY, **options).metrics["online_accuracy"] == 0.5


def test_a_time_series_is_scored_before_each_update():
    y = np.array([1.0, 3.0, 2.0, 6.0])
    stream = data.from_tasks(*[[(np.zeros((4, 1)), y)]] * 2, regression=True)
    last_value = methods.learner(constant_logits([0]), optax.sgd(1.0), loss=losses.squared_error)
    result = training.train(last_value, stream, KEY, **ONLINE | {"batch_size": 1})
    close(
        result.metrics["online_accuracy"], 1 - np.mean(np.diff(y, prepend=0) ** 2) / y.var(), 1e-6
    )


@pytest.mark.slow
def test_curves_count_from_the_runs_start_and_give_the_anytime_accuracy():
    options = ONLINE | {"batch_size": 4, "monitor": training.Monitor(every=4)}
    curves = training.train(replay(), cut_at(21, 40), KEY, **options).curves
    assert curves.steps == (0, 4, 5, 8, 10, 12, 15)
    so_far = [
        row[: stage + 1].mean() for row, stage in zip(curves.accuracy, curves.stages, strict=True)
    ]
    close(jax.jit(lambda c: c.metrics()["anytime_accuracy"])(curves), np.mean(so_far[1:]), 1e-6)


@pytest.mark.parametrize(
    ("method", "change", "message"),
    [
        (
            methods.learner(models.mlp(6), optax.sgd(0.1), methods.er(), methods.ewc()),
            {},
            "ewc needs task boundaries",
        ),
        (replay(active_classes="task"), {}, "active_classes=task needs task boundaries"),
        (replay(), {"batch_size": [4, 8]}, "one batch_size"),
        (replay(), {"batch_size": 32, "monitor": training.Monitor()}, "Stage 0 is too short"),
    ],
)
def test_what_needs_boundaries_says_so(method, change, message):
    with pytest.raises(InputError, match=message):
        training.train(method, cut_at(21), KEY, **ONLINE | change)


def test_so_do_task_il_and_a_step_before_any_task():
    with pytest.raises(InputError, match="Task-IL .* needs boundaries"):
        training.train(replay(), data.split(blobs(), 3, scenario="task"), KEY, **ONLINE)
    method = methods.learner(constant_logits([0, 0]), optax.sgd(0.1), methods.si())
    with pytest.warns(UserWarning, match="si needs task boundaries"):
        assert np.isnan(method.step(started(method, 2), batch_of([0]), KEY)[1]["loss"])


@pytest.mark.slow
def test_a_state_that_knew_tasks_goes_on_without_them():
    stream = data.split(blobs(), 3)
    first = training.train(replay(), stream.reschedule([0]), KEY, batch_size=8)
    later = training.train(replay(), stream.reschedule([1, 2]), KEY, state=first.state, **ONLINE)
    assert later.failure.stage == -1 and later.state.classes.seen.all()


@pytest.mark.slow
def test_a_stack_the_host_and_a_gradient_all_agree_with_one_plain_run():
    options = {"boundaries": False, "batch_size": 8, "epochs": 2}
    streams = [data.split(blobs(), 3, class_order="shuffled", seed=seed) for seed in (1, 2)]
    assert streams[0].train.sizes != streams[1].train.sizes
    alone = [
        training.train(replay(), s, jax.random.key(i), **options) for i, s in enumerate(streams)
    ]
    both = training.run(replay(), streams, 2, memory=2**30, progress=False, **options)
    stacked = jax.tree.map(lambda *xs: np.stack(xs), *alone)
    close((both.state, both.info), (stacked.state, stacked.info), 1e-6)

    on_host = data.split(
        dataclasses.replace(blobs(), on_host=True), 3, class_order="shuffled", seed=1
    )
    hosted = training.run(replay(), on_host, progress=False, **options)
    close(jax.tree.map(lambda x: x[0], hosted.state), alone[0].state, 1e-6)

    @jax.jit
    @jax.value_and_grad
    def size(rate):
        method = methods.learner(models.mlp(6, ()), optax.sgd(rate), methods.er(7), updates=2)
        return optax.tree.norm(training.train(method, cut_at(3, 40), KEY, **options).state.params)

    close(size(0.1)[1], (size(0.1 + 1e-6)[0] - size(0.1 - 1e-6)[0]) / 2e-6, 1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*class")
@pytest.mark.parametrize("stop", [0, 2, 4])
def test_a_stopped_run_resumes_even_after_a_stage_with_no_step(stop, tmp_path):
    options = {"boundaries": False, "batch_size": 8, "eval_stages": 2, "progress": False}
    options["diagnose"] = lambda state, task: {"norm": optax.tree.norm(state.params)}
    stream, calls = cut_at(3, 21, 40), itertools.count()
    with stopping(lambda position: next(calls) == stop), pytest.raises(SystemExit):
        training.run(replay(), stream, checkpoints=tmp_path, **options)
    with pytest.raises(InputError, match="another no_shuffle"):
        training.run(replay(), stream, checkpoints=tmp_path, shuffle=False, **options)
    resumed = training.run(replay(), stream, checkpoints=tmp_path, **options)
    jax.tree.map(np.testing.assert_array_equal, resumed, training.run(replay(), stream, **options))
