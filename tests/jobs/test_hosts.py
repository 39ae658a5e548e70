"""The command as two real processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from helpers import close

from cljax import cli
from cljax.cli import _machine

SMALL = ["--tasks", "2", "--epochs", "1", "--set", "width=8", "--set", "depth=1"]
SMALL += ["--set", "optimizer=sgd", "--set", "per_class=20"]


COMMAND = [Path(__file__).parents[1] / "mock_bucket.py"]


def two_processes(tmp_path, *words, out="out", meanwhile=lambda processes: None, program=COMMAND):
    """Each has two devices and a folder of its own. Gives their statuses and what they said."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    env["XLA_FLAGS"] = env["XLA_FLAGS"].replace("device_count=4", "device_count=2")
    env["JAX_COMPILATION_CACHE_DIR"] = jax.config.jax_compilation_cache_dir
    env |= {"JAX_PLATFORMS": "cpu", "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    for name in ("0", "1", "bucket"):
        (tmp_path / name).mkdir(exist_ok=True)
    processes = [
        subprocess.Popen(
            [sys.executable, *program, *words, "--out", out]
            + ["--distributed", f"127.0.0.1:{port},2,{i}"],
            env=env | {"MOCK_BUCKETS": str(tmp_path), "TMPDIR": str(tmp_path / str(i))},
            cwd=tmp_path / str(i),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for i in range(2)
    ]
    try:
        meanwhile(processes)
        said = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [process.returncode for process in processes], said


@pytest.mark.slow
def test_two_processes_with_only_a_bucket_stop_together_resume_and_equal_one(tmp_path):
    words = ["run", "--method", "ewc", "--set", "strength=1", "--set", "learning_rate=0.1", *SMALL]
    spread = [*words, "--spread", "params", "--set", "on_host=true"]

    def terminate(processes):
        while processes[1].poll() is None and not list(tmp_path.glob("bucket/run/checkpoint/0*")):
            time.sleep(0.005)
        processes[1].terminate()

    stopping = [*spread, "--checkpoint-every", "0"]
    statuses, said = two_processes(tmp_path, *stopping, out="s3://bucket/run", meanwhile=terminate)
    assert statuses == [143, 143], said
    statuses, said = two_processes(tmp_path, *spread, out="s3://bucket/run")
    assert not list(tmp_path.glob("[01]/*"))
    assert statuses == [0, 0] and " 0/8" not in said[0], said
    assert "Results and plot" in said[0] and "ewc" not in said[1]
    assert cli.main([*words, "--out", str(tmp_path / "alone")]) == 0
    folders = "bucket/run", "alone"
    two, one = (json.loads((tmp_path / f / "results.json").read_text()) for f in folders)
    assert two["placement"] == {"devices": 4, "processes": 2, "spread": "params"}
    close([two["accuracy"], two["info"]], [one["accuracy"], one["info"]], 1e-5)


KILLED_IN_A_SAVE = f"""
import os, runpy, signal, sys, time
from cljax.training._checkpoint import folders

copy = folders._copy

def dying(source, target):
    place = target.as_posix().partition("/checkpoint/")[2]
    if place.startswith("2/") and place.endswith("checksums-1.json"):
        while not os.path.exists("../bucket/run/checkpoint/2/" + folders.METADATA):
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)
    copy(source, target)

folders._copy = dying
runpy.run_path({str(COMMAND[0])!r}, run_name="__main__")
"""


@pytest.mark.slow
def test_two_processes_killed_in_a_save_resume_on_another_mesh_and_end_as_one(tmp_path):
    words = ["run", "--method", "ewc", "--set", "strength=1", "--set", "learning_rate=0.1", *SMALL]
    words += ["--set", "confusion=true"]

    def kill_the_other(processes):
        processes[1].wait(300)
        processes[0].kill()

    first = [*words, "--mesh", "data=2,model=2", "--checkpoint-every", "0", "--set", "on_host=true"]
    options = {"meanwhile": kill_the_other, "program": ["-c", KILLED_IN_A_SAVE]}
    statuses, said = two_processes(tmp_path, *first, out="s3://bucket/run", **options)
    saved = tmp_path / "bucket/run/checkpoint"
    assert statuses[1] == -signal.SIGKILL and (saved / "2/checksums.json").exists(), said
    lists = [json.loads(file.read_text()) for file in saved.glob("1/checksums*")]
    kernels = [{name for name in own if "params:layers_1:kernel/c/" in name} for own in lists]
    assert [len(own) for own in kernels] == [2, 2] and not kernels[0] & kernels[1]
    by_orbax = ocp.PyTreeCheckpointer().restore(
        saved / "1/state",
        {"params:layers_1:kernel": 0},
        restore_args={"params:layers_1:kernel": ocp.RestoreArgs(restore_type=np.ndarray)},
        partial_restore=True,
    )
    assert by_orbax["params:layers_1:kernel"].shape == (1, 64, 8)

    second = [*words, "--mesh", "data=1,model=4", "--set", "on_host=true"]
    statuses, said = two_processes(tmp_path, *second, out="s3://bucket/run")
    assert statuses == [0, 0] and " 0/8" not in said[0], said
    assert cli.main([*words, "--out", str(tmp_path / "alone")]) == 0
    folders = "bucket/run", "alone"
    two, one = (json.loads((tmp_path / f / "results.json").read_text()) for f in folders)
    assert two["placement"]["mesh"] == {"data": 1, "model": 4}
    assert two["confusion"] == one["confusion"]
    close([two["accuracy"], two["info"]], [one["accuracy"], one["info"]], 1e-5)


OWN_ROWS = """
import sys
import numpy as np, optax
from cljax import data, methods, models, training

where, count, index = sys.argv[-1].split(",")
training.join_hosts(where, int(count), int(index))

class Source:
    def __init__(self):
        self.rows = []

    def __len__(self):
        return 64

    def __getitem__(self, row):
        self.rows.append(row)
        return np.full(4, row % 2, "f"), row % 2

train, test = Source(), Source()
stream = data.from_tasks([train], [test])
scanned = len(set(train.rows))
train.rows, test.rows = [], []
method = methods.learner(models.mlp(2, ()), optax.sgd(1.0))
result = training.run(method, stream, batch_size=8, mesh="data=2,model=2", progress=False)
print("read", scanned, len(set(train.rows)), len(set(test.rows)), result.accuracy.item())
"""


@pytest.mark.slow
def test_each_process_reads_only_its_own_rows_of_a_source(tmp_path):
    statuses, said = two_processes(tmp_path, program=["-c", OWN_ROWS])
    assert statuses == [0, 0], said
    # Each also reads the first record, for its shape.
    assert "read 32 32 32 1.0" in said[0] and "read 33 32 32 1.0" in said[1], said


@pytest.mark.slow
def test_two_processes_share_a_sweep(tmp_path):
    grid = "learning_rate=0,0.01,0.3"
    statuses, said = two_processes(tmp_path, "sweep", "--method", "sgd", "--grid", grid, *SMALL)
    assert statuses == [0, 0], said
    trials = json.loads((tmp_path / "0/out/sweep.json").read_text())["trials"]
    assert len({trial["score"] for trial in trials}) == 3 and not (tmp_path / "1/out").exists()


@pytest.mark.slow
def test_a_refusal_of_the_first_process_stops_the_second(tmp_path):
    (tmp_path / "0/out").mkdir(parents=True)
    (tmp_path / "0/out/results.json").write_text("mine")
    statuses, said = two_processes(tmp_path, "run", "--method", "sgd", *SMALL)
    assert statuses == [2, 2] and "is not cljax's" in said[0] and "Another process" in said[1]


FROM_PYTHON = """
import os, signal, sys, time
import optax
from cljax import data, methods, models, training
from cljax.training._checkpoint.store import Store

where, count, index = sys.argv[-1].split(",")
devices = training.join_hosts(where, int(count), int(index))
save = Store.save

def signalled(self, position, items):
    if position.stage == 2 and index == "1":
        os.kill(os.getpid(), signal.SIGTERM)
    save(self, position, items)

Store.save = signalled
method = methods.learner(models.mlp(10, ()), optax.sgd(0.1))
stream = data.split(data.load("digits"), 2)
try:
    training.run(method, stream, steps=1, devices=devices, checkpoints=sys.argv[-3])
except SystemExit as stop:
    print("stopped with", stop.code, flush=True)
    # A process that died at once could cut off the other's last collective.
    os.mkdir(f"../stopped-{index}")
    while not os.path.exists(f"../stopped-{1 - int(index)}"):
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(20)
"""


@pytest.mark.slow
def test_from_python_all_agree_on_a_signal_in_the_last_save_and_none_is_swallowed(tmp_path):
    shared = str(tmp_path / "shared")
    statuses, said = two_processes(tmp_path, out=shared, program=["-c", FROM_PYTHON])
    assert all("stopped with 143" in text for text in said), said
    assert statuses == [-signal.SIGTERM] * 2


def test_a_process_takes_its_own_devices_and_no_cache_that_others_lack(monkeypatch):
    calls, updates = [], {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **k: calls.append(a))
    monkeypatch.setattr(jax.config, "update", updates.__setitem__)
    unset = jax.config.values | {"jax_compilation_cache_dir": None}
    monkeypatch.setattr(type(jax.config), "values", unset)
    _machine.set_up(
        cli.parse(["run", "--distributed", "127.0.0.1:1,2,1", "--local-devices", "2,3"])
    )
    assert calls == [("127.0.0.1:1", 2, 1, [2, 3])]
    assert updates == {"jax_enable_preemption_service": False}
    _machine.set_up(cli.parse(["run"]))
    assert "jax_compilation_cache_dir" in updates


@pytest.mark.parametrize("where", ["127.0.0.1:1", "127.0.0.1:1,2,2", "127.0.0.1,2,0"])
def test_a_malformed_cluster_is_refused(where, capsys):
    assert cli.main(["run", "--distributed", where]) == 2
    assert "HOST:PORT,N,I" in capsys.readouterr().err
