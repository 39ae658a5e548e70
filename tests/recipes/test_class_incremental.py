"""PyCIL's protocol: uneven tasks, its class order, its metrics and its schedules."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import sklearn.metrics
from helpers import KEY, blobs, close, compiled

from cljax import cli, data, losses, methods, metrics, models, recipes, training
from cljax.recipes._build import build_method

HUNDRED = blobs(100, train=2, test=1)


def test_pycils_order_with_a_first_task_of_fifty():
    stream = data.split(HUNDRED, 6, first_task=50, class_order="pycil")
    assert stream.classes[0][:5] == (68, 56, 78, 8, 23)
    assert [len(own) for own in stream.classes] == [50, 10, 10, 10, 10, 10]
    assert data.split(blobs(), [3, 1, 2]).classes == ((0, 1, 2), (3,), (4, 5))
    assert data.split(blobs(), 3, first_task=1).classes == ((0,), (1, 2, 3), (4, 5))


@pytest.mark.parametrize(
    ("tasks", "first", "message"),
    [
        ([3, 2], None, "make 5, and there are 6"),
        ([6, 0], None, "at least 1, got 0"),
        ([3, 3], 3, "not both"),
        (3, 5, "leaves 1 of 6 classes for 2 more tasks"),
        (1, 5, "leaves 1 of 6 classes for 0 more tasks"),
    ],
)
def test_tasks_that_do_not_use_the_classes_up_are_refused(tasks, first, message):
    with pytest.raises(ValueError, match=message):
        data.split(blobs(), tasks, first_task=first)


def test_pooled_accuracies_weigh_the_tasks_so_far_by_their_examples():
    accuracy = np.array([[0.9, np.nan, 0], [0.8, 0.4, 0], [0.5, 0.2, 1.0]])
    close(metrics.pooled_accuracy(accuracy, [6, 2, 2]), 0.54, 1e-6)
    close(metrics.average_incremental_accuracy(accuracy, [6, 2, 2]), (0.9 + 0.7 + 0.54) / 3, 1e-6)
    close(metrics.pooled_accuracy(accuracy[2:], [6, 2, 2], [[1, 0, 1]]), 0.625, 1e-6)


def test_top_k_is_scikit_learns_and_never_counts_a_masked_class():
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(50, 8)), rng.integers(8, size=50)
    expected = sklearn.metrics.top_k_accuracy_score(labels, logits, k=5)
    close(metrics.top_k_accuracy(jnp.asarray(logits), labels).mean(), expected, 1e-6)
    masked = losses.mask_logits(jnp.zeros((3, 8)), jnp.arange(8) < 2)
    assert metrics.top_k_accuracy(masked, jnp.arange(3)).tolist() == [1, 1, 0]
    assert metrics.top_k_accuracy(masked, jnp.arange(3), 1).tolist() == [1, 0, 0]


@pytest.mark.slow
def test_each_seeds_pooled_accuracy_and_confusions_are_those_of_its_predictions(tmp_path, capsys):
    rng, y = np.random.default_rng(0), np.repeat(np.arange(4), [50, 10, 20, 30])
    x = np.eye(4)[y] + rng.normal(size=(len(y), 4))
    np.savez(tmp_path / "own.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    words = (
        "run --method ncm --tasks 2,1,1 --seeds 3 --set class_order=by-seed --set confusion=true"
    )
    words += f" --set normalize=false --set eval_metrics=top2 --out {tmp_path}/out"
    assert cli.main([*words.split(), "--data", str(tmp_path / "own.npz")]) == 0
    assert "incremental" in capsys.readouterr().out and (tmp_path / "out/confusion.png").exists()
    results = json.loads((tmp_path / "out/results.json").read_text())
    means = np.stack([x[y == c].mean(0) for c in range(4)])
    predicted = sklearn.metrics.pairwise.cosine_similarity(x, means).argmax(1)
    close(results["metrics"]["pooled_accuracy"], [np.mean(predicted == y)] * 3, 1e-6)
    assert len(set(results["metrics"]["average_accuracy"])) > 1
    assert min(results["metrics"]["final_top2"]) > max(results["metrics"]["average_accuracy"])
    for counts, classes in zip(results["confusion"], results["classes_by_seed"], strict=True):
        expected = sklearn.metrics.confusion_matrix(y, predicted, labels=np.concatenate(classes))
        assert counts == expected.tolist()


@pytest.mark.slow
def test_a_member_of_a_stack_pools_by_its_own_sizes():
    dataset = blobs(test=[1, 2, 3, 4, 5, 9])
    streams = [data.split(dataset, 3, class_order=order) for order in ("sorted", "pycil")]
    method = methods.learner(models.identity(6), optax.sgd(0.0), methods.ncm())
    result = jax.vmap(lambda stream: training.train(method, stream, KEY))(data.stack(streams))
    assert result.sizes.tolist() == [list(stream.test.sizes) for stream in streams]


def rates(sizes, **settings):
    """At each step of tasks of these sizes, in batches of 2. The loss has a slope of 1."""
    config = recipes.configure("sgd", optimizer="sgd", learning_rate=1.0, **settings)
    slope = models.from_function(
        lambda key: jnp.zeros(()), lambda w, x: jnp.tile(jnp.array([0, 1e3 + w]), (len(x), 1))
    )
    method, found = compiled(build_method(config, 2, slope)), []
    state = method.init(KEY, data.Spec(np.zeros(1), 2, 2))
    for index, size in enumerate(sizes):
        task = data.Task.from_arrays(np.zeros((size, 1)), np.arange(size) % 2, index)
        state = method.begin_task(state, task, KEY)
        for batch in [*task.batches(KEY, 2)] * 2:
            before = state.params
            state = method.step(state, batch._replace(labels=0 * batch.labels), KEY)[0]
            found.append(before - state.params)
    return np.array(found)


def test_a_cosine_spans_each_task_however_long():
    epochs = np.array([0, 1 / 2, 1, 3 / 2, 0, 2 / 5, 4 / 5, 1, 7 / 5, 9 / 5])
    close(rates([4, 5], lr_schedule="cosine", epochs=2), (1 + np.cos(np.pi * epochs / 2)) / 2, 1e-5)


@pytest.mark.slow
def test_a_step_schedule_drops_after_its_milestones():
    found = rates([4, 2], lr_schedule="step", epochs=2, milestones=1, step_factor=0.2)
    close(found, np.array([1, 1, 0.2, 0.2, 1, 0.2]), 1e-5)
    close(rates([4], lr_schedule="step", steps=4), np.array([1, 1, 0.1, 0.01]), 1e-5)
    with pytest.raises(ValueError, match="In a task of 2 epochs, a milestone .* got 49"):
        rates([4], lr_schedule="step", epochs=2, milestones=[1, 49])


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_decaying_the_move_is_decaying_the_rate():
    stream, schedule = data.split(blobs(), 1), optax.cosine_decay_schedule(1.0, 6)

    def trained(rate, *mechanisms):
        method = methods.learner(
            models.mlp(6, (3,)), optax.adamw(rate, weight_decay=0.1), *mechanisms
        )
        return jax.jit(lambda s: training.train(method, s, KEY, steps=6))(stream).state.params

    decayed = trained(0.1, methods.rate_decay(schedule, unit="steps"))
    close(decayed, trained(lambda step: 0.1 * schedule(step)), 1e-6)
