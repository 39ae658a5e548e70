"""Runs that stop and go on."""

import collections
import dataclasses
import functools
import os
import resource
import shutil
import signal
import time

import chex
import jax
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import KEY, blobs, close, constant_logits, four_devices, placed

from cljax import data, methods, models, training
from cljax.training import _runner
from cljax.training._checkpoint import orbax_files

STREAM = data.split(blobs(), 2)
MODEL = nn.Sequential([nn.Dense(5), nn.BatchNorm(), nn.Dropout(0.2), nn.Dense(6)])
METHOD = methods.learner(MODEL, optax.adam(0.05), methods.si(), methods.derpp(5))
OPTIONS = {"epochs": 2, "batch_size": 11, "monitor": training.Monitor(every=2), "progress": False}


@pytest.fixture(autouse=True)
def a_step_a_call(monkeypatch):
    monkeypatch.setattr(_runner, "_SECONDS_A_CALL", 0)
    monkeypatch.setattr(_runner, "_WINDOW_BYTES", 1)


def run(stream=STREAM, **options):
    return training.run(METHOD, stream, [3, 1], **OPTIONS | options)


@functools.cache
def unbroken():
    logged = []
    return run(log=lambda *pair: logged.append(pair)), logged


@pytest.mark.slow
def test_the_log_has_each_steps_loss_and_each_stages_accuracies():
    result, logged = unbroken()
    losses = [values["loss"] for values, _ in logged if "loss" in values]
    assert [step for _, step in logged] == [*range(1, 7), 6, *range(7, 13), 12]
    close(np.average(losses[6:], weights=[11, 11, 8] * 2), result.info["loss"][:, 1].mean(), 1e-5)
    close(logged[6][0]["average_accuracy"], result.accuracy[:, 0, 0].mean(), 1e-6)
    close(logged[-1][0]["accuracy/task_1"], result.accuracy[:, 1, 1].mean(), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("on_host", [False, True])
def test_sigterm_saves_within_an_epoch_and_the_run_ends_as_if_unbroken(on_host, tmp_path):
    """Peer fault 16."""
    stream, steps = data.split(dataclasses.replace(blobs(), on_host=on_host), 2), []

    def log(values, step):
        steps.append(step)
        if step == 10:
            os.kill(os.getpid(), signal.SIGTERM)

    checkpoints = training.Checkpoints(tmp_path, every=1e6, config={"about": "this test"})
    with pytest.raises(SystemExit, match="143"):
        run(stream, checkpoints=checkpoints, log=log)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    result = run(stream, checkpoints=checkpoints, log=log)
    assert steps == [step for _, step in unbroken()[1]]  # none twice
    jax.tree.map(np.testing.assert_array_equal, result, unbroken()[0])
    chex.assert_trees_all_equal(checkpoints.restore(METHOD, stream.spec), result.state)


def small(rate=0.1, dataset=None, **options):
    method = methods.learner(constant_logits([0] * 6), optax.sgd(rate, 0.5))
    stream = data.split(dataset or blobs(), 2)
    return training.run(method, stream, progress=False, **options)


@pytest.mark.slow
def test_another_run_is_refused_and_the_same_one_is_not_trained_again(tmp_path):
    first = small(checkpoints=tmp_path / "a")
    close(small(checkpoints=tmp_path / "a", log=pytest.fail).state, first.state, 0)
    for what, change in {
        "method": {"rate": 0.2},
        "data": {"dataset": blobs(seed=1)},
        "steps": {"epochs": 2},
    }.items():
        with pytest.raises(ValueError, match=f"another {what}"):
            small(checkpoints=tmp_path / "a", **change)
    with pytest.raises(ValueError, match=r"At \w+.*, .* has nothing and this run float32"):
        training.Checkpoints(tmp_path / "a").restore(METHOD, STREAM.spec)
    (tmp_path / "mine" / "7").mkdir(parents=True)
    with pytest.raises(ValueError, match="holds 7 and no checkpoint"):
        small(checkpoints=tmp_path / "mine")


@pytest.mark.slow
def test_a_full_disk_and_what_a_kill_leaves_behind_spoil_nothing(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(values, step):
        while step == 2 and not (tmp_path / "0/_CHECKPOINT_METADATA").exists():
            time.sleep(0.01)
        if step == 2:  # Python ignores SIGXFSZ, so each write fails as on a full disk
            resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))

    options = {"checkpoints": training.Checkpoints(tmp_path, every=0, config={}), "epochs": 2}
    expected = small(epochs=2)  # so that nothing is compiled, and cached, under the limit
    try:
        with pytest.raises(OSError, match="The last one is whole"):
            small(log=fill, **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    # As if the process had died while it removed an older checkpoint, or wrote a newer one.
    (tmp_path / "0").rename(tmp_path / "5")
    shutil.copytree(tmp_path / "5" / "state", tmp_path / "4" / "state")
    shutil.copytree(tmp_path / "5", tmp_path / "6.orbax-checkpoint-tmp")
    steps = []
    result = small(log=lambda values, step: steps.append(step), **options)
    assert steps == [2, 2, 3, 4, 4] and len(list(tmp_path.iterdir())) == 2
    chex.assert_trees_all_equal(result, expected)


@pytest.mark.slow
def test_a_task_is_added_to_a_restored_run(tmp_path):
    method = methods.learner(models.mlp(6, ()), optax.adam(0.1), methods.er(30))
    whole = blobs(train=30)
    parts = [
        (whole.x_train[whole.y_train // 2 == t], whole.y_train[whole.y_train // 2 == t])
        for t in range(3)
    ]
    early = data.from_tasks(parts[:2], parts[:2], scenario="class")
    early = early.with_room(num_tasks=3, num_classes=6)
    training.run(method, early, epochs=20, progress=False, checkpoints=tmp_path)
    state = training.Checkpoints(tmp_path).restore(method, early.spec)
    later = data.from_tasks([None, None, parts[2]], parts, scenario="class")
    result = training.run(method, later, epochs=20, progress=False, state=state)
    assert result.initial_accuracy[0, 2] == 0 and (result.initial_accuracy[0, :2] > 0.7).all()
    assert result.accuracy[0, 0, 2] > 0.7
    assert result.state.mechanisms["er"].offered == 20 * 186
    with pytest.raises(ValueError, match="axis of 2 seeds"):
        training.run(method, later, 2, state=state)
    with pytest.raises(ValueError, match="A given state"):
        training.train(method, later, KEY, state=state)


@pytest.mark.slow
def test_one_flipped_bit_in_any_file_is_refused(tmp_path):
    method = methods.learner(models.mlp(6, ()), optax.sgd(0.1))
    training.run(method, STREAM, steps=1, checkpoints=tmp_path, progress=False)
    latest = max(tmp_path.glob("[0-9]*"), key=lambda folder: int(folder.name))
    files = [file for file in latest.rglob("*") if file.is_file() and file.stat().st_size]
    assert len(files) > 5
    for file in files:
        whole = file.read_bytes()
        middle = len(whole) // 2
        file.write_bytes(whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :])
        with pytest.raises(ValueError, match="checksum"):
            training.Checkpoints(tmp_path).restore(method, STREAM.spec)
        file.write_bytes(whole)
    assert training.Checkpoints(tmp_path).restore(method, STREAM.spec).task == 1


def test_a_save_has_the_state_that_the_next_step_overwrites_while_it_is_written(tmp_path):
    state = placed(np.zeros((4, 2**22), "f"), four_devices(), "i") + 1
    step = jax.jit(lambda x: x + 1, donate_argnums=0).lower(state).compile()
    written = orbax_files.start_writing(tmp_path / "0", {"state": {"x": state}}, {"processes": 1})
    for _ in range(3):
        state = step(state)
    assert state[3, -1] == 4
    written()
    assert (orbax_files.read(tmp_path / "0/state", {"x": state}, partial=False)["x"] == 1).all()


def test_an_array_of_many_chunks_is_saved_and_restored_in_other_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(orbax_files, "_CHUNK_BYTES", 2**10)
    x = np.arange(60 * 84, dtype="f").reshape(60, 84)
    by_row, by_column = (placed(x, four_devices(), *axes) for axes in (["i"], [None, "i"]))
    orbax_files.start_writing(tmp_path / "0", {"state": {"x": by_row}}, {"processes": 2})()
    item = tmp_path / "0/state"
    chunks = {file.relative_to(item.parent).as_posix() for file in item.glob("x/c/*/*")}
    assert len(chunks) > 4 and chunks == {*orbax_files.chunks_of(item, "x", by_column)}
    found = orbax_files.read(item, {"x": by_column}, partial=False)["x"]
    assert found.sharding == by_column.sharding and np.array_equal(found, x)


@pytest.mark.parametrize(("name", "added"), [("cbp", "mean"), ("redo", "age")])
def test_a_checkpoint_from_before_a_state_gained_arrays_opens(name, added, tmp_path):
    mechanism = getattr(methods, name)()

    def earlier_init(spec, context):
        def without(own):
            fields = {k: x for k, x in own._asdict().items() if k != added}
            return collections.namedtuple("Earlier", fields)(**fields)

        state = mechanism.init(spec, context)
        return list(map(without, state)) if isinstance(state, list) else without(state)

    then, now = (
        methods.learner(models.mlp(6, (3,)), optax.adam(0.1), own)
        for own in (methods.Mechanism(name, init=earlier_init), mechanism)
    )
    result = training.run(then, STREAM, steps=1, checkpoints=tmp_path, progress=False)
    state = training.Checkpoints(tmp_path).restore(now, STREAM.spec)
    close(state.params, result.state.params)
    close(jax.tree.map(lambda x: x[0], state.mechanisms), now.init(KEY, STREAM.spec).mechanisms)
