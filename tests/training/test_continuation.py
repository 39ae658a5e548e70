"""A state that goes on with another stream keeps each name's output."""

import functools

import jax
import numpy as np
import optax
import pytest
from helpers import KEY

from cljax import InputError, data, methods, models, training

PLACES = {"cat": (9, 0), "dog": (0, 9), "aeroplane": (-9, 0), "ship": (0, -9)}
SHORT = {"steps": 40, "batch_size": 8, "progress": False}


def stream_of(*names, **options):
    rng, y = np.random.default_rng(0), np.repeat(names, 20)
    x = np.array([PLACES[name] for name in y]) + rng.normal(size=(len(y), 2))
    return data.split(data.Dataset(x.astype("f"), y), options.pop("tasks", 1), **options)


def replay(classes, mechanism=methods.retrain):
    return methods.learner(models.mlp(classes, (16,)), optax.adam(0.03), mechanism(16))


@functools.cache
def pets():
    return training.run(replay(2), stream_of("cat", "dog"), 2, **SHORT).state


def first_seed(state):
    return jax.tree.map(lambda x: x[0], state)


def test_a_second_folders_classes_get_their_own_outputs_and_their_own_task():
    result = training.run(replay(4), stream_of("aeroplane", "ship"), 2, state=pets(), **SHORT)
    assert methods.outputs_of(result.state, list(PLACES)) == [0, 1, 2, 3]
    state = first_seed(result.state)
    assert replay(4).predict(state, np.array([*PLACES.values()], "f")).argmax(1).tolist() == [
        *range(4)
    ]
    # Had the task kept the number 0, it would have replaced the pets in the buffer.
    assert set(state.mechanisms["memory"].examples.labels.tolist()) == {0, 1, 2, 3}
    everything = stream_of(*PLACES, tasks=2)  # in which aeroplanes come first
    assert training.evaluate(replay(4), state, everything).tolist() == [1, 1]
    assert np.array_equal(training.confusion_matrix(replay(4), state, everything), 4 * np.eye(4))


def test_a_class_that_comes_back_in_another_place_keeps_its_output():
    later = stream_of("aeroplane", "dog", "cat", class_order=["dog", "aeroplane", "cat"])
    options = {"steps": 40, "batch_size": 8, "state": first_seed(pets())}
    result = training.train(replay(3), later, KEY, **options)
    assert methods.outputs_of(result.state, ["cat", "dog", "aeroplane", "ship"]) == [0, 1, 2, None]
    assert result.accuracy.tolist() == [[1]]


def test_in_task_il_a_new_task_gets_a_head_of_its_own():
    state = training.run(replay(2), stream_of("cat", "dog", scenario="task"), **SHORT).state
    later = stream_of("aeroplane", "ship", scenario="task")
    result = training.run(replay(4), later, state=state, eval_online=True, **SHORT)
    assert result.state.classes.table[0].tolist() == [[1, 1, 0, 0], [0, 0, 1, 1]]
    assert result.accuracy.item() == 1
    assert result.metrics["online_accuracy"] > 0  # among the pets' outputs, none would be right


def test_a_model_without_room_for_the_new_names_is_refused():
    with pytest.raises(InputError, match="need 4 outputs, and the model has 2"):
        training.run(replay(2), stream_of("aeroplane", "ship"), 2, state=pets(), **SHORT)


def test_under_a_trace_a_stream_that_contradicts_the_names_fails():
    @jax.jit
    def outcome(state, stream):
        result = training.train(replay(2), stream, KEY, steps=1, state=state)
        return result.failure.stage, training.evaluate(replay(2), state, stream)[0]

    assert outcome(first_seed(pets()), stream_of("cat", "dog")) == (-1, 1)
    stage, accuracy = outcome(first_seed(pets()), stream_of("aeroplane", "ship"))
    assert stage == 0 and np.isnan(accuracy)


def test_names_outlive_a_checkpoint_and_bind_only_what_was_learnt(tmp_path):
    stream = stream_of("cat", "dog", "ship", tasks=[2, 1]).reschedule([0])
    training.run(replay(3), stream, checkpoints=tmp_path, **SHORT)
    state = training.Checkpoints(tmp_path).restore(replay(3), stream.spec)
    assert methods.outputs_of(state, ["dog", "ship"]) == [1, None]
    result = training.run(replay(3), stream_of("aeroplane"), state=state, **SHORT)
    assert methods.outputs_of(result.state, ["dog", "aeroplane"]) == [1, 2]


def in_each_order():
    return [stream_of("cat", "dog", class_order=x) for x in (["cat", "dog"], ["dog", "cat"])]


def test_seeds_with_their_own_class_orders_each_keep_their_names():
    state = training.run(replay(2), in_each_order(), 2, **SHORT).state
    state = training.run(replay(2), in_each_order(), 2, state=state, **SHORT).state
    grown = training.run(replay(4), stream_of("aeroplane", "ship"), 2, state=state, **SHORT).state
    for seed, outputs in enumerate([[0, 1, 2, 3], [1, 0, 2, 3]]):
        own = jax.tree.map(lambda x, seed=seed: x[seed], grown)
        assert methods.outputs_of(own, list(PLACES)) == outputs
        assert (
            replay(4).predict(own, np.array([*PLACES.values()], "f")).argmax(1).tolist() == outputs
        )
    with pytest.raises(InputError, match="one seed at a time"):
        training.run(replay(2), stream_of("cat"), 2, state=state, **SHORT)


def test_only_the_member_of_a_stack_that_contradicts_the_names_fails():
    def failed_in(stream):
        return training.train(replay(2), stream, KEY, steps=1, state=state).failure.stage

    state = first_seed(pets())
    assert jax.vmap(failed_in)(data.stack(in_each_order())).tolist() == [-1, 0]
