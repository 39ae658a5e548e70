"""The command as two real processes on loopback."""

import json
import os
import socket
import subprocess
import sys
import time

import jax
import pytest
from helpers import close

from cljax import cli

SMALL = ["--tasks", "2", "--epochs", "1", "--set", "width=8", "--set", "depth=1"]
SMALL += ["--set", "optimizer=sgd", "--set", "per_class=20"]


def two_processes(tmp_path, *words, shared=False, meanwhile=lambda processes: None):
    """Each has two devices and a folder of its own. Gives their statuses and what they said."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    env["XLA_FLAGS"] = env["XLA_FLAGS"].replace("device_count=4", "device_count=2")
    env["JAX_COMPILATION_CACHE_DIR"] = jax.config.jax_compilation_cache_dir
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "cljax", *words, "--distributed", f"127.0.0.1:{port},2,{i}"]
            + ["--out", tmp_path / str(0 if shared else i)],
            env=env | {"JAX_PLATFORMS": "cpu", "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"},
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
def test_two_processes_save_together_on_sigterm_to_one_resume_and_equal_one(tmp_path):
    words = ["run", "--method", "ewc", "--set", "strength=1", "--set", "learning_rate=0.1", *SMALL]
    spread = [*words, "--spread", "params", "--set", "on_host=true"]

    def terminate(processes):
        while processes[1].poll() is None and not list(tmp_path.glob("0/checkpoint/0*")):
            time.sleep(0.005)
        processes[1].terminate()

    stopping = [*spread, "--checkpoint-every", "0"]
    statuses, said = two_processes(tmp_path, *stopping, shared=True, meanwhile=terminate)
    assert statuses == [143, 143], said
    statuses, said = two_processes(tmp_path, *spread, shared=True)
    assert statuses == [0, 0] and " 0/8" not in said[0], said
    assert "Results and plot" in said[0] and "ewc" not in said[1]
    assert cli.main([*words, "--out", str(tmp_path / "alone")]) == 0
    two, one = (json.loads((tmp_path / f / "results.json").read_text()) for f in ("0", "alone"))
    assert two["placement"] == {"devices": 4, "processes": 2, "spread": "params"}
    close([two["accuracy"], two["info"]], [one["accuracy"], one["info"]], 1e-5)


@pytest.mark.slow
def test_two_processes_share_a_sweep(tmp_path):
    grid = "learning_rate=0,0.01,0.3"
    statuses, said = two_processes(tmp_path, "sweep", "--method", "sgd", "--grid", grid, *SMALL)
    assert statuses == [0, 0], said
    trials = json.loads((tmp_path / "0" / "sweep.json").read_text())["trials"]
    assert len({trial["score"] for trial in trials}) == 3 and not (tmp_path / "1").exists()


@pytest.mark.slow
def test_a_refusal_of_the_first_process_stops_the_second(tmp_path):
    (tmp_path / "0").mkdir()
    (tmp_path / "0" / "results.json").write_text("mine")
    statuses, said = two_processes(tmp_path, "run", "--method", "sgd", *SMALL)
    assert statuses == [2, 2] and "is not cljax's" in said[0] and "Another process" in said[1]


@pytest.mark.parametrize("where", ["127.0.0.1:1", "127.0.0.1:1,2,2", "127.0.0.1,2,0"])
def test_a_malformed_cluster_is_refused(where, capsys):
    assert cli.main(["run", "--distributed", where]) == 2
    assert "HOST:PORT,N,I" in capsys.readouterr().err
