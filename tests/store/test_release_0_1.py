"""What version 0.1 left on disk opens whole."""

import dataclasses
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
import sample_files
from helpers import blobs, close
from stopping import within_stage
from stored_runs import STORED, read, unpack

from cljax import cli, data, methods, models, recipes, training
from cljax.recipes._benchmarks import benchmark, examples
from cljax.recipes._sections import GENERAL
from cljax.recipes._setting import Setting
from cljax.recipes._stream import Streams

# The settings that format 1 lacked, each at the value that leaves a run as it was.
LATER = {"first_task": None, "confusion": False, "milestones": None, "step_factor": 0.1, "novel": 1}
LATER |= {"lora_rank": 0, "lora_targets": None, "lora_scale": 1.0}
LATER |= {"boundaries": True, "shuffle": True, "updates": 1, "dropout": 0.0, "clip_norm": None}
LATER |= {"eval_tasks": "all", "eval_stages": 1, "eval_online": None, "eval_plasticity": None}
LATER |= {"accumulate": 1, "warmup": 0.0, "fisher_examples": None}


@pytest.fixture
def commands(scratch):
    """In a folder where the first release ran these, and stopped one in `er`'s second task."""
    unpack("commands.tar.gz", scratch)
    return {name: words.split() for name, words in read("commands.json").items()}


def change_defaults(monkeypatch):
    table = json.loads(json.dumps(benchmark._tuned_table()))
    for tuned in table["split-digits"]["class"].values():
        tuned["learning_rate"] = 0.123
    monkeypatch.setattr(benchmark, "_tuned_table", lambda: table)
    monkeypatch.setitem(GENERAL, "init", dataclasses.replace(GENERAL["init"], default="uniform"))
    monkeypatch.setitem(GENERAL, "filters", dataclasses.replace(GENERAL["filters"], default=32))


@pytest.fixture
def later_release(monkeypatch, own_code):
    """It has other defaults, two more settings, one more metric, and a step that reports more."""
    change_defaults(monkeypatch)
    monkeypatch.setitem(GENERAL, "novel", Setting("novel", 3, group="training", before=1))
    metrics = training.Result.metrics.fget
    more = property(lambda result: metrics(result) | {"best": result.accuracy.max((-1, -2))})
    monkeypatch.setattr(training.Result, "metrics", more)

    def er(buffer_size=200, strength=1.0, replay_size=None, newer=0):
        report = {"report": lambda buffer, step: {"offered": buffer.offered}}
        return methods.er(buffer_size, strength, replay_size=replay_size)._replace(**report)

    own_code["er"] = dataclasses.replace(own_code["er"], factory=er)
    jax.clear_caches()  # which know the metrics
    yield
    jax.clear_caches()


def test_a_stored_run_is_restored_reported_and_recognised(tmp_path, capsys):
    folder = shutil.copytree(STORED / "run", tmp_path / "run")
    before = (folder / "results.json").read_bytes()
    results = json.loads(before)
    config = recipes.configure(**results["config"])
    stream = recipes.make_stream(config)
    method = recipes.make_method(config, stream.num_classes)
    state = training.Checkpoints(folder / "checkpoint").restore(method, stream.spec)
    accuracy = training.evaluate(method, jax.tree.map(lambda x: x[0], state), stream)
    close(accuracy.tolist(), results["accuracy"][0][-1], 1e-6)
    assert state.mechanisms["derpp"].offered == sum(stream.train.sizes)

    assert cli.main(["report", str(folder), "--out", str(tmp_path)]) == 0
    assert cli.main(["run", "--repeat", str(folder), "--out", str(folder)]) == 0
    assert "derpp had finished" in capsys.readouterr().err
    assert (folder / "results.json").read_bytes() == before


@pytest.mark.slow
def test_a_stopped_command_resumes_in_its_folder_with_its_values(commands, later_release, capsys):
    before = sorted(Path("runs").iterdir())
    (folder,) = Path("runs").glob("*-sgd-er-si-*")
    assert cli.main([*commands["stopped"], "--out", str(folder)]) == 0
    err = capsys.readouterr().err
    assert sorted(Path("runs").iterdir()) == before and "sgd had finished" in err
    assert "26/46" in err and "keeps its stored values" in err
    assert read(folder / "si/results.json")["config"]["learning_rate"] == 0.123  # it had not begun
    for name in ("sgd", "er"):  # finished, and stopped
        now, unbroken = (read(f / name / "results.json") for f in (folder, Path("unbroken")))
        assert now["finished"] and now["config"].items() >= unbroken["config"].items()
        close(*([run["accuracy"], run["info"]["loss"]] for run in (now, unbroken)), 1e-4)
    resumed = read(folder / "er/results.json")
    assert (resumed["config"]["novel"], resumed["config"]["newer"]) == (1, 0)
    assert resumed["info"]["offered"] == [[None, None]]
    assert resumed["metrics"]["best"] == [np.max(resumed["accuracy"])]

    assert cli.main(["report", "runs", "unbroken"]) == 0
    table = Path("report/report.md").read_text()
    assert table.count("\n## ") == 1 and "| ewc |" in table
    labels = [line for line in table.splitlines() if "novel" in line and line[0] in "#|"]
    assert all(" si " in line for line in labels)  # which alone has taken its new default


