import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import KEY, blobs, close, constant_logits, four_devices
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from cljax import data, methods, models, training
from cljax.methods import Mechanism
from cljax.training import _runner


def recorder(rows):
    """Counts how often each example is trained on, and notes each step's number of new ones."""

    def init(spec, context):
        return {"uses": jnp.zeros(rows, int), "sizes": jnp.zeros(12, int), "steps": jnp.array(0)}

    def observe(state, step):
        batch = step.batch
        uses = state["uses"].at[batch.inputs[:, 0].astype(int)].add(batch.mask)
        sizes = state["sizes"].at[state["steps"]].set(batch.mask.sum())
        return {"uses": uses, "sizes": sizes, "steps": state["steps"] + 1}

    return Mechanism("recorder", init=init, observe=observe)


def numbered(*sizes):
    y = np.repeat(np.arange(len(sizes)), sizes)
    x = np.arange(len(y), dtype=np.float32)[:, None]
    return data.split(data.Dataset(x, y, x, y), len(sizes))


def train_one(method, stream, **options):
    return jax.jit(lambda stream: training.train(method, stream, KEY, **options))(stream)


def run_one(method, stream, **options):
    return jax.tree.map(lambda x: x[0], training.run(method, stream, progress=False, **options))


@pytest.mark.slow
@pytest.mark.parametrize(("drive", "buffer_size"), [(train_one, 5), (run_one, 1000)])
def test_an_epoch_is_the_tasks_examples_once_each_whatever_the_buffer(drive, buffer_size):
    """Peer fault 12. The first task fills the buffer."""
    mechanisms = methods.er(buffer_size), recorder(1025)
    stream = numbered(1000, 25)

    def forget_the_count(state, task, context):
        return mechanisms[1].init(None, None), context.params

    counting = mechanisms[1]._replace(begin_task=forget_the_count)
    method = methods.learner(constant_logits([0, 0]), optax.sgd(0.1), mechanisms[0], counting)
    state = drive(method, stream, batch_size=10).state.mechanisms
    assert state["er"].examples.mask.all()
    assert (
        state["recorder"]["sizes"][:4].tolist() == [10, 10, 5, 0]
        and state["recorder"]["steps"] == 3
    )
    assert state["recorder"]["uses"].tolist() == [0] * 1000 + [1] * 25


@pytest.mark.parametrize("drive", [train_one, run_one])
def test_a_number_of_steps_wraps_around_short_tasks_and_stops_within_long_ones(drive):
    method = methods.learner(constant_logits([0, 0]), optax.sgd(0.1), recorder(106))
    seen = drive(method, numbered(6, 100), steps=5, batch_size=4).state.mechanisms["recorder"]
    assert seen["sizes"].tolist() == [4, 2, 4, 2, 4] + [4] * 5 + [0, 0]
    assert sorted(seen["uses"][:6].tolist()) == [2, 2, 3, 3, 3, 3] and seen["uses"][6:].max() == 1


@pytest.mark.slow
def test_run_equals_train_for_each_seed_however_it_is_driven(x64):
    stream = data.split(blobs(), 3, validation=0.3).reschedule([0, 1, 0, 2])
    method = methods.learner(models.mlp(6, (5,)), optax.adam(0.05), methods.derpp(5))
    options = {"epochs": 2, "batch_size": 7, "evaluate_on": "validation"}
    options["monitor"] = training.Monitor(every=3, future=True, record=lambda state: state.params)
    keys = jnp.stack([jax.random.key(3), jax.random.key(0)])
    expected = jax.jit(jax.vmap(lambda key: training.train(method, stream, key, **options)))(keys)
    assert (expected.accuracy[0] != expected.accuracy[1]).any()
    close(
        training.run(method, stream, [3, 0], progress=False, scan=False, **options), expected, 1e-6
    )
    options |= {"memory": 2**30, "progress": False}  # seeds under vmap
    close(training.run(method, stream, [3, 0], **options), expected, 1e-6)


class Noisy(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=True)(nn.Dense(5)(x))
        return nn.Dense(6)(nn.Dropout(0.3, deterministic=not train)(x))


@pytest.mark.slow
def test_evaluating_during_training_changes_nothing(monkeypatch):
    """Peer fault 4, and the same for the length of `run`'s calls."""
    stream = data.split(blobs(), 2)
    method = methods.learner(
        Noisy(), optax.adam(0.01), methods.derpp(4), methods.freeze("BatchNorm_0")
    )
    states = []
    for every, seconds in ((None, 1e6), (4, 0), (1, 1e6)):
        monkeypatch.setattr(_runner, "_SECONDS_A_CALL", seconds)
        monitor = every and training.Monitor(every=every)
        states.append(run_one(method, stream, steps=6, batch_size=5, monitor=monitor).state)
    chex.assert_trees_all_equal(*states)
    chex.assert_trees_all_equal(states[2].model_state, method.init(KEY, stream.spec).model_state)


@pytest.mark.parametrize("drive", [train_one, run_one])
def test_a_batch_that_grows_with_incremental_joint_training(drive):
    method = methods.learner(constant_logits([0, 0, 0]), optax.sgd(0.1), recorder(15))
    stream = numbered(4, 5, 6).cumulative()
    assert stream.schedule == ((0,), (0, 1), (0, 1, 2))
    seen = drive(method, stream, batch_size=[2, 4, 4]).state.mechanisms["recorder"]
    assert seen["sizes"].tolist() == [2, 2, 4, 4, 1, 4, 4, 4, 3, 0, 0, 0]
    assert seen["uses"].tolist() == [3] * 4 + [2] * 5 + [1] * 6


