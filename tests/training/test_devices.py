"""`run`, `sweep` and `shard` on four virtual devices, and with inputs that stay on the host."""

import dataclasses
import functools
import threading

import chex
import jax
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, close

from cljax import data, methods, models, training
from cljax.training import _runner
from cljax.training._parallel.placement import Placement

pytestmark = pytest.mark.usefixtures("x64")
SEEDS = [5, 1, 2, 0]


def combined():
    """With SGD, since Adam would hide a gradient that is off by a factor."""
    mechanisms = methods.ewc(0.3), methods.lwf(), methods.derpp(7, replay_size=5)
    return methods.learner(models.mlp(6, (8,)), optax.sgd(0.1, 0.5), *mechanisms)


def run(dataset, **options):
    stream = data.split(dataset, 3)
    return training.run(
        combined(), stream, SEEDS, epochs=2, batch_size=8, progress=False, **options
    )


@functools.cache
def on_one_device():
    return run(blobs())


def holders(x):
    return {shard.device.id: shard.data.shape for shard in x.addressable_shards}


@pytest.mark.slow
def test_seeds_are_dealt_out_when_they_can_be():
    result = run(blobs(), devices=4)
    close(result, on_one_device())
    assert holders(result.state.params["layers_1"]["kernel"]) == dict.fromkeys(range(4), (1, 4, 8))
    assert Placement(4, None, 3).spread == "batch"


@pytest.mark.slow
def test_the_fisher_anchor_teacher_and_momentum_are_cut_as_the_parameters_are():
    result = run(blobs(), devices=4, spread="params")
    close(result, on_one_device())
    kernels = [x for x in jax.tree.leaves(result.state) if x.shape == (4, 4, 8)]
    assert len(kernels) == 5
    assert all(holders(x) == dict.fromkeys(range(4), (4, 4, 2)) for x in kernels)


@pytest.mark.slow
def test_a_device_does_a_quarter_of_a_steps_and_a_fishers_arithmetic():
    method = methods.learner(models.mlp(2, (32,)), optax.sgd(0.1), methods.ewc())
    task = data.Task.from_arrays(np.ones((512, 64)), np.zeros(512, int))
    state = jax.eval_shape(method.init, KEY, data.Spec(np.ones(64), 2, 1))
    sharded, batch = training.shard(method, 4), task.batch(np.arange(512))
    for name, examples in (("step", batch), ("end_task", task)):
        one, four = (
            jax.jit(getattr(m, name)).lower(state, examples, KEY).compile().cost_analysis()["flops"]
            for m in (method, sharded)
        )
        assert four < 0.3 * one


@pytest.mark.slow
def test_a_sharded_solver_with_batch_statistics_equals_one_devices():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(20, 2, 2, 1)), np.arange(20) % 4
    stream = data.split(data.Dataset(x, y, x, y), 2)
    model = models.convnet(4, (), (4,), activation="tanh", batch_norm=True)
    method = methods.learner(model, optax.sgd(0.1), methods.efc(tol=1e-12), methods.er(5))
    one, four = (
        jax.jit(lambda stream, m=m: training.train(m, stream, KEY, batch_size=6))(stream)
        for m in (method, training.shard(method, 4, params=True))
    )
    close(four.state, one.state, 1e-6)


@pytest.mark.slow
def test_a_sweep_deals_out_runs_that_the_devices_do_not_divide():
    def make(rate):
        return methods.learner(models.mlp(6, ()), optax.sgd(rate))

    stream, grid = data.split(blobs(), 2, validation=0.3), {"rate": [0.0, 0.1, 1.0]}
    one, four = (training.sweep(make, stream, grid, 2, progress=False, devices=n) for n in (1, 4))
    assert [t.settings for t in one] == [t.settings for t in four] and one[0].score > one[2].score
    close([t.result for t in four], [t.result for t in one])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": 5}, "5 devices were asked for, but JAX has 4"),
        ({"devices": 0}, "devices"),
        ({"devices": ["cpu"]}, "a number or different devices"),
        ({"devices": 3, "spread": "seeds"}, "3 devices cannot share 4 seeds"),
        ({"devices": 2, "spread": "weights"}, "spread"),
        ({"spread": "batch"}, "over how many devices"),
    ],
)
def test_a_placement_that_cannot_be_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        run(blobs(), **options)


@pytest.mark.slow
@pytest.mark.parametrize("devices", [None, 4])
def test_a_mapped_file_gives_the_same_run_and_never_moves_whole(devices, tmp_path, monkeypatch):
    dataset, windows, load = blobs(), [], Placement.load
    np.save(tmp_path / "x.npy", dataset.x_train)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    mapped = dataclasses.replace(dataset, x_train=mapped, on_host=None)
    assert all(x.ndim < 3 and x.dtype.kind == "i" for x in jax.tree.leaves(data.split(mapped)))

    monkeypatch.setattr(_runner, "_WINDOW_BYTES", 2 * 4 * 8 * 32)  # two of an epoch's three steps
    monkeypatch.setattr(Placement, "load", lambda *args: windows.append(load(*args)) or windows[-1])
    result = run(mapped, devices=devices, spread=devices and "batch")
    close(result, on_one_device())
    assert sum(map(len, windows)) == 4 * 3 * 2 * 2
    assert set(holders(windows[0]).values()) == {(4, 2, 2, 4) if devices else (1, 2, 8, 4)}


@pytest.mark.slow
def test_inputs_on_the_host_work_under_vmap_and_grad():
    def slopes(dataset):
        def loss(rate):
            method = methods.learner(models.mlp(6, ()), optax.sgd(rate))
            return training.train(method, data.split(dataset, 1), KEY, batch_size=16).info["loss"][
                0
            ]

        return jax.jit(jax.vmap(jax.grad(loss)))(np.array([0.1, 0.2]))

    expected = slopes(blobs())
    assert (abs(expected) > 0.01).all()
    close(slopes(dataclasses.replace(blobs(), on_host=True)), expected)


@pytest.mark.slow
def test_a_hundred_tasks_compile_no_more_often_than_five():
    def compilations(tasks):
        stream, events = data.permuted(blobs(2, features=3), tasks), []
        method = methods.learner(models.mlp(2, ()), optax.sgd(0.1), methods.oewc(0.1))

        def note(event, *args, **kwargs):
            events.append(event)

        jax.monitoring.register_event_duration_secs_listener(note)
        training.run(method, stream, progress=False, on_stage=lambda result: None)
        jax.monitoring.unregister_event_duration_listener(note)
        return events.count("/jax/core/compile/jaxpr_to_mlir_module_duration")

    assert 0 < compilations(5) >= compilations(100) > 0


def test_prefetch_keeps_the_order_and_raises_in_turn():
    buffer = np.zeros(4)

    def batches():
        for i in range(4):
            buffer[:] = i
            yield data.Batch(buffer, np.arange(4))
        raise OSError("unreadable")

    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("i",))
    items = data.prefetch(batches(), sharding=jax.NamedSharding(mesh, jax.P("i")))
    got = [next(items) for _ in range(4)]
    chex.assert_trees_all_equal([b.inputs for b in got], [np.full(4, float(i)) for i in range(4)])
    assert holders(got[0].labels) == dict.fromkeys(range(4), (1,))
    with pytest.raises(OSError, match="unreadable"):
        next(items)


def test_prefetch_works_while_the_caller_does():

    third = threading.Event()

    def batches():
        yield from (0, 1)
        third.set()
        yield 2

    items = data.prefetch(batches(), 2)
    assert next(items) == 0 and third.wait(30)