@pytest.mark.slow
def test_a_finished_command_is_found_and_repeated(commands, later_release, capsys):
    (folder,) = Path("runs").glob("split-digits-class-ewc-*")
    files = {file: file.read_bytes() for file in folder.glob("*.*")}
    assert cli.main([*commands["finished"], "--out", str(folder)]) == 0
    assert "ewc had finished" in capsys.readouterr().err
    assert {file: file.read_bytes() for file in files} == files

    assert cli.main(["run", "--repeat", str(folder), "--out", "again", "--no-checkpoint"]) == 0
    err = capsys.readouterr().err
    assert err.count("warning") == err.count("barely learnt") == 1  # and none about its settings
    again, stored = read("again/results.json"), read(folder / "results.json")
    assert again["config"] == stored["config"] | LATER == recipes.configure(**stored["config"])
    close(again["accuracy"], stored["accuracy"], 1e-6)
    paths = [np.load(place / "trajectory.npz")["params"] for place in (Path("again"), folder)]
    close(*paths, 1e-4)


def test_a_stored_sweep_takes_more_values(commands, later_release, capsys):
    (file,) = Path("runs").glob("sweep-*/sweep.json")
    stored = read(file)
    assert cli.main([*commands["sweep"][:-1], "strength=10,1e9", "--out", str(file.parent)]) == 0
    now = read(file)
    assert len(now["trials"]) == 2 and stored["trials"][0] in now["trials"]
    assert now["config"] == stored["config"] | LATER
    assert "--set learning_rate=0.0005" in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.slow
def test_while_its_defaults_last_the_same_command_finds_a_stopped_run(commands, capsys):
    before = sorted(Path("runs").iterdir())
    assert cli.main(commands["stopped"]) == 0
    assert sorted(Path("runs").iterdir()) == before and "26/46" in capsys.readouterr().err
    (folder,) = Path("runs").glob("*-sgd-er-si-*")
    for name in ("sgd", "er", "si"):  # finished, stopped, and not begun
        now, unbroken = (read(f / name / "results.json") for f in (folder, Path("unbroken")))
        assert now["finished"] and now["config"].items() >= unbroken["config"].items()
        close(*([run["accuracy"], run["info"]["loss"]] for run in (now, unbroken)), 1e-4)


def test_a_run_that_recorded_no_command_is_not_taken_for_another(commands, capsys):
    (folder,) = Path("runs").glob("split-digits-class-ewc-*")
    before = (folder / "results.json").read_bytes()
    assert cli.main([*commands["finished"], "--set", "strength=3", "--out", str(folder)]) == 2
    assert "holds a run with another strength" in capsys.readouterr().err
    with within_stage(0):  # fewer of its settings, and no folder named
        assert cli.main(["run", "--method", "ewc", "--tasks", "2", "--set", "depth=0"]) == 143
    assert len(list(Path("runs").glob("split-digits-class-ewc-*"))) == 2
    assert (folder / "results.json").read_bytes() == before


def test_a_run_from_python_resumes(commands):
    stream, steps = data.split(data.load("digits"), 2), []
    method = methods.learner(models.mlp(10, ()), optax.adam(0.01), methods.er(4))
    options = {"batch_size": 64, "progress": False, "log": lambda values, step: steps.append(step)}
    result = training.run(method, stream, checkpoints="python", **options)
    unbroken = read("unbroken/python.json")
    assert steps[0] == 12 + 4
    close(result.accuracy.tolist(), unbroken["accuracy"], 1e-6)
    close(result.info["loss"].tolist(), unbroken["loss"], 1e-4)


def test_a_config_that_an_upgrade_adds_to_is_taken_with_a_warning(commands):
    (folder,) = Path("runs").glob("split-digits-class-ewc-*")
    config = read(folder / "checkpoint/run.json")["config"]
    stream = recipes.make_stream(config)
    method, options = recipes.make_method(config, 10), recipes.training_options(config, stream)

    def run(**more):
        checkpoints = training.Checkpoints(folder / "checkpoint", config=config | more)
        training.run(method, stream, checkpoints=checkpoints, log=pytest.fail, **options)

    with pytest.warns(UserWarning, match="its novel cannot be checked"):
        run(novel=1)
    with pytest.raises(ValueError, match="another strength"):
        run(novel=1, strength=1.0)


@pytest.mark.slow
def test_todays_run_outlasts_new_defaults_and_a_new_reader(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("own.npz", x=blobs(4).x_train, y=blobs(4).y_train)
    words = ["run", "--method", "sgd", "--data", "own.npz", "--tasks", "2", "--set", "depth=0"]
    words += ["--set", "learning_rate=1e-3"]
    with within_stage(0):
        assert cli.main(words) == 143

    def new_reader(name, config, data_dir):
        old = old_reader(name, config, data_dir).dataset
        return examples.Examples(dataclasses.replace(old, x_train=config["gain"] * old.x_train))

    old_reader = examples.Examples.read
    monkeypatch.setattr(examples.Examples, "read", new_reader)
    monkeypatch.setitem(GENERAL, "gain", Setting("gain", 2.0, group="data", before=1.0))
    change_defaults(monkeypatch)
    capsys.readouterr()
    assert cli.main(words) == 0 and " 0/20" not in capsys.readouterr().err
    (folder,) = Path("runs").iterdir()
    assert read(folder / "results.json")["config"].items() >= {"gain": 1, "init": "he"}.items()

    np.savez("own.npz", x=blobs(4).x_train + 1, y=blobs(4).y_train)
    assert cli.main(words) == 0 and "but other data" in capsys.readouterr().err
    (newer,) = set(Path("runs").iterdir()) - {folder}
    assert read(newer / "results.json")["config"].items() >= {"gain": 2, "init": "uniform"}.items()


def test_files_are_read_as_the_stored_runs_on_them_were(tmp_path):
    """A reader that changes needs a line in `_store/readings.py`."""
    for name in sample_files.write(tmp_path):
        config = recipes.configure("sgd", "split-custom", data=str(tmp_path / name))
        found = Streams(None).checksum(config)
        assert found == read(STORED / "checksums.json")[name], name