@pytest.mark.parametrize(
    ("scenario", "logits", "expected"),
    [
        ("class", np.eye(4)[[0, 1, 2, 0]], [1, 0.5]),
        ("class", [[1, 0, 2, 0]] * 4, [0, 0.5]),
        ("task", [[1, 0, 2, 0]] * 4, [0.5, 0.5]),
    ],
)
def test_accuracy_by_task(scenario, logits, expected):
    """Peer faults 9 and 15."""
    x, y = np.eye(4, dtype=np.float32), np.arange(4)
    stream = data.split(data.Dataset(x, y, x, y), 2, scenario=scenario)
    model = models.from_function(lambda key: jnp.array(logits, float), lambda w, x: x @ w)
    result = train_one(methods.learner(model, optax.sgd(0.0)), stream)
    assert result.accuracy[-1].tolist() == expected
    assert result.metrics["forward_transfer"] == 0


def test_accuracy_counts_every_example_once_across_chunks():
    x, y = np.zeros((1101, 1), np.float32), (np.arange(1101) < 401).astype(int)
    stream = data.split(data.Dataset(x, y, x, y), 1)
    result = train_one(methods.learner(constant_logits([0, 1]), optax.sgd(0.0)), stream)
    close(result.accuracy[0, 0], 401 / 1101, 1e-6)


def spoiled_after(steps, seed):
    """A method whose parameters turn NaN after so many steps, for one seed."""

    def correct(left, step):
        return left - 1, jnp.where(left == 1, jnp.nan, step.params)

    spoil = Mechanism("spoil", init=lambda spec, context: jnp.array(-1), correct=correct)
    method = methods.learner(constant_logits([0, 0, 0]), optax.sgd(0.1), spoil)

    def init(key, spec):
        chosen = key == jax.random.fold_in(jax.random.key(seed), 0)
        return method.init(key, spec)._replace(mechanisms={"spoil": jnp.where(chosen, steps, -1)})

    return method._replace(init=init)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps", "where", "message"),
    [
        (5, (1, 2), "loss at step 2 of task 1"),
        (6, (1, 3), "output after step 2, the last, of task 1"),
    ],
)
def test_a_nan_stops_the_run_and_what_was_finished_is_kept(steps, where, message):
    method, stream = spoiled_after(steps, 7), numbered(3, 3, 3)
    options = {"batch_size": 1, "monitor": training.Monitor(every=1)}
    with pytest.raises(training.DivergenceError, match=f"seed 7, the {message}") as caught:
        training.run(method, stream, [4, 7], progress=False, **options)
    kept = caught.value.result
    assert np.isnan(kept.accuracy).any(2).tolist() == [[False, True, True]] * 2
    assert np.isfinite(kept.state.params).all()
    assert np.transpose(kept.failure).tolist() == [[-1, -1], list(where)]

    pure = jax.jit(lambda: training.train(method, stream, jax.random.key(7), **options))()
    assert tuple(pure.failure) == where
    np.testing.assert_array_equal(pure.accuracy, kept.accuracy[1])
    np.testing.assert_array_equal(pure.curves.accuracy, kept.curves.accuracy[1])
    assert np.isfinite(pure.curves.accuracy[:, 0]).tolist() == [True] * steps + [False] * (
        10 - steps
    )


@pytest.mark.slow
def test_a_step_under_jit_with_a_sharded_batch_equals_one_device(x64):
    stream = data.split(blobs(), 1)
    method = methods.learner(Noisy(), optax.sgd(0.1), methods.derpp(5), methods.si())
    state = train_one(method, stream).state
    batch = stream.train[0].batch(jnp.arange(55, 63))
    sharded = jax.device_put(batch, NamedSharding(four_devices(), P("i")))
    step = jax.jit(method.step)
    close(step(state, sharded, KEY), step(state, batch, KEY))


@pytest.mark.slow
def test_dropout_does_not_depend_on_the_devices(x64):
    stream = data.split(blobs(), 1)
    model = nn.Sequential([nn.Dense(5), nn.Dropout(0.5), nn.Dense(6)])
    method = methods.learner(model, optax.sgd(0.1), methods.er(9, replay_size=6))
    state, batch = train_one(method, stream).state, stream.train[0].batch(jnp.arange(55, 63))
    sharded = jax.shard_map(
        lambda *args: method.step(*args, axis_name="i"),
        mesh=four_devices(),
        in_specs=(P(), P("i"), P()),
        out_specs=P(),
    )
    close(jax.jit(sharded)(state, batch, KEY), jax.jit(method.step)(state, batch, KEY))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 1, "steps": 1}, "not both"),
        ({"epochs": 0}, "epochs"),
        ({"batch_size": 0.5}, "batch_size"),
        ({"batch_size": [1, 2]}, "each of the 1 stages"),
        ({"monitor": 5}, "training.Monitor"),
        ({"evaluate_on": "validation"}, "no validation split"),
        ({"seeds": [1, 1]}, "different"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        training.run(methods.learner(constant_logits([0]), optax.sgd(0.1)), numbered(2), **options)


def test_a_state_too_large_for_the_device_is_refused_before_it_is_made():
    method = methods.learner(models.mlp(6, (10**7, 10**7)), optax.sgd(0.1))
    with pytest.raises(ValueError, match="Training this state would take"):
        training.run(method, data.split(blobs(), 2))
