"""Evaluation that is limited, and the signs of lost plasticity."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.stats
from helpers import KEY, blobs, close, started

from cljax import InputError, data, methods, models, training
from cljax.training._memory import size_of

METHOD = methods.learner(models.mlp(6, ()), optax.sgd(0.3))
STREAM = data.permuted(blobs(dtype=np.float32), 5)


@pytest.fixture(scope="module")
def whole():
    return training.train(METHOD, STREAM, KEY, batch_size=16, monitor=training.Monitor(every=2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "rows"), [({"eval_tasks": "current"}, [4]), ({"eval_stages": 2}, [1, 3, 4])]
)
def test_a_limited_evaluation_is_a_part_of_the_whole_matrix(whole, limit, rows):
    pure = training.train(METHOD, STREAM, KEY, batch_size=16, **limit)
    driven = training.run(METHOD, STREAM, batch_size=16, progress=False, **limit)
    for result in (pure, jax.tree.map(lambda x: x[0], driven)):
        assert list(result.evaluated) == rows
        close(result.accuracy, np.asarray(whole.accuracy)[rows], 1e-6)
        close(result.learning_accuracy, np.diagonal(whole.accuracy), 1e-6)
        found = result.metrics
        close(found.pop("learning_accuracy"), np.diagonal(whole.accuracy).mean(), 1e-6)
        names = "average_accuracy", "pooled_accuracy", "backward_transfer"
        close(found, {name: whole.metrics[name] for name in names}, 1e-6)


@pytest.mark.slow
def test_its_curve_follows_the_current_task_and_has_no_gaps(whole):
    options = {"batch_size": 16, "eval_tasks": "current", "monitor": training.Monitor(every=2)}
    curves = training.train(METHOD, STREAM, KEY, **options).curves
    own = np.asarray(whole.curves.accuracy)[np.arange(len(curves.steps)), curves.stages]
    close(curves.accuracy[:, 0], own, 1e-6)
    assert curves.metrics() == {} and not curves.gap_places and not curves.gaps().height.size
    with pytest.raises(InputError, match="Add eval_tasks=current"):
        training.train(METHOD, STREAM, KEY, eval_stages=2, monitor=training.Monitor())


@pytest.mark.slow
def test_a_stage_of_several_tasks_has_their_mean_and_a_failure_spoils_what_follows():
    stream = STREAM.reschedule([0, [1, 2]])
    result = training.train(METHOD, stream, KEY, eval_tasks="current")
    close(result.learning_accuracy[1], result.accuracy[0, 1:3].mean(), 1e-6)
    close(result.metrics["average_accuracy"], result.accuracy[0, :3].mean(), 1e-6)
    assert "backward_transfer" not in result.metrics
    wild = methods.learner(models.mlp(6, (4,)), optax.sgd(1e30))
    result = training.train(wild, stream, KEY, batch_size=8, eval_tasks="current", eval_online=True)
    assert np.isnan(list(result.metrics.values())).all()


def test_a_result_grows_in_proportion_to_the_tasks():
    def size(tasks, **limit):
        stream = data.permuted(blobs(), tasks)
        result = jax.eval_shape(lambda: training.train(METHOD, stream, KEY, **limit))
        return size_of(result) + np.size(result.trained)

    limit = {"eval_tasks": "current", "monitor": training.Monitor()}
    assert size(300, **limit) < 10 * size(30, **limit) and size(300) > 50 * size(30)


def test_the_signs_of_lost_plasticity_are_numpys():
    model, x = models.mlp(2, (3, 5)), np.random.default_rng(0).normal(size=(40, 1)).astype("f")
    state = started(methods.learner(model, optax.sgd(0.1)), 2)
    first, second, head = (state.params[f"layers_{i}"] for i in (1, 3, 5))
    first["bias"], second["bias"] = jnp.array([-99.0, 1, 1]), jnp.array([-99.0, -99, 2, 2, 2])
    h = np.maximum(x[::2] @ first["kernel"] + first["bias"][None], 0)
    h = np.maximum(h @ second["kernel"] + second["bias"][None], 0)
    weights = np.concatenate([np.ravel(layer["kernel"]) for layer in (first, second, head)])
    expected = {"dead_units": 3 / 8, "weight_size": abs(weights).mean()}
    expected["effective_rank"] = np.exp(scipy.stats.entropy(np.linalg.svd(h, compute_uv=False)))
    task = data.Task.from_arrays(x, np.zeros(40, int))
    close(jax.jit(training.plasticity(model, 20))(state, task), expected, 1e-4)


def test_a_diagnosis_is_made_before_its_stage_trains(whole):
    def diagnose(state, task):
        return {"before": training.evaluate(METHOD, state, STREAM)[task.index]}

    before = training.train(METHOD, STREAM, KEY, batch_size=16, diagnose=diagnose).info["before"]
    close(before, np.array([whole.initial_accuracy[0], *np.diagonal(whole.accuracy, 1)]), 1e-6)
