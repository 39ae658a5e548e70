"""A user's data through the command: killed, resumed, repeated and reported."""

import csv
import json
import os
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from helpers import blobs, close

from cljax import cli

NAME = "=a_b|<i>50%&{$x$}.npz"
FLAGS = ["--method", "er", "--tasks", "2", "--seeds", "2", "--epochs", "20", "--set", "depth=1"]
FLAGS += ["--set", "eval_every=5", "--set", "learning_rate=0.01"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Three named classes of raw measurements, smaller than a batch, and one unbroken run."""
    home, dataset = tmp_path_factory.mktemp("own"), blobs(3, train=12)
    np.savez(home / NAME, x=500 + 100 * dataset.x_train, y=np.array([*"cab"])[dataset.y_train])
    assert cli.main(command(home, "whole")) == 0
    return home


def command(home, out, *more):
    return ["run", "--data", str(home / NAME), *FLAGS, "--out", str(home / out), *more]


def read(path):
    results = json.loads((path / "results.json").read_text())
    return results | {"seconds": None}


@pytest.mark.slow
def test_it_learns_and_says_what_it_ran_on(home):
    results = read(home / "whole")
    assert results["classes"] == [["a", "b"], ["c"]] and len(results["data_checksum"]) == 64
    assert min(results["metrics"]["average_accuracy"]) > 0.7
    assert results["versions"]["jax"] == jax.__version__ and results["device"] == "cpu"


@pytest.mark.slow
def test_after_sigkill_the_same_command_ends_bit_for_bit_as_an_unbroken_run(home, capsys):
    words = command(home, "killed", "--checkpoint-every", "0")
    env = os.environ | {"JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir}
    with subprocess.Popen([sys.executable, "-m", "cljax", *words], env=env) as process:
        while process.poll() is None and not list(home.glob("killed/checkpoint/.saving-0/[3-9]*")):
            time.sleep(0.005)
        process.kill()  # while it writes
    assert process.returncode == -signal.SIGKILL
    assert cli.main([*words, "--set", "strength=0.5"]) == 2
    assert "checkpoint holds a run with another strength" in capsys.readouterr().err
    assert cli.main(command(home, "killed")) == 0
    assert " 0/40" not in capsys.readouterr().err and read(home / "killed") == read(home / "whole")


@pytest.mark.slow
def test_a_run_is_repeated_from_its_results_on_the_same_data_alone(home, capsys, tmp_path):
    repeat = ["run", "--repeat", str(home / "whole"), "--out", str(tmp_path / "again")]
    assert cli.main([*repeat, "--no-checkpoint"]) == 0
    assert read(tmp_path / "again") == read(home / "whole")
    assert not (tmp_path / "again" / "checkpoint").exists()

    with np.load(home / NAME) as arrays:
        np.savez(tmp_path / "other.npz", x=arrays["x"] + 1, y=arrays["y"])
    results = read(home / "whole")
    results["config"]["eval_metrics"] = "os:abort"
    (tmp_path / "foreign.json").write_text(json.dumps(results))
    for flags, message in (
        (["--data", str(tmp_path / "other.npz")], "checksum differs"),
        (["--epochs", "1"], "from the file"),
        (["--repeat", str(tmp_path / "foreign.json")], "imports code"),
    ):
        assert cli.main(repeat + flags) == 2 and message in capsys.readouterr().err


@pytest.mark.slow
def test_a_report_compares_runs_and_keeps_their_names_as_text(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = read(home / "whole")
    stronger = results | {"config": results["config"] | {"strength": 7.0}}
    stronger["metrics"] = results["metrics"] | {"average_accuracy": [0.5, 0.7]}
    runs = {"=a": stronger, "b": results | {"finished": False}}
    runs["c"] = results | {"data_checksum": "0" * 64}
    for name, run in runs.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "results.json").write_text(json.dumps(run))
    assert cli.main(["report", str(home / "whole"), *runs, "./=a"]) == 0

    markdown, latex = ((tmp_path / f"report/report.{kind}").read_text() for kind in ("md", "tex"))
    assert "| er strength=7.0 | 2 | 60.0 ± 14.1 |" in markdown and "left out: b/" in markdown
    assert markdown.count("\n## ") == 2 and r"=a\_b\|\<i\>50%\&{\$x\$}.npz" in markdown
    assert r"{60.0 $\pm$ 14.1}" in latex and r"50\%\&\{\$x\$\}" in latex and "<" not in latex
    last = 100 * np.array(results["accuracy"])[:, 1, 0]
    assert f"| 1 | {last.mean():.1f} ± {last.std(ddof=1):.1f} |" in markdown
    _, row, _ = csv.DictReader((tmp_path / "report/report.csv").read_text().splitlines())
    assert row["file"] == "'=a/results.json"
    close([float(row[f"average_accuracy_{k}"]) for k in ("mean", "std")], [0.6, 0.02**0.5])
    assert len(list(tmp_path.glob("report/report-[12]-*.png"))) == 6
    assert cli.main(["report", "b"]) == 2 and cli.main(["report", "absent"]) == 2
